"""What the allocator's cache gains: the same steps with it and with WAVEFILL_OPENCL_POOL=off.

Each figure is from a fresh process. Both settings must give the same results, bit for bit.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from typing import Any

import networks
import timing
import torch
from torch import nn

import wavefill.ocl


def perceptron(device: str, batch: int) -> timing.Step:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    images, labels = torch.randn(batch, 784), torch.randint(10, (batch,))
    return timing.training(model, images.to(device), labels.to(device))


WORKLOADS = {
    "Perceptron training": (perceptron, 32),
    "GoogLeNet inference": (networks.googlenet, 1),
    "ResNet-18 training": (networks.resnet18, 4),
}


def figures(workload: str, device: str, seconds: float) -> dict[str, Any]:
    make, batch = WORKLOADS[workload]
    torch.manual_seed(0)
    step = make(device, batch)
    result = [step().cpu().tolist() for _ in range(3)]
    before = wavefill.ocl.memory_stats(device)["num_device_alloc"]
    step()
    return {
        "result": hashlib.sha256(repr(result).encode()).hexdigest(),
        "allocations": wavefill.ocl.memory_stats(device)["num_device_alloc"] - before,
        "timing": timing.measure(step, device, seconds),
        "reserved": wavefill.ocl.max_memory_reserved(device),
    }


def in_a_fresh_process(workload: str, pool: str) -> Any:
    command = [sys.executable, *sys.argv, "--only", workload]
    settings = os.environ | {"WAVEFILL_OPENCL_POOL": pool, "WAVEFILL_FALLBACK": "error"}
    return json.loads(subprocess.check_output(command, env=settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="ocl", help="the OpenCL device (default: ocl)"
    )
    parser.add_argument(
        "--seconds", type=float, default=5, help="for each figure (default: 5)"
    )
    parser.add_argument(
        "--only", choices=WORKLOADS, help="give one workload's figures as JSON"
    )
    options = parser.parse_args()
    if options.only:
        print(json.dumps(figures(options.only, options.device, options.seconds)))
        return

    print(
        f"PyTorch {torch.__version__}\n{options.device}: {networks.device_name(options.device)}"
    )
    for workload, (_, batch) in WORKLOADS.items():
        on, off = (in_a_fresh_process(workload, pool) for pool in ("on", "off"))
        if on["result"] != off["result"]:
            raise SystemExit(f"{workload}: the cache changes the results")
        print(f"\n{workload}, batch {batch}: {off['timing'][0] / on['timing'][0]:.2f}x")
        for label, own in (("cache", on), ("none", off)):
            print(
                f"  {label:6} {timing.Timing(*own['timing'])}, {own['allocations']} driver "
                f"allocations a step, at most {own['reserved'] / 2**20:.0f} MiB reserved"
            )


if __name__ == "__main__":
    main()
