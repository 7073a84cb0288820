"""Runs each OpInfo in each type that PyTorch lists for CUDA or ROCm and not for the CPU.

python gpu_types.py    prints the outcome of every sample

The CPU gives the values, in the widest type. The meta device gives the results' types.
"""

import itertools
import warnings

import opinfo
import torch
from torch.utils._pytree import tree_leaves, tree_map

NO_CPU_KERNEL = "PyTorch has no CPU kernel to fall back to"
# These stay errors, which must say this.
REFUSED = {
    "torch.ops.aten._efficient_attention_forward": NO_CPU_KERNEL,
    "torch.ops.aten._flash_attention_forward": NO_CPU_KERNEL,
}


def pairs():
    for op in opinfo.OPINFOS.values():
        on_gpus = op.supported_dtypes("cuda") | set(op.dtypesIfROCM)
        for dtype in sorted(on_gpus - op.supported_dtypes("cpu"), key=str):
            yield op, dtype


def widest(value):
    if not isinstance(value, torch.Tensor | torch.dtype):
        return value
    dtype = getattr(value, "dtype", value)
    is_real = dtype.is_floating_point
    dtype = torch.cdouble if dtype.is_complex else torch.double if is_real else dtype
    if isinstance(value, torch.dtype):
        return dtype
    return value.detach().to(dtype).requires_grad_(value.requires_grad)


def on_the_cpu(op):
    """Where no wider type is enough, what the operator means in terms that the CPU has."""

    def zeroed(x):
        return x.masked_fill(x.isnan(), 0)

    def nansum(x, dim=None, **options):
        return zeroed(x).sum(dim, **options)

    def nanmean(x, dim=None, keepdim=False, **options):
        count = (~x.isnan()).sum(dim, keepdim=keepdim)
        return nansum(x, dim, keepdim=keepdim, **options) / count

    def as_reals(x, *args, **kwargs):
        return op(
            x if x.is_floating_point() or x.is_complex() else x.double(),
            *args,
            **kwargs,
        )

    special = dict.fromkeys(
        ("abs", "histc", "nn.functional.softsign", "trace"), as_reals
    )
    return (special | {"nansum": nansum, "nanmean": nanmean}).get(op.name, op)


def arguments_of(sample, device):
    return opinfo.copied((sample.input, sample.args, sample.kwargs), device)


def type_of_result(op, sample):
    if op.name == "histc":
        return sample.input.dtype
    # For a tensor without a device, these would follow the CPU's rules.
    if op.name in ("nansum", "nanmean", "abs", "__rmod__"):
        return sample.kwargs.get("dtype", sample.input.dtype)
    to_meta = lambda x: x.to("meta") if isinstance(x, torch.Tensor) else x  # noqa: E731
    input, args, kwargs = tree_map(to_meta, (sample.input, sample.args, sample.kwargs))
    return op(input, *args, **kwargs).dtype


def overflows(op, sample):
    """For each operand, the elements whose gradient has a step that complex32 cannot hold."""
    x, y = (widest(each.detach().cpu()) for each in (sample.input, *sample.args))
    if op.name == "logaddexp":
        steps = [(y - x).exp()], [(x - y).exp()]
    else:
        steps = [x ** (y - 1), y * x ** (y - 1)], [x**y, x**y * x.log()]
    for operand, values in zip((x, y), steps):
        parts = torch.view_as_real(torch.stack(values, -1)).half()
        yield parts.isinf().sum((-2, -1)).sum_to_size(operand.shape) > 0


def excused(ours, theirs, may_overflow):
    """Only an infinity or a NaN is excused, and only where it was predicted."""
    values = widest(ours.cpu())
    return values.where(values.isfinite() | ~may_overflow, theirs).to(ours)


def compare(op, actual, expected, dtype, is_gradient=False):
    """A gradient is one of PyTorch's formulas, each of whose steps rounds in `dtype`."""
    is_exact = not (dtype.is_floating_point or dtype.is_complex) or dtype.itemsize == 1
    bound = 0 if is_exact else opinfo.TOLERANCES[dtype.to_real()]
    bound *= 4 if is_gradient else 1
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.is_ocl and ours.shape == theirs.shape
        ours, theirs = widest(ours.cpu()), widest(theirs.to(ours.dtype))
        # PyTorch subtracts three real convolutions, each rounded at its own size.
        scale = theirs.abs().max().item() if "conv" in op.name else 1
        torch.testing.assert_close(
            ours, theirs, rtol=bound, atol=bound * scale, equal_nan=True
        )


def check(op, dtype, sample):
    if op.name in REFUSED:
        error = opinfo.attempt(op, opinfo.forward, sample, "ocl")
        assert isinstance(error, NotImplementedError) and REFUSED[op.name] in str(error)
        return
    is_random = op.name == "nn.functional.rrelu" and sample.kwargs.get("training")
    run = lambda form: tree_leaves(form(op, sample, *arguments_of(sample, "ocl")))  # noqa: E731
    wide = lambda form: tree_leaves(  # noqa: E731
        form(on_the_cpu(op), sample, *tree_map(widest, arguments_of(sample, "cpu")))
    )
    try:
        with torch.no_grad():
            expected = wide(opinfo.forward)
    except RuntimeError as error:
        # Samples of integer remainders may divide by zero.
        if "ZeroDivisionError" in str(error):
            return
        raise
    with torch.no_grad():
        (actual,) = run(opinfo.forward)
        assert actual.dtype == type_of_result(op, sample), actual.dtype
        forms = [opinfo.forward] + [opinfo.into_out] * op.supports_out
        if op.inplace_variant and (actual.dtype, actual.shape) == (
            dtype,
            sample.input.shape,
        ):
            forms.append(opinfo.in_place)
        for form in forms * (not is_random):
            compare(op, run(form), expected, dtype)
    if sample.input.requires_grad and not is_random:
        actual, expected = run(opinfo.gradients), wide(opinfo.gradients)
        if dtype is torch.complex32 and op.name in ("logaddexp", "pow"):
            actual = map(excused, actual, expected, overflows(op, sample))
        compare(op, actual, expected, dtype, is_gradient=True)


def failure(op, dtype, count=None):
    """The first failure among `count` samples, or None."""
    has_gradient = dtype in op.supported_backward_dtypes("cuda") and (
        dtype.is_floating_point or dtype.is_complex
    )
    with opinfo.fallback("warn"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        try:
            samples = op.sample_inputs(
                "ocl", dtype, requires_grad=has_gradient and dtype.itemsize > 1
            )
            samples = list(itertools.islice(samples, count))
            assert samples
            for sample in samples:
                check(op, dtype, sample)
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return None


if __name__ == "__main__":
    for op, dtype in pairs():
        outcome = failure(op, dtype) or ("refused" if op.name in REFUSED else "passes")
        print(op.full_name, dtype, outcome, sep="\t", flush=True)
