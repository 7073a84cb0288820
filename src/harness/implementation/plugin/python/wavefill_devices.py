"""Tensors on the harness's memory, and calls on its stream."""

import ctypes
import struct
from collections.abc import Callable

import torch
from wavefill_errors import Refused

Run = Callable[[], object]

# DLPack's `DLManagedTensor`, and then the one number of its shape.
MANAGED_TENSOR = struct.Struct("P ii i BBH P P Q P P q")
DLPACK_DEVICES = {"CPU": 1, "CUDA": 2, "ROCm": 10}
DLPACK_UINT8 = (1, 8, 1)

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class Cpu:
    device = torch.device("cpu")
    build = "CPU"

    def bytes_at(self, address: int, count: int) -> torch.Tensor:
        """Through DLPack, which never copies, and unlike `__cuda_array_interface__` needs no NumPy."""
        # PyTorch calls the deleter on the struct, when the tensor is dropped.
        managed, deleter = (
            libc.malloc(MANAGED_TENSOR.size),
            ctypes.cast(libc.free, ctypes.c_void_p).value,
        )
        device, shape = (
            (DLPACK_DEVICES[self.build], self.device.index or 0),
            managed + MANAGED_TENSOR.size - 8,
        )
        fields = MANAGED_TENSOR.pack(
            address, *device, 1, *DLPACK_UINT8, shape, 0, 0, 0, deleter, count
        )
        ctypes.memmove(managed, fields, len(fields))
        return torch.from_dlpack(new_capsule(managed, b"dltensor", None))

    def select(self) -> None:
        """Undoes what an earlier plug-in may have selected."""

    def for_capture(self, run: Run) -> Run:
        return run

    def free_memory(self) -> None:
        """Called when no group is prepared."""


class Gpu(Cpu):
    def __init__(self, vendor: str, index: int, stream: int) -> None:
        self.build = "ROCm" if vendor == "AMD" else "CUDA"
        if not (torch.version.hip if vendor == "AMD" else torch.version.cuda):
            raise Refused(
                f"the device is an {vendor} GPU, and PyTorch {torch.__version__} is not built for "
                f"{self.build}. Name another Python with --python, or pass --device cpu"
            )
        self.device = torch.device("cuda", index)
        self.stream = torch.cuda.ExternalStream(stream, self.device)
        self.pool: torch.cuda.MemPool | None = None
        self.select()
        # By default, cuBLAS may add split-K slices in 16 bits, which fails verification.
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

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
