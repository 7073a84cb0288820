"""Plans that run on PyTorch's own tensors, workspace and stream. See include/wavefill_private.h."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import NamedTuple, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad

from . import _abi
from ._library import check

# How many plans of each kind are cached. They hold no memory on the device.
MAX_PLANS = 512

_TYPES = {
    torch.float32: _abi.WAVEFILL_F32,
    torch.float16: _abi.WAVEFILL_F16,
    torch.bfloat16: _abi.WAVEFILL_BF16,
    torch.float64: _abi.WAVEFILL_F64,
}
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_matmul_settings = torch.backends.cuda.matmul


class Target(NamedTuple):
    """The library's device that runs the kernels for a PyTorch device."""

    name: str
    current_stream: Callable[[], int]
    is_capturing: Callable[[], bool]


def target_of(device: torch.device) -> Target | None:
    """None where PyTorch's own operators do the work."""
    if device.type == "cuda":
        return Target(
            f"{'hip' if torch.version.hip else 'cuda'}:{device.index}",
            # The public call builds a Stream object, which takes longer than a launch.
            functools.partial(torch._C._cuda_getCurrentRawStream, device.index),
            torch.cuda.is_current_stream_capturing,
        )
    if device.type == "cpu" and (arch := os.environ.get("WAVEFILL_EMULATE")):
        return Target(f"host:{arch}", lambda: 0, lambda: False)
    return None


def target_of_products(device: torch.device) -> Target | None:
    """Unlike RNNs, GEMMs also run on our CPU kernels."""
    on_cpu = Target("cpu", lambda: 0, lambda: False) if device.type == "cpu" else None
    return target_of(device) or on_cpu


_contexts: dict[str, c_void_p] = {}


def _context(target: Target) -> c_void_p:
    """Opens the target on first use. It stays open until the process ends."""
    if target.name not in _contexts:
        if target.is_capturing():
            raise RuntimeError(
                f"wavefill: the first call on {target.name} loads the kernels, which a graph's "
                "capture forbids. Make one call, of any size, before the capture begins"
            )
        device, context = c_void_p(), c_void_p()
        check(_abi.wavefill_device_open(target.name.encode(), byref(device)))
        check(_abi.wavefill_torch_open(device, byref(context)))
        _contexts.setdefault(target.name, context)
    return _contexts[target.name]


def type_code(dtype: torch.dtype) -> int:
    return _TYPES[dtype]


def takes_tf32(dtype: torch.dtype) -> bool:
    """Whether `torch.mm` would use tf32. The older `allow_tf32` raises once this setting is used."""
    return dtype is torch.float32 and _matmul_settings.fp32_precision == "tf32"


def autocast(
    tensors: list[torch.Tensor], to: torch.dtype | None = None
) -> list[torch.Tensor]:
    """Casts each tensor as autocast would for `torch.mm`. `to` takes the place of autocast's type."""
    if not torch._C._is_any_autocast_enabled():
        return tensors

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        _, _, dtype, device, _ = key_of(tensor)
        is_cast = (
            dtype.is_floating_point
            and dtype is not torch.float64
            and torch.amp.is_autocast_available(device.type)
            and torch.is_autocast_enabled(device.type)
        )
        return (
            tensor.to(to or torch.get_autocast_dtype(device.type))
            if is_cast
            else tensor
        )

    return [cast(tensor) for tensor in tensors]


def never_compiled(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    """Like `torch.compiler.disable`, without the seconds that it takes to import the compiler."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        chosen = disabled if "torch._dynamo" in sys.modules else function
        return chosen(*args, **kwargs)

    return call


def needs_autograd(tensors: Sequence[torch.Tensor]) -> bool:
    """Forward mode does not show in `requires_grad`, and must not lose its tangents."""
    return forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
    )


class TensorSpec(NamedTuple):
    """What a plan depends on in a tensor. Calls pass it as a plain tuple, a `Key`, which is faster."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    device: torch.device
    is_negated: bool


Key = tuple[torch.Size, tuple[int, ...], torch.dtype, torch.device, bool]


def not_a_tensor(value: object) -> TypeError:
    return TypeError(f"wavefill: a tensor is needed, not {type(value).__name__}")


def key_of(tensor: torch.Tensor) -> Key:
    if not isinstance(tensor, torch.Tensor):
        raise not_a_tensor(tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError("wavefill: sparse and nested tensors are not supported")
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg()


def require_alike(specs: dict[str, TensorSpec]) -> TensorSpec:
    """Returns the first, after checking that all have its type and device."""
    first_name, first = next(iter(specs.items()))
    if first.dtype not in _TYPES:
        raise ValueError(
            f"wavefill: {first.dtype} is none of {', '.join(map(str, _TYPES))}"
        )
    for name, spec in specs.items():
        if (spec.dtype, spec.device) != (first.dtype, first.device):
            raise ValueError(
                f"wavefill: {name} is {spec.dtype} on {spec.device}, "
                f"and {first_name} is {first.dtype} on {first.device}"
            )
    return first


def storage_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[bool, int] | None:
    """Whether a matrix is stored transposed, and its leading dimension.

    None unless its rows or its columns are contiguous, and do not overlap.
    """
    (rows, cols), (row_stride, col_stride) = shape, strides
    if rows == 0 or cols == 0:
        return False, max(cols, 1)
    if (cols == 1 or col_stride == 1) and (rows == 1 or row_stride >= cols):
        return False, row_stride if rows > 1 else cols
    if (rows == 1 or row_stride == 1) and (cols == 1 or col_stride >= rows):
        return True, col_stride if cols > 1 else rows
    return None


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """A copy, for a tensor that the kernels cannot read in place."""
    return tensor.resolve_neg().contiguous()


class Plan:
    """A call's launches, for any addresses. A graph that captured a run does not need it."""

    def __init__(
        self,
        create: Callable[..., int],
        target: Target,
        dtype: torch.dtype,
        is_tf32: bool,
        *sizes: bytes | int,
    ):
        """`create` is one of `_abi.wavefill_torch_plan_*`, and `sizes` are its arguments after the type."""
        self._handle = c_void_p()
        # At exit, `_abi` may be gone before the last plans are.
        self._destroy = _abi.wavefill_torch_plan_destroy
        self._current_stream = target.current_stream
        code = _abi.WAVEFILL_TF32 if is_tf32 else type_code(dtype)
        check(create(_context(target), code, *sizes, byref(self._handle)))
        workspace_bytes = _abi.wavefill_torch_workspace_bytes(self._handle)
        self._workspace_length = -(-workspace_bytes // dtype.itemsize)

    def __del__(self) -> None:
        self._destroy(self._handle)

    def run(
        self, run: Callable[..., int], like: torch.Tensor, *operands: bytes | int
    ) -> None:
        """Calls one of `_abi.wavefill_torch_run_*` on the current stream. `like` has the plan's type and device."""
        # PyTorch's allocator reuses the workspace only for later work on the same stream,
        # and keeps what a graph has captured.
        workspace = like.new_empty(self._workspace_length)
        check(
            run(self._handle, self._current_stream(), workspace.data_ptr(), *operands)
        )
