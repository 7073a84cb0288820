"""The plans and launches of `grouped_mm`, on real tensors and below autograd."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from . import _abi, _observer
from ._grouped_shapes import (
    Shape,
    refuse_bias,
    require_pairs,
    result_of_tensors,
    results_of_lists,
)
from ._plans import (
    MAX_PLANS,
    Key,
    Plan,
    TensorSpec,
    dense,
    key_of,
    storage_of,
    takes_tf32,
    target_of_products,
    type_code,
)


class _Planned(NamedTuple):
    # None where PyTorch multiplies.
    plan: Plan | None
    shapes: list[Shape]
    dtype: torch.dtype
    # The indices of the operands that must be made contiguous.
    copied: list[int]


class _Matrix(NamedTuple):
    is_transposed: bool
    leading: int
    batch_stride: int
    is_copied: bool


def _matrix(spec: TensorSpec) -> _Matrix:
    """How the kernels read a matrix, or a batch of them."""
    rows, cols = spec.shape[-2:]
    storage = None if spec.is_negated else storage_of((rows, cols), spec.strides[-2:])
    if storage is None:
        return _Matrix(False, cols, rows * cols, is_copied=True)
    batch_stride = spec.strides[0] if len(spec.shape) == 3 else 0
    return _Matrix(*storage, batch_stride, is_copied=False)


def _gemm(a: TensorSpec, b: TensorSpec, count: int = 1) -> bytes:
    (m, k), n = a.shape[-2:], b.shape[-1]
    (trans_a, lda, stride_a, _), (trans_b, ldb, stride_b, _) = _matrix(a), _matrix(b)
    return _abi.wavefill_torch_gemm(
        m=m,
        n=n,
        k=k,
        trans_a=trans_a,
        lda=lda,
        trans_b=trans_b,
        ldb=ldb,
        count=count,
        stride_a=stride_a,
        stride_b=stride_b,
    )


def _operands(a: Tensor, b: Tensor, c: Tensor) -> bytes:
    return _abi.wavefill_operands(a=a.data_ptr(), b=b.data_ptr(), c=c.data_ptr())


@functools.lru_cache(MAX_PLANS)
def _plan_group(is_tf32: bool, out_dtype: torch.dtype | None, *keys: Key) -> _Planned:
    specs, count = [TensorSpec(*key) for key in keys], len(keys) // 2
    shapes, dtype = results_of_lists(specs[:count], specs[count:], out_dtype)
    gemms, like = b"".join(map(_gemm, specs, specs[count:])), specs[0]
    target, create = target_of_products(like.device), _abi.wavefill_torch_plan_gemms
    return _Planned(
        target
        and Plan(create, target, like.dtype, is_tf32, type_code(dtype), gemms, count),
        shapes,
        dtype,
        [index for index, spec in enumerate(specs) if _matrix(spec).is_copied],
    )


def multiply_lists(
    a: list[Tensor], b: list[Tensor], out_dtype: torch.dtype | None = None
) -> list[Tensor]:
    require_pairs(a, b)
    matrices, count, like = [*a, *b], len(a), a[0]
    keys = [key_of(matrix) for matrix in matrices]
    plan, shapes, dtype, copied = _plan_group(takes_tf32(like.dtype), out_dtype, *keys)
    if plan is None:
        return [torch.mm(x.to(dtype), y.to(dtype)) for x, y in zip(a, b)]
    for index in copied:
        matrices[index] = dense(matrices[index])
    like_c = like if dtype is like.dtype else like.new_empty(0, dtype=dtype)
    outputs = [like_c.new_empty(shape) for shape in shapes]
    operands = b"".join(map(_operands, matrices, matrices[count:], outputs))
    plan.run(_abi.wavefill_torch_run_gemms, like, operands, count)
    pairs = zip(matrices, matrices[count:])
    _observer.note("aten::mm", ((*pair, out_dtype) for pair in pairs))
    return outputs


@functools.lru_cache(MAX_PLANS)
def _plan_experts(is_tf32: bool, out_dtype: torch.dtype | None, *keys: Key) -> _Planned:
    """`keys` are those of A, B and any offsets."""
    a, b, *rest = (TensorSpec(*key) for key in keys)
    offs = rest[0] if rest else None
    shape, dtype = result_of_tensors(a, b, offs, out_dtype)
    are_copied = [_matrix(a).is_copied, _matrix(b).is_copied]
    sizes: tuple[bytes | int, ...]
    if offs is None:
        create, sizes = _abi.wavefill_torch_plan_gemms, (_gemm(a, b, shape[0]), 1)
    else:
        experts, is_ragged_k = offs.shape[0], len(shape) == 3
        are_copied.append(offs.is_negated or (experts > 1 and offs.strides[0] != 1))
        create = _abi.wavefill_torch_plan_experts
        sizes = _gemm(a, b), experts, is_ragged_k
    target = target_of_products(a.device)
    return _Planned(
        target and Plan(create, target, a.dtype, is_tf32, type_code(dtype), *sizes),
        [shape],
        dtype,
        [index for index, is_copied in enumerate(are_copied) if is_copied],
    )


def _token_ranges(offs: Tensor, tokens: int) -> Iterator[slice]:
    """Each expert's tokens, as the expert table builder assigns them, even for invalid offsets."""
    ends, start = [max(end, 0) for end in offs.tolist()], 0
    for before, end in zip([0, *ends], ends):
        stop = min(start + max(end - before, 0), tokens)
        yield slice(start, stop)
        start = stop


