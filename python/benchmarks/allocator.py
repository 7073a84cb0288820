"""What the allocator's cache gains: the same steps with it and with WAVEFILL_OPENCL_POOL=off.

Each figure is from a fresh process. Both settings must give the same results, bit for bit.
"""

import os
from typing import NamedTuple

import networks
import timing
import torch
from torch import nn

import wavefill.ocl


def perceptron(device: str, batch: int) -> timing.Step:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    images, labels = torch.randn(batch, 784), torch.randint(10, (batch,))
    return timing.training(model, images.to(device), labels.to(device))


class Figures(NamedTuple):
    run: networks.Run
    allocations_per_step: int
    max_reserved: int


def figures(
    pool: str, workload: networks.Workload, device: str, batch: int, seconds: float
) -> Figures:
    os.environ["WAVEFILL_OPENCL_POOL"] = pool
    run = networks.run(workload, device, batch, seconds)
    max_reserved = wavefill.ocl.max_memory_reserved(device)
    step, counts = workload(device, batch), []
    for _ in range(4):
        step()
        counts.append(wavefill.ocl.memory_stats(device)["num_device_alloc"])
    return Figures(run, counts[-1] - counts[-2], max_reserved)


def main() -> None:
    given = networks.options(__doc__).parse_args()
    print(f"PyTorch {torch.__version__}, {wavefill.ocl.get_device_name(given.device)}")
    for title, workload, batch in [
        ("Perceptron training", perceptron, 32),
        ("GoogLeNet inference", networks.googlenet, 1),
        ("ResNet-18 training", networks.resnet18, 4),
    ]:
        arguments = workload, given.device, batch, given.seconds
        on = timing.in_a_fresh_process(figures, "on", *arguments)
        off = timing.in_a_fresh_process(figures, "off", *arguments)
        if on.run.first_results != off.run.first_results:
            raise SystemExit(f"{title}: the cache changes the results")
        gain = off.run.time.median / on.run.time.median
        print(f"\n{title}, batch {batch}: {gain:.2f}x")
        for label, measured in (("cache", on), ("none", off)):
            print(
                f"  {label:6} {measured.run.time}, {measured.allocations_per_step} driver allocations "
                f"a step, at most {measured.max_reserved / 2**20:.0f} MiB reserved"
            )


if __name__ == "__main__":
    main()
