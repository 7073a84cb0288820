"""Runs a model on wavefill and on ONNX Runtime."""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
# The largest error allowed, relative to an output's largest value.
TOLERANCE = 1e-4


class Refused(Exception):
    """`wavefill infer` did not exit with 0."""


@dataclass(frozen=True)
class Wavefill:
    binary: Path
    device: str | None
    folder: Path
    # How many launches each `infer` so far took.
    launches: list[int] = field(default_factory=list)

    def command(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        argv = [self.binary, *arguments]
        return subprocess.run(argv, cwd=self.folder, capture_output=True, text=True)

    def saved(self, model: onnx.ModelProto) -> Path:
        path = self.folder / "model.onnx"
        onnx.save(model, path)
        return path

    def infer(
        self, model: Path, inputs: Sequence[Array], outputs: int, *flags: str
    ) -> list[Array]:
        arguments = list(flags) + ["--device", self.device or "host"]
        for index, values in enumerate(inputs):
            np.save(self.folder / f"x{index}.npy", values)
            arguments += ["--input", f"x{index}.npy"]
        names = [f"y{index}.npy" for index in range(outputs)]
        done = self.command(
            "infer", model, *arguments, *(f"--output={name}" for name in names)
        )
        if done.returncode:
            raise Refused(f"status {done.returncode}: {done.stderr.strip()}")
        self.launches.extend(map(int, re.findall(r"Launches: (\d+)", done.stdout)))
        return [np.load(self.folder / name) for name in names]

    def error_against_runtime(
        self, model: Path, inputs: Sequence[Array], *flags: str
    ) -> float:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # ONNX Runtime's fusions are not what is being tested.
        options.graph_optimization_level = (
            onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        )
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        expected = session.run(None, dict(zip(names, inputs, strict=True)))
        actual = self.infer(model, inputs, len(expected), *flags)
        return max(map(relative_error, actual, expected))


def relative_error(actual: Array, expected: Array) -> float:
    """The error relative to the largest expected value; infinite for a NaN or a wrong shape."""
    if actual.shape != expected.shape:
        return np.inf
    error = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-30)
    return np.inf if np.isnan(error) else float(error)
