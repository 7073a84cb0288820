"""What the tests of grouped_mm and the RNNs share. With no GPU, they run on the host target."""

import contextlib
import os
from unittest import mock

import torch
from wavefill import grouped, rnn

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"


def forget_plans():
    for cache in grouped._plan_group, grouped._plan_experts, rnn._plan:
        cache.cache_clear()


@contextlib.contextmanager
def emulating(arch="gfx942"):
    """CPU tensors take that GPU's kernels, or with "" what they take by default."""
    forget_plans()
    with mock.patch.dict(os.environ, WAVEFILL_EMULATE=arch):
        yield
    forget_plans()


@contextlib.contextmanager
def spoilt_memory():
    """Outputs and scratch start as NaN, so that what is left unwritten shows. It lists them."""
    made = []

    def new_empty(like, shape):
        made.append(like.new_zeros(shape).fill_(torch.nan))
        return made[-1]

    with mock.patch.object(torch.Tensor, "new_empty", new_empty):
        yield made


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose products are exact in any order."""
    return torch.randint(-2, 3, shape).to(DEVICE, dtype)


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32, device=DEVICE)


def by_loop(a, b, offs):
    """Either form of experts, from `torch.mm`."""
    ends = offs.tolist()
    shares = [slice(*bounds) for bounds in zip([0, *ends], ends)]
    if b.dim() == 2:
        return torch.stack([a[:, own] @ b[own] for own in shares])
    rest = a.new_zeros(len(a) - ends[-1], b.shape[2])
    return torch.cat([*(a[own] @ b[at] for at, own in enumerate(shares)), rest])


def twins(ours, *sizes, dtype=torch.float32, **options):
    """One of our RNNs, and `torch.nn`'s with the same weights, in f64 on the CPU."""
    theirs = getattr(torch.nn, ours.__name__)(*sizes, **options).to(dtype)
    ours = ours(*sizes, **options).to(DEVICE, dtype).requires_grad_(False)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.double().requires_grad_(False)


def widened(value):
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value.to("cpu", torch.float64)
    if isinstance(value, tuple):
        return tuple(map(widened, value))
    return value.to("cpu", torch.float64)


def assert_follows(results, theirs, *arguments, tolerance=1e-5):
    expected = theirs(*widened(arguments))
    torch.testing.assert_close(widened(results), expected, atol=tolerance, rtol=0)
