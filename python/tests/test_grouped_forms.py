"""`grouped_mm` beside `torch._grouped_mm`: its forms, layouts, names and `out_dtype`."""

import itertools

import pytest
import torch
from gpu_cases import FORMS, by_loop, emulating, integers, offsets, poisoned_memory
from torch.testing import assert_close
from wavefill import grouped, grouped_mm

each_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture(autouse=True, params=["gfx942", ""], ids=["emulated", "native"])
def on_poisoned_memory(request):
    with emulating(request.param), poisoned_memory():
        yield


def with_gradients(c, operands, grad_c):
    return c, *torch.autograd.grad(c, operands, grad_c)


def padded(shape, is_transposed, dtype):
    """It has a gap after each row or column, and after each matrix."""
    *batch, rows, cols = shape
    lines, length = (cols, rows) if is_transposed else (rows, cols)
    stored = integers(*batch, lines + 8, length + 8, dtype=dtype)[..., :lines, :length]
    return (stored.mT if is_transposed else stored).requires_grad_()


@each_form
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_results_and_gradients_are_pytorchs(form, dtype, monkeypatch):
    *shapes, ends = FORMS[form]
    offs = ends and offsets(*ends)
    monkeypatch.delattr(grouped, "dense")
    for transposes in itertools.product([False, True], repeat=2):
        a, b = (padded(*each, dtype) for each in zip(shapes, transposes))
        c = grouped_mm(a, b, offs, None, dtype)
        assert c.is_contiguous()
        theirs = torch._grouped_mm(a.cpu(), b.cpu(), ends and offs.cpu(), None, dtype)
        grad_c = integers(*c.shape, dtype=dtype)
        assert_close(
            with_gradients(c, (a, b), grad_c),
            with_gradients(theirs.to(c.device), (a, b), grad_c),
            atol=0,
            rtol=0,
        )


@each_form
def test_tokens_past_the_last_offset_are_ignored_in_any_size(form):
    *shapes, ends = FORMS[form]
    # These have no alignment, which PyTorch requires.
    a, b = (integers(*shape[:-2], shape[-2] + 3, shape[-1] + 3) for shape in shapes)
    operands, offs = (a.requires_grad_(), b.requires_grad_()), ends and offsets(*ends)
    c = grouped_mm(a, b, offs)
    grad_c = integers(*c.shape)
    expected = with_gradients(by_loop(a, b, offs), operands, grad_c)
    assert_close(with_gradients(c, operands, grad_c), expected, atol=0, rtol=0)


def test_batches_that_are_broadcast_or_strided():
    x, y = integers(4, 10, 12), integers(6, 3)
    for a in x[::2, :5, :6], x[0, :5, :6].expand(2, 5, 6), x[:2, ::2, ::2]:
        for b in y.expand(2, 6, 3), integers(6, 3, 2).permute(2, 0, 1):
            assert_close(grouped_mm(a, b), a @ b, atol=0, rtol=0)


@pytest.mark.parametrize("form", [*FORMS, "lists"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("has_kernels", [True, False], ids=["ours", "loop"])
def test_float32_is_never_rounded_to_16_bits(form, dtype, has_kernels, monkeypatch):
    if not has_kernels:
        monkeypatch.setattr(grouped, "target_of_products", lambda _: None)
    *shapes, ends = FORMS.get(form, FORMS["3d_3d"])
    # Every sum is exact in float32, and most are not in 16 bits.
    a, b = (
        integers(*shape).mul(61).add(2).to(dtype).requires_grad_() for shape in shapes
    )
    offs = ends and offsets(*ends)
    if form == "lists":
        c = torch.stack(grouped_mm([*a], [*b], out_dtype=torch.float32))
    else:
        c = grouped_mm(a, b, offs, out_dtype=torch.float32)
    exact = by_loop(a.double(), b.double(), offs)
    assert not torch.equal(exact, exact.to(dtype).double())
    assert_close(c, exact.float(), atol=0, rtol=0)

    grad_c = integers(*c.shape) + integers(*c.shape) / 2**11
    assert not torch.equal(grad_c, grad_c.to(dtype).float())
    found = torch.autograd.grad(c, (a, b), grad_c)
    assert_close(
        found, torch.autograd.grad(exact, (a, b), grad_c.double()), atol=0, rtol=0
    )


def test_float32_from_a_split_k():
    a, b = integers(3, 4000).add(60).bfloat16(), integers(2, 4000, 5).add(30).bfloat16()
    for operands in (a, b, offsets(1, 3)), (a.expand(2, 3, 4000), b, None):
        exact = by_loop(operands[0].double(), b.double(), operands[2])
        found = grouped_mm(*operands, out_dtype=torch.float32)
        assert_close(found.double(), exact, atol=0, rtol=0)


def test_the_operands_take_pytorchs_names_too():
    a, b, offs = integers(5, 3), integers(2, 3, 4), offsets(2, 5)
    for left, right in ("a", "b"), ("input", "mat2"), ("mat_a", "mat_b"):
        named = {right: b, "offs": offs, "bias": None, "out_dtype": None}
        for c in grouped_mm(a, **named), grouped_mm(**{left: a}, **named):
            assert torch.equal(c, by_loop(a, b, offs))
    with pytest.raises(TypeError, match="`mat2` gives `b` a second time"):
        grouped_mm(a, b, offs, mat2=b)
    with pytest.raises(TypeError, match="no argument `offsets`"):
        grouped_mm(a, b, offsets=offs)
