"""What PyTorch runs on a GPU and not on the CPU either works on `"ocl"` or says why it does not."""

import re

import operator_table
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytestmark = [
    pytest.mark.usefixtures("ocl"),
    pytest.mark.filterwarnings("ignore:wavefill", "ignore:ComplexHalf"),
]
aten = torch.ops.aten


@pytest.fixture
def fallback(monkeypatch):
    monkeypatch.setenv("WAVEFILL_FALLBACK", "warn")


def there(*tensors):
    return [tensor.to("ocl") for tensor in tensors]


@pytest.mark.parametrize("samples", [1, pytest.param(None, marks=pytest.mark.slow)])
def test_every_type_that_opinfo_lists_only_for_gpus(samples):
    import gpu_types

    pairs = list(gpu_types.pairs())
    assert {("histc", torch.int32), ("fft.fft", torch.half)} <= {
        (op.name, dtype) for op, dtype in pairs
    }
    # These are composed of ordinary kernels, which take most of the time to compile.
    composed = re.compile("conv|batch_norm|avg_pool|rmod|trace")
    pairs = [pair for pair in pairs if not (samples and composed.search(pair[0].name))]
    failures = {
        (op.full_name, dtype): gpu_types.failure(op, dtype, samples)
        for op, dtype in pairs
    }
    assert not {pair: why for pair, why in failures.items() if why}


@pytest.mark.parametrize("name", ["logaddexp", "pow"])
def test_a_nan_fails_in_a_gradient_that_does_not_overflow(name, monkeypatch):
    import gpu_types
    import opinfo

    def planted(*arguments, gradients=opinfo.gradients):
        first, second = gradients(*arguments)
        return first * torch.nan if first.is_ocl else first, second

    monkeypatch.setattr(opinfo, "gradients", planted)
    why = gpu_types.failure(opinfo.OPINFOS[name], torch.complex32)
    assert "difference: nan" in why


@pytest.mark.usefixtures("fallback")
def test_istft_takes_complex32():
    spectrum = torch.randn(5, 9, dtype=torch.complex64).to(torch.complex32)
    window = (torch.rand(8) + 1).half()
    expected = torch.istft(spectrum.cfloat(), 8, window=window.float())
    actual = torch.istft(spectrum.to("ocl"), 8, window=window.to("ocl"))
    assert_close(actual.cpu(), expected.half())


@pytest.mark.usefixtures("fallback")
def test_widening_hides_no_error():
    x = torch.ones(3).half().to("ocl")
    with pytest.raises(NotImplementedError, match="not implemented for 'Half'"):
        x.gcd(x)
    with pytest.raises(NotImplementedError, match="not implemented for 'Float8_e5m2'"):
        (eights := x.to(torch.float8_e5m2)).nextafter(eights)
    with pytest.raises(RuntimeError, match="target out of range"):
        F.multi_margin_loss(x, torch.tensor([3]).to("ocl"))


def test_every_operator_that_only_gpus_have_is_registered_or_a_vendors_own():
    """The others are entries to one library's or one card's kernels, which no portable model calls."""
    vendors = "cudnn|miopen|cslt|triton|semi_structured|int4pack|mixed_dtypes|attention|mem_eff"
    block_scaled = "_quantize_tensor|_scaled_addmm"
    has = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    only = [name for name in operator_table.declared_for_cuda() if not has(name, "CPU")]
    assert "aten::mm.dtype" in only
    lacking = {
        name
        for name in only
        if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "PrivateUse1")
    }
    # The private stateless generator has no CPU kernels to fall back to until 2.14.
    if torch.__version__ < "2.14":
        lacking = {name for name in lacking if not name.startswith("aten::_philox_")}
    # A later release may add to them, and those get the same clear error.
    if torch.__version__ < "2.17":
        assert not [
            name for name in lacking if not re.search(f"{vendors}|{block_scaled}", name)
        ]
    with pytest.raises(
        NotImplementedError, match="cudnn_grid_sampler cannot run on ocl"
    ):
        torch.cudnn_grid_sampler(*there(torch.ones(1, 1, 2, 2), torch.ones(1, 2, 2, 2)))


@pytest.mark.parametrize("shape", [(33, 70), (1, 70), (2, 33, 70)])
def test_16_bit_products_give_f32(shape):
    """The sums are too large for bf16 to hold exactly."""
    a, b = (
        torch.randint(99, sizes).bfloat16() for sizes in (shape, (*shape[:-2], 70, 37))
    )
    expected = a.float() @ b.float()
    mm, addmm = (
        (torch.mm, torch.addmm) if len(shape) == 2 else (torch.bmm, torch.baddbmm)
    )
    a, b = there(a, b)
    mm(a, b, torch.float32, out=(out := torch.empty(0, device="ocl")))
    assert_close(out.cpu(), expected, rtol=0, atol=0)
    for dtype, beta in ((torch.float32, 1), (torch.bfloat16, 1), (torch.float32, 2)):
        row = torch.arange(37).to(dtype)
        actual = addmm(row.to("ocl"), a, b, torch.float32, beta=beta, alpha=3)
        assert_close(actual.cpu(), 3 * expected + beta * row, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="`out_dtype` must be"):
        mm(a, b, torch.float16)
    for multiply, operands in ((mm, (a, b)), (addmm, (out, a, b))):
        with pytest.raises(RuntimeError, match="Float, but `out` is a tensor of Half"):
            multiply(*operands, torch.float32, out=out.half())
    addmm(out.clone(), a, b, torch.float32, out=out)
    assert_close(out.cpu(), 2 * expected, rtol=0, atol=0)


def eights(*shape):
    return torch.randn(shape).to(torch.float8_e4m3fn)


