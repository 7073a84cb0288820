"""Tensors on the harness's memory, and calls on its stream."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import torch
from wavefill_errors import Refused

Run = Callable[[], object]


class Cpu:
    device = torch.device("cpu")

    def bytes_at(self, address: int, count: int) -> torch.Tensor:
        return torch.frombuffer(
            (ctypes.c_char * count).from_address(address), dtype=torch.uint8
        )

    def select(self) -> None:
        """Undoes what an earlier plug-in may have selected."""

    def for_capture(self, run: Run) -> Run:
        return run

    def free_memory(self) -> None:
        """Called when no group is prepared."""


class Gpu(Cpu):
    def __init__(
        self, vendor: str, index: int, stream: int, runtime: list[int]
    ) -> None:
        build, version = (
            ("ROCm", torch.version.hip)
            if vendor == "AMD"
            else ("CUDA", torch.version.cuda)
        )
        if not version:
            raise Refused(
                f"the device is an {vendor} GPU, and PyTorch {torch.__version__} is not built for "
                f"{build}. Name another Python with --python, or pass --device cpu"
            )
        if build == "ROCm":
            require_one_hip_runtime(os.fsdecode(bytes(runtime)))
        self.device = torch.device("cuda", index)
        self.stream = torch.cuda.ExternalStream(stream, self.device)
        self.pool: torch.cuda.MemPool | None = None
        self.select()

    def bytes_at(self, address: int, count: int) -> torch.Tensor:
        interface = {
            "shape": (count,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }
        tensor = torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=interface), device=self.device
        )
        if tensor.data_ptr() != address:
            raise Refused(
                "PyTorch copied the operands, instead of using wavefill's memory"
            )
        return tensor

    def select(self) -> None:
        torch.cuda.set_device(self.device)
        torch.cuda.set_stream(self.stream)

    def for_capture(self, run: Run) -> Run:
        """A graph keeps the addresses of its temporaries, so they come from a pool that nothing else uses."""
        pool = self.pool = self.pool or torch.cuda.MemPool()

        def call() -> object:
            if not torch.cuda.is_current_stream_capturing():
                return run()
            with torch.cuda.use_mem_pool(pool, self.device):
                return run()

        return call

    def free_memory(self) -> None:
        self.pool = None
        torch.cuda.empty_cache()


def require_one_hip_runtime(ours: str) -> None:
    """A second runtime would not know the harness's stream or memory."""
    for line in (
        Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    ):
        file = Path(line[line.find("/") :])
        if file.name.startswith("libamdhip64") and not file.samefile(ours):
            raise Refused(
                f"PyTorch has loaded the HIP runtime {file}, and wavefill {ours}"
            )
