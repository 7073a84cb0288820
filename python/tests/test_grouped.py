from functools import partial

import pytest
import torch
from gpu_cases import (
    DEVICE,
    HAS_GPU,
    by_loop,
    emulating,
    offsets,
    poisoned_memory,
    integers,
)
from torch.autograd import forward_ad
from torch.testing import assert_close
from wavefill import grouped, grouped_mm

TYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
SIZES = [(33, 20, 17), (1, 70, 9), (5, 5, 0), (0, 4, 3), (3, 0, 4), (40, 1, 130)]


def assert_equal(found, expected):
    assert_close(found, expected, atol=0, rtol=0)


def products(a, b):
    return [x @ y for x, y in zip(a, b)]


@pytest.fixture
def copies(monkeypatch):
    made, dense = [], grouped.dense
    monkeypatch.setattr(
        grouped, "dense", lambda tensor: made.append(tensor) or dense(tensor)
    )
    return made


@pytest.fixture(autouse=True, params=["gfx942", ""], ids=["emulated", "native"])
def on_poisoned_memory(request):
    with emulating(request.param), poisoned_memory():
        yield


@pytest.mark.parametrize("dtype", TYPES)
def test_lists_of_any_sizes(dtype):
    a = [integers(m, k, dtype=dtype) for m, _, k in SIZES]
    b = [integers(k, n, dtype=dtype) for _, n, k in SIZES]
    assert_equal(grouped_mm(a, b), products(a, b))
    assert grouped_mm([], []) == []


def test_a_table_that_takes_several_launches_and_a_split():
    a = [integers(1 + at % 5, 3 + at) for at in range(40)] + [integers(2, 5000)]
    b = [integers(matrix.shape[1], 3) for matrix in a]
    assert_equal(grouped_mm(a, b), products(a, b))


def test_transposed_and_sliced_matrices_are_read_in_place(copies):
    x, y = integers(50, 60), integers(60, 50)
    a = [x.T[3:20, 1:38], x[1::3, 5:42], x[7:8, :37], x[:37, 9:10].T]
    b = [y[2:39, 7:30], y.T[:37, ::2], y[:37, 4:5], x[:37]]
    assert_equal(grouped_mm(a, b), products(a, b))
    assert not copies


def test_matrices_with_no_adjacent_elements_are_copied(copies):
    x = integers(20, 20)
    a = [x[::2, ::2], x[0, :10].expand(4, 10), torch._neg_view(x[:3, :10])]
    b = [x[:10], x[0, 0].expand(10, 3), x.flatten().unfold(0, 6, 2)[:10]]
    assert_equal(grouped_mm(a, b), products(a, b))
    # PyTorch itself copies the negated view.
    assert len(copies) == 4


@pytest.mark.parametrize("dtype", TYPES)
def test_experts_and_their_gradients(dtype, copies):
    # An expert with no tokens, and tokens with no expert.
    offs = offsets(0, 37, 37, 38, 70)
    a = integers(75, 30, dtype=dtype)[:, 3:27].requires_grad_()
    b = integers(5, 19, 24, dtype=dtype).mT.requires_grad_()
    grad_c = integers(75, 19, dtype=dtype)
    results = [
        (c, *torch.autograd.grad(c, (a, b), grad_c))
        for c in (grouped_mm(a, b, offs), by_loop(a, b, offs))
    ]
    assert_equal(*results)
    assert not copies


@pytest.mark.skipif(HAS_GPU, reason="it emulates other GPUs")
@pytest.mark.parametrize("arch", ["gfx906", "gfx1100", "sm_80", "sm_90a"])
def test_large_k_experts_on_each_family(arch):
    for dtype in torch.float32, torch.float16:
        a = integers(9, 900, dtype=dtype)
        for shape, ends in ((900, 8), (0, 701, 734)), ((2, 900, 8), (1, 6)):
            b, offs = integers(*shape, dtype=dtype), offsets(*ends)
            with emulating(arch):
                assert_equal(grouped_mm(a, b, offs), by_loop(a, b, offs))


def test_more_experts_than_threads_and_weights_that_are_shared():
    offs = torch.randint(0, 20, (300,)).sort().values.to(DEVICE, torch.int32)
    a, b = integers(20, 4), integers(4, 3).expand(300, 4, 3)
    assert_equal(grouped_mm(a, b, offs), by_loop(a, b, offs))