@pytest.mark.usefixtures("fallback")
def test_scaled_products():
    a, b, bias = eights(5, 16), eights(6, 16).mT, torch.randn(6)
    for kind, scales in (
        (F.ScalingType.TensorWise, (torch.rand(()), torch.rand(()))),
        (F.ScalingType.RowWise, (torch.rand(5, 1), torch.rand(1, 6))),
    ):
        expected = (a.float() * scales[0]) @ (b.float() * scales[1]) + bias
        x, y, scale_x, scale_y, row = there(a, b, *scales, bias)
        assert_close(
            torch._scaled_mm(
                x, y, scale_x, scale_y, row, out_dtype=torch.float32
            ).cpu(),
            expected,
        )
        actual = F.scaled_mm(
            x, y, scale_x, kind, scale_y, kind, bias=row, output_dtype=torch.float32
        )
        assert_close(actual.cpu(), expected)


@pytest.mark.usefixtures("fallback")
def test_scaled_experts():
    ends, kind = torch.tensor([2, 8], dtype=torch.int32), F.ScalingType.RowWise
    a, b, rows, cols = eights(8, 16), eights(2, 16, 6), torch.rand(8), torch.rand(2, 6)
    x, y = a.float() * rows[:, None], b.float() * cols[:, None]
    expected = torch.cat([x[:2] @ y[0], x[2:] @ y[1]]).bfloat16()
    a, b, rows, cols, offs = there(a, b, rows, cols, ends)
    assert_close(torch._scaled_grouped_mm(a, b, rows, cols, offs).cpu(), expected)
    assert_close(
        F.scaled_grouped_mm(a, b, rows, kind, cols, kind, offs=offs).cpu(), expected
    )
    with pytest.raises(NotImplementedError, match="one scale for each row"):
        torch._scaled_grouped_mm(a, b, rows[:4], cols, offs)

    a, b, rows, cols = (
        eights(3, 8),
        eights(8, 4),
        torch.rand(2, 3, 1),
        torch.rand(2, 1, 4),
    )
    sums = torch.stack(
        [a[:, k].float() @ b[k].float() for k in (slice(2), slice(2, 8))]
    )
    actual = torch._scaled_grouped_mm(
        *there(a, b, rows.flatten(), cols.flatten(), ends)
    )
    assert_close(actual.cpu(), (sums * rows * cols).bfloat16())


def test_the_steps_of_sync_batch_norm_over_two_shards_are_one_batch_norm():
    x, weight, bias = leaves = [
        torch.randn(shape, requires_grad=True) for shape in ((5, 3, 4), 3, 3)
    ]
    grad, running = torch.randn(5, 3, 4), [torch.rand(3), torch.rand(3)]
    ours = there(*running)
    y = F.batch_norm(x, *running, weight, bias, training=True, momentum=0.3, eps=0.1)
    expected = [y, *running, *torch.autograd.grad(y, leaves, grad)]

    with torch.no_grad():
        x, weight, bias, grad, counts = there(
            x, weight, bias, grad, torch.tensor([8, 12])
        )
        shards = list(zip(grad.split([2, 3]), x.split([2, 3])))
        stats = [
            torch.stack(each)
            for each in zip(*(torch.batch_norm_stats(part, 0.1) for _, part in shards))
        ]
        whole = torch.batch_norm_gather_stats_with_counts(
            x, *stats, *ours, 0.3, 0.1, counts.float()
        )
        sums = (
            torch.batch_norm_backward_reduce(*shard, *whole, weight, True, True, True)
            for shard in shards
        )
        sums = [sum(each) for each in zip(*sums)]
        grad_x = torch.batch_norm_backward_elemt(
            grad, x, *whole, weight, *sums[:2], counts.int()
        )
        actual = [
            torch.batch_norm_elemt(x, weight, bias, *whole, 0.1),
            *ours,
            grad_x,
            *sums[2:],
        ]
        assert_close(actual, expected, check_device=False)
        mean, _ = torch.batch_norm_gather_stats(x, *stats, None, None, 0.3, 0.1, 10)
        assert_close(mean, stats[0].mean(0))


@pytest.mark.usefixtures("fallback")
@pytest.mark.parametrize("rank", [2, 3])
def test_depthwise_convolutions(rank):
    x, weight, bias = (
        torch.randn(2, 3, *[6] * rank),
        torch.randn(6, 1, *[2] * rank),
        torch.randn(6),
    )
    ours, theirs = (
        (aten._conv_depthwise2d, F.conv2d)
        if rank == 2
        else (aten.conv_depthwise3d, F.conv3d)
    )
    actual = ours(
        *there(x, weight),
        [2] * rank,
        bias.to("ocl"),
        [2] * rank,
        [1] * rank,
        [3] * rank,
    )
    assert_close(actual.cpu(), theirs(x, weight, bias, 2, 1, 3, groups=3))


def test_fused_dropout_takes_the_share_that_is_kept():
    x = torch.randn(4000).to("ocl")
    y, mask = torch._fused_dropout(x, 0.25)
    assert mask.dtype == torch.uint8 and 850 < mask.cpu().sum() < 1150
    assert_close(
        [y.cpu(), torch._masked_scale(x, mask, 4).cpu()], [4 * x.cpu() * mask.cpu()] * 2
    )


def test_the_fused_gradient_of_rms_norm():
    x, weight = leaves = [
        torch.randn(shape, requires_grad=True) for shape in ((3, 5), 5)
    ]
    grad = torch.randn(3, 5)
    expected = torch.autograd.grad(F.rms_norm(x, [5], weight, 0.1), leaves, grad)
    rstd = (x.square().mean(1, keepdim=True) + 0.1).rsqrt()
    actual = aten._fused_rms_norm_backward(
        *there(grad, x), [5], *there(rstd, weight), [True, True]
    )
    assert_close(actual, expected, check_device=False)
