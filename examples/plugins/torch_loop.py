"""What eager PyTorch does with a group: a call for each product, straight into C.

    wavefill run experts --plugin torch=examples/plugins/torch_loop.py

Quantised operands go to `torch._scaled_mm` or `torch._int_mm` where this PyTorch and device have a
kernel. Otherwise they are dequantised in the timed call, and the variant's name says so.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

description = f"A loop of eager calls in PyTorch {torch.__version__}"
can_be_captured = True

Call = Callable[[], object]
FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
PACKED = (torch.uint8, torch.float4_e2m1fn_x2)


def epilogue(p: Any, has_added_bias: bool = False) -> list[Call]:
    """The bias and activation, in place, where the product could not fuse them."""
    calls: list[Call] = []
    if p.bias is not None and not has_added_bias:
        calls.append(partial(p.c.add_, p.bias))
    if p.activation == "relu":
        calls.append(p.c.relu_)
    if p.activation == "gelu":
        calls.append(partial(torch.ops.aten.gelu_.default, p.c))
    return calls


def multiply(p: Any, a: Tensor, b: Tensor) -> list[Call]:
    """The calls for operands of C's type."""
    if p.bias is not None and p.beta == 0:
        bias = p.bias.squeeze(
            0
        )  # cuBLASLt and hipBLASLt fuse it only if it has one dimension.
        if p.activation:
            fused = partial(torch._addmm_activation, use_gelu=p.activation == "gelu")
            return [partial(fused, bias, a, b, alpha=p.alpha, out=p.c)]
        return [partial(torch.addmm, bias, a, b, alpha=p.alpha, out=p.c)]
    if (p.alpha, p.beta) == (1, 0):
        return [partial(torch.mm, a, b, out=p.c), *epilogue(p)]
    return [partial(p.c.addmm_, a, b, beta=p.beta, alpha=p.alpha), *epilogue(p)]


def scratch(x: Tensor) -> Tensor:
    return x.new_empty_strided(x.shape, x.stride())


def multiply_narrow(p: Any) -> list[Call] | None:
    """The calls for operands that are narrower than C, if PyTorch has a kernel for them."""
    if (p.alpha, p.beta) != (1, 0):
        return None
    gemm: Callable[..., Tensor]
    bias = None
    if p.c.dtype == torch.int32:
        gemm = torch._int_mm
    elif p.a.dtype in FLOATS and p.scale_a is None and p.scale_b is None:
        gemm = partial(torch.mm, out_dtype=p.c.dtype)
    else:
        one = torch.ones(1, 1, device=p.c.device)
        scale_a, scale_b = (one if s is None else s for s in (p.scale_a, p.scale_b))
        if scale_a.dtype != torch.float32 or scale_b.dtype != torch.float32:
            return None
        if scale_a.shape[1] > 1:
            if p.k % 512:  # cuBLASLt would read B's block scales as padded to fours.
                return None
            scale_a = scale_a.t().contiguous().t()
        if p.bias is not None and p.bias.shape == (1, p.n) and p.c.itemsize == 2:
            bias = p.bias[0]
        scales: dict[str, Any] = {"scale_a": scale_a, "scale_b": scale_b}
        gemm = partial(torch._scaled_mm, **scales, bias=bias, out_dtype=p.c.dtype)
    try:  # Only PyTorch knows which types, sizes and strides it takes on this device.
        gemm(scratch(p.a), scratch(p.b), out=scratch(p.c))
    except (RuntimeError, ValueError):
        return None
    return [partial(gemm, p.a, p.b, out=p.c), *epilogue(p, bias is not None)]


def dequantise(
    x: Tensor, scale: Tensor | None, block: tuple[int, int], dtype: torch.dtype
) -> Tensor:
    if scale is None:
        return x.to(dtype)
    scale = scale.float()
    for dim in (0, 1):
        if 1 < scale.shape[dim] < x.shape[dim]:
            scale = scale.repeat_interleave(block[dim], dim).narrow(
                dim, 0, x.shape[dim]
            )
    return x.to(dtype, copy=True).mul_(scale)


def multiply_dequantised(p: Any) -> None:
    a = dequantise(p.a, p.scale_a, p.block_a, p.c.dtype)
    b = dequantise(p.b, p.scale_b, p.block_b, p.c.dtype)
    for call in multiply(p, a, b):
        call()


def prepare(products: Any) -> dict[str, Call]:
    p = products[0]
    if p.a.dtype in PACKED or p.b.dtype in PACKED or p.swizzle_a or p.swizzle_b:
        raise NotImplementedError("it takes no 4-bit or swizzled operands")
    if p.c.element_size() == 1 or p.scale_c is not None or p.scale_d is not None:
        raise NotImplementedError("it takes no quantised C")

    name = "eager"
    calls: list[Call] = []
    is_scaled = p.scale_a is not None or p.scale_b is not None
    for p in products:
        if p.a.dtype == p.b.dtype == p.c.dtype and not is_scaled:
            calls += multiply(p, p.a, p.b)
        elif narrow := multiply_narrow(p):
            calls += narrow
        elif p.c.dtype in FLOATS:
            name = "dequantised"
            calls.append(partial(multiply_dequantised, p))
        else:
            raise NotImplementedError("torch._int_mm does not take these products")

    def run() -> None:
        for call in calls:
            call()

    return {name: run}
