"""What the benchmarks share: inference and training steps, and their timing."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn

Step = Callable[[], Tensor]
Result = TypeVar("Result")


class Timing(NamedTuple):
    """Milliseconds per step, over several rounds."""

    median: float
    fastest: float
    slowest: float

    def __str__(self) -> str:
        return f"{self.median:.3f} ms ({self.fastest:.3f} to {self.slowest:.3f})"


def inference(model: nn.Module, images: Tensor) -> Step:
    model.eval()

    @torch.inference_mode()
    def step() -> Tensor:
        scores: Tensor = model(images)
        return scores

    return step


def training(model: nn.Module, images: Tensor, labels: Tensor) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def measure(step: Step, device: str, seconds: float, rounds: int = 7) -> Timing:
    """Synchronizes after each step, as a caller that needs its result would. One round warms up."""
    wait = torch.get_device_module(device).synchronize

    def one_round() -> float:
        steps, start = 0, time.perf_counter()
        while steps == 0 or time.perf_counter() - start < seconds / rounds:
            step()
            wait(device)
            steps += 1
        return 1e3 * (time.perf_counter() - start) / steps

    one_round()
    times = [one_round() for _ in range(rounds)]
    return Timing(statistics.median(times), min(times), max(times))


def in_a_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