def _loop_over_experts(a: Tensor, b: Tensor, offs: Tensor, output: Tensor) -> Tensor:
    is_ragged_k = b.dim() == 2
    for expert, tokens in enumerate(
        _token_ranges(offs, len(b) if is_ragged_k else len(a))
    ):
        if is_ragged_k:
            torch.mm(a[:, tokens], b[tokens], out=output[expert])
        else:
            torch.mm(a[tokens], b[expert], out=output[tokens])
    return output


def _launch(
    a: Tensor, b: Tensor, offs: Tensor | None, out_dtype: torch.dtype | None
) -> Tensor:
    tensors = [a, b] if offs is None else [a, b, offs]
    planned = _plan_experts(takes_tf32(a.dtype), out_dtype, *map(key_of, tensors))
    plan, (shape,), dtype, copied = planned
    if plan is None:
        if a.device.type == "ocl":
            return torch._grouped_mm(a, b, offs, out_dtype=dtype)
        a, b = a.to(dtype), b.to(dtype)
        if offs is None:
            return torch.bmm(a, b)
        return _loop_over_experts(a, b, offs, a.new_zeros(shape))
    for index in copied:
        tensors[index] = dense(tensors[index])
    output = a.new_empty(shape, dtype=dtype)
    operands = _operands(tensors[0], tensors[1], output)
    if offs is None:
        plan.run(_abi.wavefill_torch_run_gemms, a, operands, 1)
    else:
        plan.run(_abi.wavefill_torch_run_experts, a, operands, tensors[2].data_ptr())
    return output


def result_of(
    a: Tensor, b: Tensor, offs: Tensor | None, out_dtype: torch.dtype | None
) -> tuple[Shape, torch.dtype]:
    """Raises an error for operands that `multiply_tensors` does not take."""
    spec_a, spec_b = TensorSpec(*key_of(a)), TensorSpec(*key_of(b))
    spec_offs = None if offs is None else TensorSpec(*key_of(offs))
    return result_of_tensors(spec_a, spec_b, spec_offs, out_dtype)


def multiply_tensors(
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Any form of `torch._grouped_mm`. The result is contiguous."""
    refuse_bias(bias)
    # Each form that is rewritten is checked first, so that an error has the caller's operands.
    if b.dim() == 2 and a.dim() == 3:
        # The kernels' experts divide rows, and not columns.
        result_of(a, b, offs, out_dtype)
        transposed = _launch(b.mT, a.mT, offs, out_dtype)
        return transposed.mT.clone(memory_format=torch.contiguous_format)
    if b.dim() == 2 and out_dtype not in (None, a.dtype):
        # Experts that divide K write their inputs' type. Widening is exact.
        _, dtype = result_of(a, b, offs, out_dtype)
        return _launch(a.to(dtype), b.to(dtype), offs, None)
    return _launch(a, b, offs, out_dtype)
