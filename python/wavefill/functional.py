"""`grouped_mm`, which passes each form of its arguments to one of our operators."""

from collections.abc import Sequence
from typing import Any, overload

import torch
from torch import Tensor

from ._grouped_operators import on_lists, on_tensors
from ._grouped_shapes import refuse_bias
from ._plans import not_a_tensor

# What `torch._grouped_mm` and `torch.nn.functional.grouped_mm` call the operands.
_SIDES = {"input": "a", "mat_a": "a", "mat2": "b", "mat_b": "b"}
_NOT_LISTS = Tensor, type(None)


@overload
def grouped_mm(
    a: Tensor = ...,
    b: Tensor = ...,
    offs: Tensor | None = None,
    bias: None = None,
    out_dtype: torch.dtype | None = None,
    **operands: Tensor,
) -> Tensor: ...
@overload
def grouped_mm(
    a: Sequence[Tensor], b: Sequence[Tensor], *, out_dtype: torch.dtype | None = None
) -> list[Tensor]: ...
def grouped_mm(
    a: Any = None,
    b: Any = None,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    **operands: Tensor,
) -> Any:
    """Multiplies a group of matrices in one launch, with the arguments of `torch._grouped_mm`.

    With `offs`, which is int32 and on the device, expert `e` has the tokens from
    `offs[e - 1]` up to `offs[e]`, and the host never reads it:

    - `a` [tokens, k] and `b` [experts, k, n] give [tokens, n], with zeros past the last offset.
    - `a` [experts, m, k] and `b` [k, tokens] give [m, tokens], likewise.
    - `a` [m, tokens] and `b` [tokens, n] give [experts, m, n].

    Without it:

    - `a` [batch, m, k] and `b` [batch, k, n] give [batch, m, n].
    - Two lists give `[x @ y for x, y in zip(a, b)]`. The sizes may all differ.

    `out_dtype=torch.float32` keeps the sums of 16-bit operands unrounded. As in PyTorch, `bias`
    must be None, and the operands may be named `input` and `mat2`, or `mat_a` and `mat_b`.

    On `"ocl"`, lists are a loop of `torch.mm`. On any device that is not that, ROCm, CUDA
    or the CPU, every form is.
    """
    if operands:
        a, b = _by_pytorchs_names({"a": a, "b": b}, operands)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if not (offs is None or isinstance(offs, Tensor)):
            raise not_a_tensor(offs)
        return on_tensors(a, b, offs, bias, out_dtype)
    if offs is not None or isinstance(a, _NOT_LISTS) or isinstance(b, _NOT_LISTS):
        raise TypeError(
            "wavefill: grouped_mm takes two lists of matrices, two tensors and `offs`, "
            "or two 3-D tensors"
        )
    refuse_bias(bias)
    a, b = list(a), list(b)
    for matrix in a + b:
        if not isinstance(matrix, Tensor):
            raise not_a_tensor(matrix)
    # With no tensor, the dispatcher would have no device to choose a kernel by.
    return on_lists(a, b, out_dtype) if a or b else []


def _by_pytorchs_names(
    sides: dict[str, Any], operands: dict[str, Tensor]
) -> tuple[Any, Any]:
    for name, operand in operands.items():
        if name not in _SIDES:
            raise TypeError(f"wavefill: grouped_mm has no argument `{name}`")
        if sides[_SIDES[name]] is not None:
            raise TypeError(f"wavefill: `{name}` gives `{_SIDES[name]}` a second time")
        sides[_SIDES[name]] = operand
    return sides["a"], sides["b"]
