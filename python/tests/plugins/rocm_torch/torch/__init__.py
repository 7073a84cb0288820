"""A stand-in for a ROCm wheel: the real PyTorch, with a `torch.cuda` for the fake HIP runtime in `lib/`.

That runtime's memory is the host's, and `torch.cuda.launch` puts a Python function on the current stream.
"""

import contextlib
import ctypes
import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
hip = ctypes.CDLL(str(HERE / "lib/libamdhip64.so"))
sys.path.remove(str(HERE.parent))
del sys.modules["torch"]
torch = importlib.import_module("torch")
DLDeviceType = torch.utils.dlpack.DLDeviceType
state = SimpleNamespace(stream=None, is_in_pool=False, kernels=[])


def from_dlpack(capsule):
    """Takes the capsule of a GPU, but makes the tensor on the CPU."""
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = (
        ctypes.c_void_p,
        [ctypes.py_object, ctypes.c_char_p],
    )
    device = (ctypes.c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)
    assert list(device) == [DLDeviceType.kDLROCM, 0]
    device[0] = DLDeviceType.kDLCPU
    return torch.utils.dlpack.from_dlpack(capsule)


def is_capturing():
    status = ctypes.c_int()
    hip.hipStreamIsCapturing(state.stream, ctypes.byref(status))
    return status.value == 1


@contextlib.contextmanager
def use_mem_pool(pool, device):
    state.is_in_pool = True
    try:
        yield
    finally:
        state.is_in_pool = False


def launch(kernel):
    assert state.is_in_pool == is_capturing()
    state.kernels.append(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: kernel()))
    assert hip.hipLaunchHostFunc(state.stream, state.kernels[-1], None) == 0


torch.version.hip = "7.0"
torch.from_dlpack = from_dlpack
vars(torch.cuda).update(
    ExternalStream=lambda handle, device: ctypes.c_void_p(handle),
    set_device=lambda device: None,
    set_stream=lambda stream: setattr(state, "stream", stream),
    synchronize=lambda: hip.hipStreamSynchronize(state.stream),
    is_current_stream_capturing=is_capturing,
    MemPool=object,
    use_mem_pool=use_mem_pool,
    launch=launch,
)