@pytest.mark.parametrize(
    ("a", "b", "ends", "shape"),
    [
        ((0, 3), (2, 3, 4), (0, 0), (0, 4)),
        ((5, 0), (2, 0, 4), (2, 5), (5, 4)),
        ((5, 3), (0, 3, 4), (), (5, 4)),
        ((3, 0), (0, 4), (0, 0), (2, 3, 4)),
        ((3, 5), (5, 4), (), (0, 3, 4)),
        ((0, 3, 5), (5, 4), (), (3, 4)),
        ((0, 3, 5), (0, 5, 4), None, (0, 3, 4)),
        ((2, 3, 0), (2, 0, 4), None, (2, 3, 4)),
    ],
)
def test_empty_experts_give_zeros(a, b, ends, shape):
    offs = None if ends is None else offsets(*ends)
    found = grouped_mm(integers(*a), integers(*b), offs)
    assert_equal(found, torch.zeros(shape, device=DEVICE))


@pytest.mark.parametrize(
    ("ends", "taken"),
    [((-5, 4, 2**31 - 1), (0, 4, 10)), ((6, 2, 5), (6, 6, 9)), ((9, 0, 9), (9, 9, 10))],
)
def test_invalid_offsets_stay_within_the_tokens(ends, taken):
    for a, b in (
        (integers(10, 4), integers(3, 4, 5)),
        (integers(4, 10), integers(10, 5)),
        (integers(3, 5, 4), integers(4, 10)),
    ):
        found = grouped_mm(a, b, offsets(*ends))
        assert_equal(found, by_loop(a, b, offsets(*taken)))


def leaves(*shapes):
    options = {"dtype": torch.float64, "device": DEVICE, "requires_grad": True}
    return [torch.randn(shape, **options) for shape in shapes]


@pytest.mark.parametrize(
    ("shapes", "function"),
    [
        ([(2, 3), (1, 2), (3, 4), (2, 2)], lambda *x: tuple(grouped_mm(x[:2], x[2:]))),
        ([(5, 3), (2, 3, 2)], lambda a, b: grouped_mm(a, b, offsets(1, 4))),
        ([(3, 5), (5, 2)], lambda a, b: grouped_mm(a, b, offsets(1, 4))),
        ([(2, 2, 3), (3, 5)], lambda a, b: grouped_mm(a, b, offsets(1, 4))),
        ([(2, 4, 3), (2, 3, 2)], grouped_mm),
    ],
)
def test_first_and_second_derivatives(shapes, function):
    assert torch.autograd.gradcheck(function, leaves(*shapes), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves(*shapes), fast_mode=True)


def test_only_what_is_used_gets_a_gradient():
    shared, unused = leaves((3, 3), (3, 3))
    fixed = integers(3, 3, dtype=torch.float64)
    c = grouped_mm([shared, fixed, unused, fixed], [shared, shared, fixed, fixed])
    assert [output.requires_grad for output in c] == [True, True, True, False]
    (c[0].relu_().sum() + c[1].sum()).backward()
    loss = (shared @ shared).relu().sum() + (fixed @ shared).sum()
    assert_close(shared.grad, torch.autograd.grad(loss, shared)[0])
    assert unused.grad is None


