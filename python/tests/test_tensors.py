"""Views, promotion, and the in-place and `out=` forms. They use few operators, as each compiles a kernel."""

import copy

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("ocl")
slow = pytest.mark.slow


def assert_same(function, *inputs):
    """Compares the result's values, type and strides with the CPU's, and the inputs afterwards."""
    moved = [tensor.to("ocl") for tensor in inputs]
    actual, expected = function(*moved), function(*inputs)
    assert actual.is_ocl and actual.stride() == expected.stride()
    assert_close([actual, *moved], [expected, *inputs], check_device=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a[1:, :, ::2] + b[:1, :, 1::2],
        lambda a, b: a.permute(2, 0, 1) + b.permute(2, 0, 1),
        lambda a, b: a[:, :1] + b[0, :, :1],
        lambda a, b: a.unfold(2, 2, 1) + b[0, 0, 0],
        lambda a, b: a[:, :0] + b[:, :1],
        lambda a, b: a[None].contiguous(memory_format=torch.channels_last)
        + b[:, :1, :1],
        lambda a, b: a.diagonal(0, 1, 2).add_(b[..., 0], alpha=3),
        lambda a, b: a.add_(a),
        lambda a, b: torch.add(a[0], b[0], out=a[1]),
        lambda a, b: torch.add(a.mT, b.mT, out=a.new_empty(0)),
        lambda a, b: a + torch.tensor(2.0, dtype=torch.float64),
        lambda a, b: a.mT[1].copy_(b[0, 0, :1]),
        lambda a, b: a[:, 1].copy_(torch.arange(4)),
        lambda a, b: a[:, ::2].fill_(7),
    ],
)
def test_views(function):
    assert_same(function, torch.randn(2, 3, 4), torch.randn(2, 3, 4))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.int64, torch.float16),
        pytest.param(torch.uint8, torch.int8, marks=slow),
        pytest.param(torch.bool, torch.bool, marks=slow),
        pytest.param(torch.bfloat16, torch.float64, marks=slow),
    ],
)
def test_promotion(first, second):
    a, b = (torch.randint(0, 100, (5,)).to(dtype) for dtype in (first, second))
    assert_same(torch.add, a, b)
    assert_same(lambda a: a + 0.5, a)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: x[1:].add_(x[:-1]), "single memory location"),
        (lambda x: x[1:].copy_(x[:-1]), "single memory location"),
        (lambda x: x[:1].expand(4).add_(1), "single memory location"),
        (lambda x: x[:1].add_(x.new_empty(4)), "broadcast shape"),
        (lambda x: x + x[:3], "must match the size"),
        (lambda x: x.view(torch.int32).add_(0.5), "can't be cast"),
        (lambda x: x + torch.ones(4), "same device"),
        (lambda x: torch.tensor(1.0).add_(x[0]), "same device"),
        (lambda x: x.copy_(torch.ones(3)), "cannot be copied"),
        (lambda x: x.sum((0, -1)), "multiple times"),
        (
            lambda x: torch.aminmax(x.view(2, 2), dim=0, out=(y := x[:2] + 1, y[:])),
            "single memory location",
        ),
        (lambda x: x.nonzero_static(size=-1), "not negative"),
        (lambda x: x.as_strided((5,), (1,)), "out of bounds"),
        (lambda x: (x.untyped_storage().resize_(4), x + x), "its storage has 4"),
    ],
)
def test_what_is_refused(function, text):
    with pytest.raises(RuntimeError, match=text):
        function(torch.empty(4, device="ocl"))


def test_combinations_and_the_operator_that_newer_releases_make_them_from():
    x = torch.tensor([0, 3, 0, 5])
    assert_same(torch.combinations, x)
    for size in 0, 1, 3:
        assert_same(lambda x: x.view(2, 2).nonzero_static(size=size, fill_value=-7), x)


def test_growing_keeps_the_elements():
    x = torch.tensor([1.0, 2.0], device="ocl")
    assert x.resize_(300, 2)[0].tolist() == [1, 2]


def test_types_without_kernels_can_be_kept_and_moved():
    x = torch.randn(3, 4, dtype=torch.complex128)
    assert torch.equal(x.to("ocl")[:, 1::2].cpu(), x[:, 1::2])


def test_a_kernels_fault_is_raised_once_at_the_next_wait(ocl):
    x = torch.tensor([1, 0]).to("ocl")
    x // x
    with pytest.raises(RuntimeError, match="divided by zero"):
        ocl.synchronize()
    assert x.tolist() == [1, 0]


@slow
@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (torch.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
        (torch.optim.AdamW, {}),
        (torch.optim.RMSprop, {}),
    ],
)
def test_optimisers_follow_the_cpu(kind, options, foreach):
    def trained(parameters):
        optimiser = kind(parameters.parameters(), lr=0.1, foreach=foreach, **options)
        for _ in range(3):
            optimiser.zero_grad()
            sum((parameter * parameter).sum() for parameter in parameters).backward()
            torch.nn.utils.clip_grad_norm_(parameters.parameters(), 1, foreach=foreach)
            optimiser.step()
        return list(parameters)

    start = torch.nn.ParameterList([torch.randn(3, 4), torch.randn(5)])
    actual = trained(copy.deepcopy(start).to("ocl"))
    assert_close(actual, trained(start), check_device=False)
