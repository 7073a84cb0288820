"""Calls into the library on PyTorch's own memory and stream. See src/capi/unbound.rs."""

import functools
import os
import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_void_p
from typing import NamedTuple, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad

from ._library import check, library

# How many plans of each kind are kept. They hold no memory on the device.
MOST_PLANS = 512

_TYPES = {torch.float32: 0, torch.float16: 2, torch.bfloat16: 3, torch.float64: 4}
_TF32 = 1
_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")
_matmul_settings = torch.backends.cuda.matmul


def _declared(name: str, *parameters: type) -> Callable[..., int]:
    function = library[name]
    function.argtypes = parameters
    return function


_open_device = _declared("wavefill_device_open", c_char_p, POINTER(c_void_p))
_open_lender = _declared("wavefill_lent_open", c_void_p, POINTER(c_void_p))
_run = _declared("wavefill_lent_run", c_void_p, c_void_p, c_char_p, c_size_t)
_destroy = _declared("wavefill_lent_destroy", c_void_p)
_PLANNING = (
    c_void_p,
    c_int32,
    c_char_p,
    c_size_t,
    POINTER(c_void_p),
    POINTER(c_size_t),
)
_planners = {
    kind: _declared(f"wavefill_lent_{kind}", *_PLANNING)
    for kind in ("group", "experts", "rnn")
}


class Target(NamedTuple):
    """What runs the kernels for a PyTorch device, by the library's name for it."""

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
    """Products also have kernels for the CPU itself."""
    on_cpu = Target("cpu", lambda: 0, lambda: False) if device.type == "cpu" else None
    return target_of(device) or on_cpu


_lenders: dict[str, c_void_p] = {}


def _lender(target: Target) -> c_void_p:
    """It stays open until the process ends."""
    if target.name not in _lenders:
        if target.is_capturing():
            raise RuntimeError(
                f"wavefill: the first call on {target.name} loads the kernels, which a graph's "
                "capture forbids. Make one call, of any size, before the capture begins"
            )
        device, lender = c_void_p(), c_void_p()
        check(_open_device(target.name.encode(), byref(device)))
        check(_open_lender(device, byref(lender)))
        _lenders.setdefault(target.name, lender)
    return _lenders[target.name]


def takes_tf32(dtype: torch.dtype) -> bool:
    """As `torch.mm` would now. The older `allow_tf32` raises once this setting is used."""
    return dtype is torch.float32 and _matmul_settings.fp32_precision == "tf32"


def autocast(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """In the type that `torch.mm` would now cast each to."""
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
        return tensor.to(torch.get_autocast_dtype(device.type)) if is_cast else tensor

    return [cast(own) for own in tensors]


def never_compiled(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """As `torch.compiler.disable`, which would take seconds to import the compiler."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*given: _Given.args, **named: _Given.kwargs) -> _Result:
        chosen = disabled if "torch._dynamo" in sys.modules else function
        return chosen(*given, **named)

    return call


def needs_autograd(tensors: Sequence[torch.Tensor]) -> bool:
    """Forward mode does not show in `requires_grad`, and must not lose its tangents."""
    return forward_ad._current_level >= 0 or (
        torch.is_grad_enabled()
        and any(getattr(own, "requires_grad", False) for own in tensors)
    )


class Form(NamedTuple):
    """All of a tensor that bears on a plan. Calls pass plain tuples, which are quicker."""

    shape: Sequence[int]
    steps: Sequence[int]
    dtype: torch.dtype
    device: torch.device
    is_negated: bool


Key = tuple[torch.Size, tuple[int, ...], torch.dtype, torch.device, bool]


def key_of(tensor: torch.Tensor) -> Key:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"wavefill: a tensor is needed, not {type(tensor).__name__}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise ValueError("wavefill: sparse and nested tensors are not supported")
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_neg()


def require_alike(forms: dict[str, Form]) -> Form:
    """The first, if all have its type and device."""
    first_name, first = next(iter(forms.items()))
    if first.dtype not in _TYPES:
        raise ValueError(
            f"wavefill: {first.dtype} is none of {', '.join(map(str, _TYPES))}"
        )
    for name, form in forms.items():
        if (form.dtype, form.device) != (first.dtype, first.device):
            raise ValueError(
                f"wavefill: {name} is {form.dtype} on {form.device}, "
                f"and {first_name} is {first.dtype} on {first.device}"
            )
    return first


def storage_of(shape: Sequence[int], steps: Sequence[int]) -> tuple[bool, int] | None:
    """Whether a matrix is stored transposed, and its leading dimension.

    None unless its rows or its columns are adjacent elements, and do not overlap.
    """
    (rows, cols), (row_step, col_step) = shape, steps
    if rows == 0 or cols == 0:
        return False, max(cols, 1)
    if (cols == 1 or col_step == 1) and (rows == 1 or row_step >= cols):
        return False, row_step if rows > 1 else cols
    if (rows == 1 or row_step == 1) and (cols == 1 or col_step >= rows):
        return True, col_step if cols > 1 else rows
    return None


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """For what the kernels cannot read where it lies."""
    return tensor.resolve_neg().contiguous()


class Plan:
    """A call's launches, for any addresses. Graphs that captured it do not need it."""

    def __init__(
        self,
        kind: str,
        target: Target,
        dtype: torch.dtype,
        is_tf32: bool,
        sizes: Sequence[int],
    ):
        self._handle = c_void_p()
        # Modules may be gone by the time that the last plans are.
        self._destroy = _destroy
        scratch_bytes = c_size_t()
        self._current_stream = target.current_stream
        packed = struct.pack(f"{len(sizes)}N", *sizes)
        check(
            _planners[kind](
                _lender(target),
                _TF32 if is_tf32 else _TYPES[dtype],
                packed,
                len(packed),
                byref(self._handle),
                byref(scratch_bytes),
            )
        )
        self._scratch_length = -(-scratch_bytes.value // dtype.itemsize)

    def __del__(self) -> None:
        self._destroy(self._handle)

    def run(self, like: torch.Tensor, addresses: Sequence[int]) -> None:
        """Queues it on the current stream. `like` has the plan's type and device."""
        # PyTorch's allocator gives the scratch only to later work of the same stream,
        # and keeps what a graph has captured.
        scratch = like.new_empty(self._scratch_length)
        count = 1 + len(addresses)
        packed = struct.pack(f"{count}P", scratch.data_ptr(), *addresses)
        check(_run(self._handle, self._current_stream(), packed, count))
