"""GoogLeNet's inference and ResNet-18's training in eager f32, on "ocl", the CPU and any CUDA device.

A time is printed only if the device's results are the CPU's. Each is from a fresh process, as a
process trains on only one kind of accelerator.
"""

import argparse
import importlib
import os
from collections.abc import Callable
from typing import NamedTuple

import timing
import torch
import torchvision
from torch import Tensor, nn

Workload = Callable[[str, int], timing.Step]


def googlenet(device: str, batch: int) -> timing.Step:
    model = torchvision.models.GoogLeNet(aux_logits=False, init_weights=False)
    # Without this the activations would vanish with depth, and any result would pass the check.
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    return timing.inference(
        model.to(device), torch.randn(batch, 3, 224, 224).to(device)
    )


def resnet18(device: str, batch: int) -> timing.Step:
    model, images = torchvision.models.resnet18(), torch.randn(batch, 3, 224, 224)
    labels = torch.randint(1000, (batch,))
    return timing.training(model.to(device), images.to(device), labels.to(device))


class Run(NamedTuple):
    device_name: str
    first_results: list[float]
    time: timing.Timing


def run(workload: Workload, device: str, batch: int, seconds: float) -> Run:
    os.environ["WAVEFILL_FALLBACK"] = "error"
    if device.startswith("ocl"):
        importlib.import_module("wavefill.ocl")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    step = workload(device, batch)
    results: Tensor = torch.stack([step().cpu() for _ in range(3)])
    if device == "cpu":
        name = f"{torch.get_num_threads()} threads"
    else:
        name = torch.get_device_module(device).get_device_name(device)
    return Run(name, results.flatten().tolist(), timing.measure(step, device, seconds))


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--device", default="ocl", help="the OpenCL device (default: ocl)"
    )
    parser.add_argument(
        "--seconds", type=float, default=10, help="for each figure (default: 10)"
    )
    return parser


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "--batch", type=int, default=32, help="ResNet-18's (default: 32)"
    )
    given = parser.parse_args()
    devices = ["cpu", given.device, *(["cuda"] if torch.cuda.is_available() else [])]
    print(f"PyTorch {torch.__version__}")
    for title, workload, batch in [
        ("GoogLeNet inference", googlenet, 1),
        ("ResNet-18 training", resnet18, given.batch),
    ]:
        print(f"\n{title}, batch {batch}")
        expected: Tensor | None = None
        for device in devices:
            measured = timing.in_a_fresh_process(
                run, workload, device, batch, given.seconds
            )
            results = torch.tensor(measured.first_results)
            expected = results if expected is None else expected
            error = ((results - expected).abs().max() / expected.abs().max()).item()
            if not error <= 1e-4:
                raise SystemExit(
                    f"{device}'s results differ from the CPU's by {error:.1e}"
                )
            print(
                f"  {device:6} {measured.time}, error {error:.0e}, on {measured.device_name}"
            )


if __name__ == "__main__":
    main()
