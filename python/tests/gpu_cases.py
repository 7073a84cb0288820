"""What the tests of grouped_mm and the RNNs share. With no GPU, they run on the emulator."""

import contextlib
import os
from unittest import mock

import torch
from wavefill import grouped, rnn

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
# A's shape, B's and the offsets, which PyTorch's own operator takes too. One expert has no tokens.
FORMS = {
    "2d_3d": ((32, 16), (3, 16, 24), (8, 8, 32)),
    "3d_2d": ((3, 24, 16), (16, 32), (8, 8, 32)),
    "2d_2d": ((16, 32), (32, 24), (8, 8, 32)),
    "3d_3d": ((3, 8, 16), (3, 16, 24), None),
}


def clear_plans():
    for cache in grouped._plan_group, grouped._plan_experts, rnn._plan:
        cache.cache_clear()


@contextlib.contextmanager
def emulating(arch="gfx942"):
    """Runs CPU tensors on that GPU's emulated kernels, or with "" as they run by default."""
    clear_plans()
    with mock.patch.dict(os.environ, WAVEFILL_EMULATE=arch):
        yield
    clear_plans()


@contextlib.contextmanager
def poisoned_memory():
    """Fills new outputs and workspaces with NaN, so that unwritten elements show. Yields the list of them."""
    made = []

    def new_empty(like, shape, **options):
        made.append(like.new_zeros(shape, **options).fill_(torch.nan))
        return made[-1]

    with mock.patch.object(torch.Tensor, "new_empty", new_empty):
        yield made


def integers(*shape, dtype=torch.float32):
    """Small integers, whose products are exact in any order."""
    return torch.randint(-2, 3, shape).to(DEVICE, dtype)


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32, device=DEVICE)


def by_loop(a, b, offs=None):
    """Any form of `grouped_mm` on tensors, from `torch.mm`."""
    if offs is None:
        return torch.stack([x @ y for x, y in zip(a, b)])
    if a.dim() == 3:
        return by_loop(b.mT, a.mT, offs).mT
    ends = offs.tolist()
    ranges = [slice(*bounds) for bounds in zip([0, *ends], ends)]
    if b.dim() == 2:
        return torch.stack([a[:, tokens] @ b[tokens] for tokens in ranges])
    rest = a.new_zeros(len(a) - ends[-1], b.shape[2])
    return torch.cat([*(a[tokens] @ b[at] for at, tokens in enumerate(ranges)), rest])


def with_reference(ours, *sizes, dtype=torch.float32, **options):
    """One of our RNNs, and `torch.nn`'s with the same weights, in f64 on the CPU."""
    reference = getattr(torch.nn, ours.__name__)(*sizes, **options).to(dtype)
    ours = ours(*sizes, **options).to(DEVICE, dtype).requires_grad_(False)
    ours.load_state_dict(reference.state_dict())
    return ours, reference.double().requires_grad_(False)


def widened(value):
    if isinstance(value, torch.nn.utils.rnn.PackedSequence):
        return value.to("cpu", torch.float64)
    if isinstance(value, tuple):
        return tuple(map(widened, value))
    return value.to("cpu", torch.float64)


def assert_matches(results, reference, *arguments, tolerance=1e-5):
    expected = reference(*widened(arguments))
    torch.testing.assert_close(widened(results), expected, atol=tolerance, rtol=0)
