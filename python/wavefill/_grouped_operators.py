"""Registers `torch.ops.wavefill.grouped_mm` and `grouped_mm_list`, with their fake kernels, autograd and autocast.

`torch.library.custom_op` would cost several times as much for each call, and would drop forward mode's tangents.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload

from . import _observer, grouped
from ._grouped_shapes import SIXTEEN_BITS, refuse_bias, require_pairs, results_of_lists
from ._plans import TensorSpec, autocast, key_of, needs_autograd, never_compiled

# This must stay alive, or its operators are unregistered.
_library = torch.library.Library("wavefill", "DEF")
_library.define(
    "grouped_mm(Tensor a, Tensor b, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.define(
    "grouped_mm_list(Tensor[] a, Tensor[] b, ScalarType? out_dtype=None) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
on_tensors: OpOverload = torch.ops.wavefill.grouped_mm.default
on_lists: OpOverload = torch.ops.wavefill.grouped_mm_list.default

_PLAIN = DispatchKey.CPU, DispatchKey.CUDA
_are_plain: dict[int, bool] = {}


def _below_autograd(
    operator: OpOverload, kernel: Callable[..., Any], keys: DispatchKeySet, *args: Any
) -> Any:
    """Where only the device's kernel is left, it is called at once, which saves a trip through the dispatcher."""
    is_plain = _are_plain.get(bits := keys.raw_repr())
    if is_plain is None:
        next_key = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
        is_plain = _are_plain[bits] = next_key in _PLAIN
    if is_plain:
        return kernel(*args)
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *args)


def _widened(operand: Tensor, grad_c: Tensor) -> Tensor:
    """A float32 result has a float32 gradient, which is not rounded. Autograd rounds each operand's gradient, once."""
    return operand if operand.dtype is grad_c.dtype else operand.to(grad_c.dtype)


class _Experts(torch.autograd.Function):
    """The gradients of each form are again products of those forms."""

    @staticmethod
    def forward(
        ctx: Any,
        a: Tensor,
        b: Tensor,
        offs: Tensor | None,
        keys: DispatchKeySet,
        *rest: Any,
    ) -> Any:
        needs_a, needs_b, *_ = ctx.needs_input_grad
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None, offs)
        return _below_autograd(
            on_tensors, grouped.multiply_tensors, keys, a, b, offs, *rest
        )

    @staticmethod
    def backward(ctx: Any, grad_c: Tensor) -> tuple[Tensor | None, ...]:
        a, b, offs = ctx.saved_tensors
        grad_a = grad_b = None
        # The compiler traces this under the forward pass's autocast.
        with torch._C._DisableAutocast():
            if b is not None:
                grad_a = _gradient(grad_c, _widened(b, grad_c).mT, offs)
            if a is not None:
                grad_b = _gradient(_widened(a, grad_c).mT, grad_c, offs)
        return grad_a, grad_b, None, None, None, None


def _gradient(a: Tensor, b: Tensor, offs: Tensor | None) -> Any:
    """A gradient may have any layout, so it avoids the copy that 3-D by 2-D makes."""
    if (a.dim(), b.dim()) == (3, 2):
        return on_tensors(b.mT, a.mT, offs).mT
    return on_tensors(a, b, offs)