@emulating()
def test_tf32_is_used_only_where_pytorch_allows_it(request):
    a, b = [torch.randn(64, 64, device=DEVICE)], [torch.randn(64, 64, device=DEVICE)]

    def error():
        return (grouped_mm(a, b)[0] - a[0].double() @ b[0].double()).abs().max()

    assert error() < 5e-5
    settings = torch.backends.cuda.matmul
    request.addfinalizer(
        partial(setattr, settings, "fp32_precision", settings.fp32_precision)
    )
    settings.fp32_precision = "tf32"
    # Not every GPU has it.
    assert (0 if HAS_GPU else 1e-3) < error() < 0.1
    with emulating("gfx906"):
        assert HAS_GPU or error() < 5e-5


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (lambda x: ([x], [x, x]), ValueError, "a has 1 matrices, and b has 2"),
        (lambda x: ([x], [x]), ValueError, r"\[2, 3\] and \[2, 3\] cannot be"),
        (
            lambda x: ([x], [x[0]]),
            ValueError,
            r"b\[0\] is \[3\], which is not a matrix",
        ),
        (lambda x: ([x], [x.T.half()]), ValueError, r"b\[0\] is torch.float16"),
        (lambda x: ([x], [x.T.to("meta")]), ValueError, "on meta"),
        (lambda x: ([x.int()], [x.T.int()]), ValueError, "torch.int32 is none of"),
        (lambda x: ([x.to_sparse()], [x.T]), ValueError, "sparse"),
        (lambda x: ([x], [None]), TypeError, "a tensor is needed"),
        (lambda x: (x, x.T), TypeError, "two tensors and `offs`"),
        (lambda x: (x, x.T[None], [2]), TypeError, "a tensor is needed"),
        (lambda x: (x, x.T[None], offsets(2).long()), ValueError, "torch.int32"),
        (lambda x: (x, x.T[None], offsets(1, 2)), ValueError, "with 2 offsets"),
        (lambda x: (x, x[None], offsets(2)), ValueError, "cannot be multiplied"),
        (lambda x: (x[None], x, offsets(2)), ValueError, r"\[1, 2, 3\] and \[2, 3\]"),
        (lambda x: (x, x, offsets(2)), ValueError, "cannot be multiplied"),
        (lambda x: (x[None], x.T, offsets(1, 2)), ValueError, "with 2 offsets"),
        (lambda x: (x[None], x.T[None], offsets(2)), TypeError, "take no `offs`"),
        (lambda x: (x[None], x.T.expand(2, 3, 2)), ValueError, "batches differ"),
        (lambda x: (x, x[0], offsets(2)), ValueError, "2-D or 3-D"),
        (lambda x: (x, [x.T]), TypeError, "two lists of matrices"),
        (lambda x: (x, x.T, offsets(2), x), ValueError, "bias must be None"),
        (lambda x: ([x], [x.T], None, x), ValueError, "bias must be None"),
        (lambda x: (x, x.T, offsets(2), None, torch.half), ValueError, "out_dtype"),
        (lambda x: ([x], [x.T], None, None, torch.double), ValueError, "out_dtype"),
    ],
)
def test_mistakes_are_named(arguments, error, text):
    with pytest.raises(error, match=text):
        grouped_mm(*arguments(integers(2, 3)))


def test_autocast_casts_as_for_torch_mm():
    a, b = integers(5, 4, dtype=torch.bfloat16), integers(2, 4, 3).requires_grad_()
    offs, wide = offsets(2, 5), integers(2, 2, dtype=torch.float64)
    results = []
    for on_experts, on_lists in (grouped_mm, grouped_mm), (by_loop, products):
        with torch.autocast(DEVICE, torch.bfloat16):
            c = [on_experts(a, b, offs), *on_lists([a], [b[0]])]
            c += on_lists([wide], [wide])
        results.append([*c, *torch.autograd.grad(c[0].sum() + c[1].sum(), b)])
    assert_equal(*results)
    assert results[0][0].dtype == torch.bfloat16


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_inference_mode_and_forward_mode():
    x = integers(3, 3)
    with torch.inference_mode():
        assert_equal(grouped_mm([x + 1], [x.clone().requires_grad_()]), [(x + 1) @ x])
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        grouped_mm([forward_ad.make_dual(x, x)], [x])


@pytest.mark.parametrize("device", ["cpu"])
def test_other_devices_get_the_same_from_pytorchs_operators(device, monkeypatch):
    def results(device):
        x, y, z, offs = (tensor.detach().to(device) for tensor in given)
        leaves = [tensor.requires_grad_() for tensor in (x, y, z)]
        c = [grouped_mm(x, y, offs), grouped_mm(x.T, z, offs)]
        c += grouped_mm(y.mT, x.T, offs), grouped_mm(y, y.mT)
        c += grouped_mm([x, x.T[::2]], [y[1], z])
        gradients = torch.autograd.grad(c, leaves, [output.detach() for output in c])
        return [tensor.cpu() for tensor in (*c, *gradients)]

    given = integers(10, 4), integers(4, 4, 3), integers(10, 2), offsets(-1, 4, 3, 7)
    expected = results(DEVICE)
    monkeypatch.setattr(grouped, "target_of_products", lambda _: None)
    with emulating(""):
        assert_equal(results(device), expected)


def test_cpu_tensors_take_our_own_kernels(monkeypatch):
    a, b = integers(6, 5).cpu(), integers(2, 5, 4).cpu()
    expected = [a @ b[0], torch.cat([a[:2] @ b[0], a[2:] @ b[1]])]
    monkeypatch.delattr(torch, "mm")
    with emulating(""):
        found = [*grouped_mm([a], [b[0]]), grouped_mm(a, b, offsets(2, 6).cpu())]
    assert_equal(found, expected)
