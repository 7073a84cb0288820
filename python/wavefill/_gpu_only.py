"""What PyTorch has only for GPUs, composed of other operators: the steps of `SyncBatchNorm`, 16-bit FFTs, and a few more."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

# This must stay alive, or its kernels are unregistered.
_kernels = torch.library.Library("aten", "IMPL")

_WIDER = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.complex32: torch.complex64,
}


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype))


def _written(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if not torch.can_cast(result.dtype, out.dtype):
        raise TypeError(
            f"wavefill: a result of {result.dtype} cannot be written to a tensor of {out.dtype}"
        )
    return out.resize_(result.shape).copy_(result)


def _transform(overload: Any, signal: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch refuses 16 bits before it reaches a kernel. As on a GPU, only bf16 gives a wider result."""
    if signal.dtype not in _WIDER:
        return overload.decompose(signal, *args, **kwargs)
    if (out := kwargs.pop("out", None)) is not None:
        return _written(overload.overloadpacket(signal, *args, **kwargs), out)
    args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
    result = overload.decompose(_widened(signal), *args, **kwargs)
    if signal.dtype is torch.bfloat16:
        return result
    return result.to(torch.complex32 if result.is_complex() else torch.float16)


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(x.shape[1], *[1] * (x.dim() - 2))


def _batch_norm_stats(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(x), _all_but_channels(x), correction=0)
    return mean, (variance + eps).rsqrt()


def _batch_norm_gather_stats(
    x: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor | int,
) -> tuple[Tensor, Tensor]:
    """`means` and `invstds` have a row for each process, which saw `counts` elements of each channel."""
    counts = torch.as_tensor(counts).to(means).reshape(-1, 1).expand(len(means), 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((invstds.pow(-2) - eps + (means - mean).square()) * counts).sum(0)
    for running, value in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_(_widened(running) * (1 - momentum) + value * momentum)
    return mean, (squares / total + eps).rsqrt()


def _batch_norm_elemt(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    *,
    out: Tensor | None = None,
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    y = (_widened(x) - _by_channel(mean, x)) * _by_channel(scale, x)
    return _written((y if bias is None else y + _by_channel(bias, x)).to(x.dtype), out)


def _batch_norm_backward_reduce(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    needs_input: bool,
    needs_weight: bool,
    needs_bias: bool,
) -> tuple[Tensor | None, ...]:
    grad, axes = _widened(grad), _all_but_channels(x)
    sums, moments = grad.sum(axes), (grad * (x - _by_channel(mean, x))).sum(axes)
    dtype = (mean if weight is None else weight).dtype
    return (
        sums if needs_input else None,
        moments if needs_input else None,
        (moments * invstd).to(dtype) if needs_weight else None,
        sums.to(dtype, copy=True) if needs_bias else None,
    )


def _batch_norm_backward_elemt(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sums: Tensor,
    moments: Tensor,
    counts: Tensor,
) -> Tensor:
    total, scale = counts.sum(), invstd if weight is None else invstd * weight
    slope = _by_channel(invstd.square() * moments / total, x)
    centred = _widened(grad) - _by_channel(sums / total, x)
    projected = centred - (x - _by_channel(mean, x)) * slope
    return (projected * _by_channel(scale, x)).to(x.dtype)


def _conv_depthwise(
    x: Tensor,
    weight: Tensor,
    kernel_size: Sequence[int],
    bias: Tensor | None,
    *geometry: Sequence[int],
    out: Tensor | None = None,
) -> Tensor:
    convolve: Any = torch.conv2d if weight.dim() == 4 else torch.conv3d
    return _written(convolve(x, weight, bias, *geometry, x.shape[1]), out)


def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return x * mask * scale


def _fused_dropout(
    x: Tensor, kept: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(kept, generator=generator)
    return _masked_scale(x, mask, 1 / kept if kept else 0), mask


def register() -> None:
    aten = torch.ops.aten
    for names, kernel in {
        "batch_norm_stats": _batch_norm_stats,
        "batch_norm_gather_stats batch_norm_gather_stats_with_counts": _batch_norm_gather_stats,
        "batch_norm_elemt batch_norm_elemt.out": _batch_norm_elemt,
        "batch_norm_backward_reduce": _batch_norm_backward_reduce,
        "batch_norm_backward_elemt": _batch_norm_backward_elemt,
        "_conv_depthwise2d _conv_depthwise2d.out conv_depthwise3d": _conv_depthwise,
        "_masked_scale": _masked_scale,
        "_fused_dropout": _fused_dropout,
        "_fused_rms_norm_backward": decomposition_table[
            aten._fused_rms_norm_backward.default
        ],
    }.items():
        for name in names.split():
            _kernels.impl(name, kernel, "PrivateUse1")

    kinds = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    transforms = [f"fft_{kind}{rank}" for kind in kinds for rank in ("", "2", "n")]
    packets = [getattr(aten, name) for name in transforms]
    overloads = [form for packet in packets for form in (packet.default, packet.out)]
    for overload in (
        *overloads,
        aten.stft.default,
        aten.stft.center,
        aten.istft.default,
    ):
        # Autograd must see the operators that a transform is composed of.
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            _kernels.impl(overload, functools.partial(_transform, overload), key)
