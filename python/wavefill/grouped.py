"""Many matrix products in one launch."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from ._lent import (
    MOST_PLANS,
    Form,
    Key,
    Plan,
    autocast,
    dense,
    key_of,
    needs_autograd,
    never_compiled,
    require_alike,
    storage_of,
    takes_tf32,
    target_of_products,
)


@overload
def grouped_mm(a: Tensor, b: Tensor, offs: Tensor) -> Tensor: ...
@overload
def grouped_mm(a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]: ...
@never_compiled
def grouped_mm(
    a: Tensor | Sequence[Tensor],
    b: Tensor | Sequence[Tensor],
    offs: Tensor | None = None,
) -> Tensor | list[Tensor]:
    """Multiplies a group of matrices in one launch, with autograd.

    With two lists, the result is `[x @ y for x, y in zip(a, b)]`. The sizes may all differ.

    With `offs`, which is int32 and on the device, expert `e` has the tokens from
    `offs[e - 1]` up to `offs[e]`, and the host never reads it:

    - `a` [tokens, k] and `b` [experts, k, n] give [tokens, n]. Rows past the last offset
      are zeros.
    - `a` [m, tokens] and `b` [tokens, n] give [experts, m, n].

    On tensors that are not ROCm's, CUDA's or the CPU's, it is a loop of `torch.mm`.
    """
    if offs is not None and isinstance(a, Tensor) and isinstance(b, Tensor):
        a, b = autocast([a, b])
        if needs_autograd((a, b)):
            return _Experts.apply(a, b, offs)  # type: ignore[no-any-return, no-untyped-call]
        return _multiply_experts(a, b, offs)
    if offs is not None or isinstance(a, Tensor) or isinstance(b, Tensor):
        raise TypeError(
            "wavefill: grouped_mm takes two lists of matrices, or two tensors and `offs`"
        )
    if len(a) != len(b):
        raise ValueError(f"wavefill: a has {len(a)} matrices, and b has {len(b)}")
    matrices = autocast([*a, *b])
    if matrices and needs_autograd(matrices):
        return list(_Group.apply(*matrices))  # type: ignore[no-untyped-call]
    return _multiply_group(matrices)


class _Planned(NamedTuple):
    # None where PyTorch multiplies.
    plan: Plan | None
    shapes: list[tuple[int, ...]]
    # The places of the operands that must be made dense.
    copied: list[int]


def _product_sizes(a: Form, b: Form) -> tuple[list[int], list[bool]]:
    """Of their last two axes, as the library takes them; and which must be made dense."""
    (m, k), (depth, n) = a.shape[-2:], b.shape[-2:]
    if k != depth:
        raise ValueError(
            f"wavefill: {list(a.shape)} and {list(b.shape)} cannot be multiplied"
        )
    sizes, are_copied = [m, n, k], []
    for own in a, b:
        storage = None if own.is_negated else storage_of(own.shape[-2:], own.steps[-2:])
        sizes += storage or (False, own.shape[-1])
        are_copied.append(storage is None)
    return sizes, are_copied


@functools.lru_cache(MOST_PLANS)
def _plan_group(is_tf32: bool, *keys: Key) -> _Planned:
    count = len(keys) // 2
    names = [f"{side}[{index}]" for side in "ab" for index in range(count)]
    forms = [Form(*key) for key in keys]
    for name, form in zip(names, forms):
        if len(form.shape) != 2:
            raise ValueError(f"wavefill: {name} is {list(form.shape)}, and no matrix")
    like = require_alike(dict(zip(names, forms)))
    sizes: list[int] = []
    shapes: list[tuple[int, ...]] = []
    copied: list[int] = []
    for index in range(count):
        own, are_copied = _product_sizes(forms[index], forms[count + index])
        sizes += own
        shapes.append((own[0], own[1]))
        copied += [side * count + index for side in (0, 1) if are_copied[side]]
    target = target_of_products(like.device)
    plan = target and Plan("group", target, like.dtype, is_tf32, sizes)
    return _Planned(plan, shapes, copied)


def _multiply_group(matrices: list[Tensor]) -> list[Tensor]:
    """They are all the As, and then all the Bs."""
    if not matrices:
        return []
    keys = [key_of(own) for own in matrices]
    like = matrices[0]
    plan, shapes, copied = _plan_group(takes_tf32(like.dtype), *keys)
    if plan is None:
        return list(map(torch.mm, matrices, matrices[len(shapes) :]))
    for place in copied:
        matrices[place] = dense(matrices[place])
    outputs = [like.new_empty(shape) for shape in shapes]
    members = zip(matrices, matrices[len(shapes) :], outputs)
    plan.run(like, [own.data_ptr() for member in members for own in member])
    return outputs


@functools.lru_cache(MOST_PLANS)
def _plan_experts(is_tf32: bool, *keys: Key) -> _Planned:
    a, b, offs = (Form(*key) for key in keys)
    like = require_alike({"a": a, "b": b})
    if (offs.dtype, offs.device, len(offs.shape)) != (torch.int32, a.device, 1):
        raise ValueError(
            f"wavefill: offs must be a vector of torch.int32 on {a.device}, and is "
            f"{list(offs.shape)} of {offs.dtype} on {offs.device}"
        )
    experts, shares_depth = offs.shape[0], len(b.shape) == 2
    if len(a.shape) != 2 or not (shares_depth or b.shape[:-2] == (experts,)):
        raise ValueError(
            f"wavefill: with {experts} offsets, a and b must be [tokens, k] and "
            f"[{experts}, k, n], or [m, tokens] and [tokens, n]; "
            f"they are {list(a.shape)} and {list(b.shape)}"
        )
    sizes, are_copied = _product_sizes(a, b)
    are_copied.append(offs.is_negated or (experts > 1 and offs.steps[0] != 1))
    m, n, k = sizes[:3]
    stride_b = k * n if shares_depth or are_copied[1] else b.steps[0]
    sizes += experts, shares_depth, stride_b
    target = target_of_products(like.device)
    return _Planned(
        target and Plan("experts", target, like.dtype, is_tf32, sizes),
        [(experts, m, n) if shares_depth else (m, n)],
        [place for place, is_copied in enumerate(are_copied) if is_copied],
    )


def _shares(offs: Tensor, tokens: int) -> Iterator[slice]:
    """Each expert's tokens, as the router kernel deals them even from unsound offsets."""
    ends, start = [max(end, 0) for end in offs.tolist()], 0
    for before, end in zip([0, *ends], ends):
        stop = min(start + max(end - before, 0), tokens)
        yield slice(start, stop)
        start = stop


