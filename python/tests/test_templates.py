"""The map and reduction templates, in their CPU and GPU variants, at sizes where work is split."""

import os

import pytest
import torch
from processes import run_python

pytestmark = pytest.mark.usefixtures("ocl")


def integers(*shape):
    """Small integers in f32, whose sums are exact in any order."""
    return torch.randint(-9, 10, shape).float()


def assert_same(function, *inputs):
    actual = function(*(tensor.to("ocl") for tensor in inputs))
    torch.testing.assert_close(
        actual, function(*inputs), rtol=0, atol=0, check_device=False
    )


def check_maps():
    for count in (1, 255, 1025, 70_001):
        assert_same(torch.add, integers(count), integers(count))
    assert_same(
        lambda a, b: a[1:, ::2] + b.T[:-1, 1::2], integers(131, 258), integers(258, 131)
    )
    assert_same(torch.add, integers(3, 5, 41, 43), integers(5, 1, 1))


def check_reductions():
    # One long reduction, many short ones, inner and outer ones, two axes at once, and an empty one.
    for shape, dims in (
        ((300_007,), 0),
        ((5003, 3), 1),
        ((37, 1001), 1),
        ((9001, 7), 0),
        ((5, 19, 23, 3), (0, 2)),
        ((4, 0), 1),
    ):
        assert_same(lambda x, dims=dims: x.sum(dims), integers(*shape))
    assert_same(lambda x: x[::2, ::3].sum(1), integers(9, 700))


def check_extremes():
    x = integers(3, 100_003)
    x[1, [77_777, 99_999]] = torch.nan
    assert_same(lambda x: x.argmax(1), x)


def check_cat():
    parts = [integers(2, channels, 5, 7) for channels in (3, 0, 1, 8, 2, 5, 4)]
    assert_same(lambda *parts: torch.cat(parts, 1), *parts)
    assert_same(lambda a, b: torch.cat([a.mT, b[:, ::2].mT], 1), parts[0], parts[3])


CHECKS = (check_maps, check_reductions, check_extremes, check_cat)


@pytest.mark.parametrize("check", CHECKS)
def test_the_devices_default_variant(check):
    check()


def test_the_other_variant():
    other = "cpu" if os.environ.get("WAVEFILL_OPENCL_KERNELS") == "gpu" else "gpu"
    code = "import wavefill.ocl, test_templates\nfor check in test_templates.CHECKS: check()"
    run_python(code, WAVEFILL_OPENCL_KERNELS=other)


def test_a_long_sum_stays_accurate():
    total = torch.full((1 << 24,), 0.1, device="ocl").sum().item()
    assert total == pytest.approx(0.1 * (1 << 24), rel=1e-4)


@pytest.mark.slow
def test_offsets_beyond_31_bits():
    code = """
        import torch, wavefill.ocl
        far = torch.empty(2**31 + 8, dtype=torch.uint8, device="ocl")[::2**30]
        far.copy_(torch.tensor([1, 2, 3]))
        assert (far + far).tolist() == [2, 4, 6] and far.sum().item() == 6
    """
    run_python(code, WAVEFILL_OPENCL_KERNELS="gpu")
