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
state = SimpleNamespace(stream=None, is_in_pool=False, kernels=[])


def as_tensor(data, device):
    interface = data.__cuda_array_interface__
    assert device == torch.device("cuda:0") and interface["typestr"] == "|u1"
    memory = (ctypes.c_char * interface["shape"][0]).from_address(interface["data"][0])
    return torch.frombuffer(memory, dtype=torch.uint8)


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
torch.as_tensor = as_tensor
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
