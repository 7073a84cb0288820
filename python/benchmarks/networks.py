"""GoogLeNet's inference and ResNet-18's training in eager f32, on "ocl", the CPU and any CUDA device.

A device is timed only if its results are the CPU's.
"""

import argparse
import os

import timing
import torch
import torchvision
from torch import Tensor, nn

import wavefill.ocl


def googlenet(device: str, batch: int) -> timing.Step:
    model = torchvision.models.GoogLeNet(aux_logits=False, init_weights=False)
    # Without this the images would fade from layer to layer, and any result would pass the check.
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


def device_name(device: str) -> str:
    if device == "cpu":
        return f"{torch.get_num_threads()} threads"
    return str(torch.get_device_module(device).get_device_name(device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", default="ocl", help="the OpenCL device (default: ocl)"
    )
    parser.add_argument(
        "--batch", type=int, default=32, help="ResNet-18's (default: 32)"
    )
    parser.add_argument(
        "--seconds", type=float, default=10, help="for each figure (default: 10)"
    )
    options = parser.parse_args()
    if not wavefill.ocl.is_available():
        parser.error("there is no OpenCL device")
    os.environ["WAVEFILL_FALLBACK"] = "error"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    devices = ["cpu", options.device, *(["cuda"] if torch.cuda.is_available() else [])]
    print(
        f"PyTorch {torch.__version__}",
        *(f"{own}: {device_name(own)}" for own in devices),
        sep="\n",
    )
    for title, make, batch in [
        ("GoogLeNet inference", googlenet, 1),
        ("ResNet-18 training", resnet18, options.batch),
    ]:
        print(f"\n{title}, batch {batch}")
        expected: Tensor | None = None
        for device in devices:
            torch.manual_seed(0)
            step = make(device, batch)
            results = torch.stack([step().cpu() for _ in range(3)])
            expected = results if expected is None else expected
            error = ((results - expected).abs().max() / expected.abs().max()).item()
            if not error <= 1e-4:
                raise SystemExit(
                    f"{device}'s results differ from the CPU's by {error:.1e}"
                )
            print(
                f"  {device:6} {timing.measure(step, device, options.seconds)}, error {error:.0e}"
            )


if __name__ == "__main__":
    main()