class _Group(torch.autograd.Function):
    """The backward pass computes all the gradients that are needed as one more group."""

    @staticmethod
    def forward(
        ctx: Any, keys: DispatchKeySet, out_dtype: torch.dtype | None, *matrices: Tensor
    ) -> tuple[Tensor, ...]:
        count, needs = len(matrices) // 2, ctx.needs_input_grad[2:]
        a, b = list(matrices[:count]), list(matrices[count:])
        outputs = _below_autograd(
            on_lists, grouped.multiply_lists, keys, a, b, out_dtype
        )
        # An A is needed only for its B's gradient, and a B only for its A's.
        ctx.save_for_backward(
            *(
                matrix if needs[at - count] else None
                for at, matrix in enumerate(matrices)
            )
        )
        ctx.mark_non_differentiable(
            *(c for at, c in enumerate(outputs) if not (needs[at] or needs[count + at]))
        )
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        count, saved = len(grad_outputs), ctx.saved_tensors
        needs, pairs = ctx.needs_input_grad[2:], {}
        for at, grad_c in enumerate(grad_outputs):
            if grad_c is not None and needs[at]:
                pairs[at] = grad_c, _widened(saved[count + at], grad_c).mT
            if grad_c is not None and needs[count + at]:
                pairs[count + at] = _widened(saved[at], grad_c).mT, grad_c
        lefts, rights = ([pair[side] for pair in pairs.values()] for side in (0, 1))
        with torch._C._DisableAutocast():
            gradients = dict(zip(pairs, on_lists(lefts, rights) if pairs else ()))
        return None, None, *(gradients.get(at) for at in range(2 * count))


def _autograd_of_tensors(
    keys: DispatchKeySet,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    if needs_autograd((a, b)):
        return _Experts.apply(a, b, offs, keys, bias, out_dtype)  # type: ignore[no-untyped-call]
    return _below_autograd(
        on_tensors, grouped.multiply_tensors, keys, a, b, offs, bias, out_dtype
    )


def _autograd_of_lists(
    keys: DispatchKeySet,
    a: list[Tensor],
    b: list[Tensor],
    out_dtype: torch.dtype | None = None,
) -> Any:
    if needs_autograd(a + b):
        require_pairs(a, b)
        return list(_Group.apply(keys, out_dtype, *a, *b))  # type: ignore[no-untyped-call]
    return _below_autograd(on_lists, grouped.multiply_lists, keys, a, b, out_dtype)


def _cast(operands: list[Tensor], out_dtype: torch.dtype | None) -> list[Tensor]:
    """A 16-bit `out_dtype` wins over autocast's type, from which it might not be written."""
    return autocast(operands, out_dtype if out_dtype in SIXTEEN_BITS else None)


def _autocast_of_tensors(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Any:
    a, b = _cast([a, b], out_dtype)
    with torch._C._DisableAutocast():
        return on_tensors(a, b, offs, bias, out_dtype)


def _autocast_of_lists(
    a: list[Tensor], b: list[Tensor], out_dtype: torch.dtype | None = None
) -> Any:
    a, b = _cast(a, out_dtype), _cast(b, out_dtype)
    with torch._C._DisableAutocast():
        return on_lists(a, b, out_dtype)


def _fake_of_tensors(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    refuse_bias(bias)
    shape, dtype = grouped.result_of(a, b, offs, out_dtype)
    return a.new_empty(shape, dtype=dtype)


def _fake_of_lists(
    a: list[Tensor], b: list[Tensor], out_dtype: torch.dtype | None = None
) -> list[Tensor]:
    require_pairs(a, b)
    left, right = ([TensorSpec(*key_of(x)) for x in side] for side in (a, b))
    shapes, dtype = results_of_lists(left, right, out_dtype)
    # This also serves `meta`, on which a model may be recorded.
    _observer.note("aten::mm", ((*pair, out_dtype) for pair in zip(a, b)))
    return [a[0].new_empty(shape, dtype=dtype) for shape in shapes]


def _register(
    operator: OpOverload,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    autograd: Callable[..., Any],
    cast: Callable[..., Any],
) -> None:
    _library.impl(operator, never_compiled(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)
    _library.impl(operator, never_compiled(autograd), "Autograd", with_keyset=True)
    for device in "CPU", "CUDA", "XPU", "MPS", "PrivateUse1":
        _library.impl(operator, never_compiled(cast), f"Autocast{device}")


_register(
    on_tensors,
    grouped.multiply_tensors,
    _fake_of_tensors,
    _autograd_of_tensors,
    _autocast_of_tensors,
)
_register(
    on_lists,
    grouped.multiply_lists,
    _fake_of_lists,
    _autograd_of_lists,
    _autocast_of_lists,
)