def _loop_over_experts(a: Tensor, b: Tensor, offs: Tensor, output: Tensor) -> Tensor:
    shares_depth = b.dim() == 2
    for expert, own in enumerate(_shares(offs, len(b) if shares_depth else len(a))):
        if shares_depth:
            torch.mm(a[:, own], b[own], out=output[expert])
        else:
            torch.mm(a[own], b[expert], out=output[own])
    return output


def _multiply_experts(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
    keys = key_of(a), key_of(b), key_of(offs)
    plan, (shape,), copied = _plan_experts(takes_tf32(a.dtype), *keys)
    if plan is None:
        return _loop_over_experts(a, b, offs, a.new_zeros(shape))
    if copied:
        a, b, offs = (
            dense(own) if place in copied else own
            for place, own in enumerate((a, b, offs))
        )
    output = a.new_empty(shape)
    plan.run(a, (a.data_ptr(), b.data_ptr(), output.data_ptr(), offs.data_ptr()))
    return output


class _Group(torch.autograd.Function):
    """All the gradients that are needed are one more group."""

    @staticmethod
    def forward(ctx: Any, *matrices: Tensor) -> tuple[Tensor, ...]:
        outputs = _multiply_group(list(matrices))
        count, needs = len(outputs), ctx.needs_input_grad
        # Each is needed only for its partner's gradient.
        ctx.save_for_backward(
            *(own if needs[at - count] else None for at, own in enumerate(matrices))
        )
        ctx.mark_non_differentiable(
            *(c for at, c in enumerate(outputs) if not (needs[at] or needs[count + at]))
        )
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *of_outputs: Tensor | None) -> tuple[Tensor | None, ...]:
        count, saved, needs = len(of_outputs), ctx.saved_tensors, ctx.needs_input_grad
        pairs = {}
        for at, of_c in enumerate(of_outputs):
            if of_c is not None and needs[at]:
                pairs[at] = of_c, saved[count + at].mT
            if of_c is not None and needs[count + at]:
                pairs[count + at] = saved[at].mT, of_c
        lefts, rights = ([pair[side] for pair in pairs.values()] for side in (0, 1))
        gradients = dict(zip(pairs, grouped_mm(lefts, rights)))
        return tuple(gradients.get(at) for at in range(2 * count))


class _Experts(torch.autograd.Function):
    """The gradients of each of the two forms are made of those forms."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
        needs_a, needs_b, _ = ctx.needs_input_grad
        output = _multiply_experts(a, b, offs)
        ctx.save_for_backward(a if needs_b else None, b if needs_a else None, offs)
        return output

    @staticmethod
    def backward(ctx: Any, of_c: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        a, b, offs = ctx.saved_tensors
        of_a = of_b = None
        if b is not None and b.dim() == 3:
            of_a = grouped_mm(of_c, b.mT, offs)
        elif b is not None:
            of_a = grouped_mm(b, of_c.mT, offs).mT
        if a is not None:
            of_b = grouped_mm(a.mT, of_c, offs)
        return of_a, of_b, None
