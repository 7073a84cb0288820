"""The peak memory of `infer` on the CPU."""

import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from onnx import helper

from .precision import F32, model
from .running import Wavefill

# A child's peak starts from its parent's, so a small process stands between.
PRINT_PEAK = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def peak_and_weight_bytes(wavefill: Wavefill, channels: int) -> tuple[int, int]:
    """Of a chain of convolutions that would all gain from Winograd's larger filters."""
    names = ["x", *(f"t{layer}" for layer in range(15)), "y"]
    nodes = [
        helper.make_node("Conv", [before, f"w{after}"], [after], pads=[1] * 4)
        for before, after in zip(names, names[1:])
    ]
    filters = np.full((channels, channels, 3, 3), 1e-4, np.float32)
    image = np.ones((1, channels, 16, 16), np.float32)
    weights = {node.input[1]: filters for node in nodes}
    path = wavefill.saved(model(nodes, (F32, F32), image, **weights))
    np.save(wavefill.folder / "x.npy", image)
    infer = [wavefill.binary, "infer", path, "--input", "x.npy", "--output", "y.npy"]
    command = [sys.executable, "-c", PRINT_PEAK, *infer, "--device", "cpu"]
    peak = subprocess.check_output(command, cwd=wavefill.folder)
    return int(peak), filters.nbytes * len(nodes)


def check(wavefill: Wavefill) -> Iterator[str]:
    if wavefill.device != "cpu":
        return
    # The tiny model shows what the program's own code takes.
    (empty, _), (peak, weights) = (
        peak_and_weight_bytes(wavefill, n) for n in (16, 256)
    )
    ratio = (peak - empty) / weights
    print(f"memory: {ratio:.2f} times the weights")
    if not 1 < ratio < 2:
        yield f"memory: {ratio:.2f} times the weights, and not between 1 and 2"
