"""The shapes and types that `grouped_mm` takes and gives. Real and fake tensors share them, so a size may be symbolic."""

from collections.abc import Callable, Sequence, Sized

import torch

from ._plans import TensorSpec, require_alike

Shape = tuple[int, ...]

SIXTEEN_BITS = torch.float16, torch.bfloat16


def _require(condition: bool, why: Callable[[], str]) -> None:
    """A condition on sizes that depend on data is checked when they are known."""
    # PyTorch's check imports SymPy, which an eager call should not wait for.
    if condition is not True:
        torch._check_value(condition, lambda: f"wavefill: {why()}")


def _require_product(a: TensorSpec, b: TensorSpec) -> None:
    _require(
        a.shape[-1] == b.shape[-2],
        lambda: f"{list(a.shape)} and {list(b.shape)} cannot be multiplied",
    )


def _result_type(dtype: torch.dtype, out_dtype: torch.dtype | None) -> torch.dtype:
    allowed = (dtype, torch.float32) if dtype in SIXTEEN_BITS else (dtype,)
    if out_dtype is not None and out_dtype not in allowed:
        raise ValueError(
            f"wavefill: out_dtype is {out_dtype}, and products of {dtype} "
            f"are written as {' or '.join(map(str, allowed))}"
        )
    return out_dtype or dtype


def refuse_bias(bias: torch.Tensor | None) -> None:
    if bias is not None:
        raise ValueError(
            "wavefill: grouped_mm's bias must be None, as in PyTorch. Add it to the result"
        )


def require_pairs(a: Sized, b: Sized) -> None:
    if len(a) != len(b):
        raise ValueError(f"wavefill: a has {len(a)} matrices, and b has {len(b)}")


def results_of_lists(
    a: Sequence[TensorSpec], b: Sequence[TensorSpec], out_dtype: torch.dtype | None
) -> tuple[list[Shape], torch.dtype]:
    """The lists are equally long, and not empty."""
    named = {
        f"{side}[{index}]": spec
        for side, specs in (("a", a), ("b", b))
        for index, spec in enumerate(specs)
    }
    for name, spec in named.items():
        if len(spec.shape) != 2:
            raise ValueError(
                f"wavefill: {name} is {list(spec.shape)}, which is not a matrix"
            )
    dtype = _result_type(require_alike(named).dtype, out_dtype)
    for left, right in zip(a, b):
        _require_product(left, right)
    return [(left.shape[0], right.shape[1]) for left, right in zip(a, b)], dtype


def result_of_tensors(
    a: TensorSpec, b: TensorSpec, offs: TensorSpec | None, out_dtype: torch.dtype | None
) -> tuple[Shape, torch.dtype]:
    def given() -> str:
        return f"a is {list(a.shape)}, and b is {list(b.shape)}"

    dtype = _result_type(require_alike({"a": a, "b": b}).dtype, out_dtype)
    ranks = len(a.shape), len(b.shape)
    if not {*ranks} <= {2, 3}:
        raise ValueError(f"wavefill: a and b must each be 2-D or 3-D; {given()}")
    if offs is None and ranks != (3, 3):
        raise TypeError(
            "wavefill: grouped_mm takes two tensors and `offs`, "
            f"unless both are 3-D; {given()}"
        )
    _require_product(a, b)
    m, n = a.shape[-2], b.shape[-1]
    if offs is None:
        _require(a.shape[0] == b.shape[0], lambda: f"the batches differ; {given()}")
        return (a.shape[0], m, n), dtype

    if ranks == (3, 3):
        raise TypeError(f"wavefill: two 3-D tensors take no `offs`; {given()}")
    if (offs.dtype, offs.device, len(offs.shape)) != (torch.int32, a.device, 1):
        raise ValueError(
            f"wavefill: offs must be a vector of torch.int32 on {a.device}, and is "
            f"{list(offs.shape)} of {offs.dtype} on {offs.device}"
        )
    experts = offs.shape[0]
    if ranks == (2, 2):
        return (experts, m, n), dtype
    _require(
        max(a.shape, b.shape, key=len)[0] == experts,
        lambda: (
            f"with {experts} offsets, the 3-D operand must have {experts} matrices; "
            + given()
        ),
    )
    return (m, n), dtype
