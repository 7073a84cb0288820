"""Times grouped_mm, LSTM and GRU beside PyTorch's own, eagerly and in a graph, as CSV.

Each result is first checked against f64, and one that is wrong gets no time.
"""

import argparse
import copy
import csv
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
import wavefill
from torch import Tensor

Call = Callable[[], Sequence[Tensor]]
# Bounds on the relative root mean square error.
TOLERANCES = {"float32": 2e-5, "float16": 3e-3, "bfloat16": 2e-2}
SAMPLES, SECONDS_PER_SAMPLE = 9, 0.02


class Case(NamedTuple):
    name: str
    expected: Sequence[Tensor]
    implementations: dict[str, Call]


def ragged(like: Tensor, count: int, largest: int) -> Case:
    draw = random.Random(count)
    sizes = [[draw.randint(1, largest) for _ in "mnk"] for _ in range(count)]
    a = [like.new_empty(m, k).normal_() for m, _, k in sizes]
    b = [like.new_empty(k, n).normal_() for _, n, k in sizes]
    return Case(
        f"{count} products up to {largest}",
        [x.double() @ y.double() for x, y in zip(a, b)],
        {
            "wavefill": lambda: wavefill.grouped_mm(a, b),
            "torch.mm loop": lambda: [torch.mm(x, y) for x, y in zip(a, b)],
        },
    )


def experts(like: Tensor, count: int, tokens: int, k: int, n: int) -> Case:
    a = like.new_empty(tokens, k).normal_()
    b = like.new_empty(count, n, k).normal_().mT
    draw = random.Random(count)
    ends = [*sorted(draw.randint(0, tokens) for _ in range(count - 1)), tokens]
    offs = torch.tensor(ends, dtype=torch.int32, device=like.device)

    def loop(a: Tensor, b: Tensor) -> Sequence[Tensor]:
        """The baseline gets the offsets on the host for free."""
        c = a.new_empty(tokens, n)
        for weights, start, end in zip(b, [0, *ends], ends):
            torch.mm(a[start:end], weights, out=c[start:end])
        return [c]

    return Case(
        f"{count} experts of {k}x{n} on {tokens} tokens",
        loop(a.double(), b.double()),
        {
            "wavefill": lambda: [wavefill.grouped_mm(a, b, offs)],
            "torch.mm loop": lambda: loop(a, b),
            "torch._grouped_mm": lambda: [torch._grouped_mm(a, b, offs)],
        },
    )


def recurrent(like: Tensor, cell: str, hidden: int, steps: int, batch: int) -> Case:
    theirs = getattr(torch.nn, cell)(hidden, hidden).to(like).eval()
    ours = getattr(wavefill, cell)(hidden, hidden).to(like).eval()
    ours.load_state_dict(theirs.state_dict())
    x = like.new_empty(steps, batch, hidden).normal_()
    return Case(
        f"{cell} of {hidden} on {steps} steps x {batch}",
        copy.deepcopy(theirs).double()(x.double())[:1],
        {"wavefill": lambda: ours(x)[:1], f"torch.nn.{cell}": lambda: theirs(x)[:1]},
    )


def cases(like: Tensor, is_tiny: bool) -> Iterator[Case]:
    for count, largest in [(3, 8)] if is_tiny else [(8, 128), (64, 128), (64, 512)]:
        yield ragged(like, count, largest)
    layers = [(8, 64, 1024, 4096), (8, 4096, 1024, 4096), (64, 2048, 2048, 1408)]
    for layer in [(2, 9, 8, 8)] if is_tiny else layers:
        yield experts(like, *layer)
    shapes = [(hidden, 100, batch) for hidden in (64, 256, 1024) for batch in (1, 10)]
    for cell in "LSTM", "GRU":
        for shape in [(8, 3, 2)] if is_tiny else shapes:
            yield recurrent(like, cell, *shape)


def error_of(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    errors = [(x.double() - y).norm() / y.norm() for x, y in zip(found, expected)]
    return float(torch.stack(errors).max())


def as_graph(call: Call) -> Call:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return results

    return replay


def median_us(call: Call) -> float:
    """Wall-clock time of back-to-back calls, so the slower of the host and the GPU counts."""

    def seconds_each(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    calls = 1 + int(SECONDS_PER_SAMPLE / seconds_each(10))
    return 1e6 * statistics.median(seconds_each(calls) for _ in range(SAMPLES))


def measure(case: Case, call: Call, tolerance: float) -> tuple[str, str]:
    """Returns a status, and a time if the result is correct and the device is a GPU."""
    if not error_of(call(), case.expected) <= tolerance:
        return "wrong", ""
    return "ok", f"{median_us(call):.1f}" if case.expected[0].is_cuda else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=TOLERANCES, default="float32")
    parser.add_argument(
        "--device",
        default="cuda",
        help="`cpu`, with WAVEFILL_EMULATE=gfx942, only checks tiny cases",
    )
    options = parser.parse_args()
    like = torch.empty(0, dtype=getattr(torch, options.dtype), device=options.device)
    if like.is_cuda:
        torch.cuda.set_device(like.device)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # cuDNN's RNNs would otherwise use tf32.
    torch.backends.cudnn.allow_tf32 = False
    device = torch.cuda.get_device_name() if like.is_cuda else "cpu"
    out, has_failed = csv.writer(sys.stdout), False
    out.writerow(["device", "dtype", "case", "impl", "timing", "status", "time_us"])
    for case in cases(like, not like.is_cuda):
        for name, eager in case.implementations.items():
            for timing in ("eager", "graph")[: 1 + like.is_cuda]:
                try:
                    call = eager if timing == "eager" else as_graph(eager)
                    status, time_us = measure(case, call, TOLERANCES[options.dtype])
                except RuntimeError as error:
                    status, time_us = f"failed: {str(error).splitlines()[0]}", ""
                has_failed |= name == "wavefill" and status != "ok"
                row = [device, options.dtype, case.name, name, timing, status, time_us]
                out.writerow(row)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
