"""Loads the C++ layer, which makes `"ocl"` a device of PyTorch's."""

import atexit
import ctypes
import time
from pathlib import Path
from types import ModuleType

import torch

from . import _composed, _gpu_only, _startup


def register(module: ModuleType) -> None:
    """Registers `module` as `torch.ocl`, without loading OpenCL."""
    _startup.setting("WAVEFILL_FALLBACK", "warn", "error")
    holder = torch._C._get_privateuse1_backend_name()
    if holder != "privateuseone":
        raise ImportError(
            f"PyTorch allows one out-of-tree backend, and `{holder}` is already registered."
        )
    layer = ctypes.CDLL(str(Path(__file__).with_name("libwavefill_torch.so")))
    layer.wavefill_layer_register.restype = ctypes.c_char_p
    if failure := layer.wavefill_layer_register():
        raise ImportError(f"wavefill cannot register its operators: {failure.decode()}")
    atexit.register(layer.wavefill_layer_finish)
    # Autograd's thread needs the GIL to free its last graph, and aborts if Python is finalising by then.
    atexit.register(time.sleep, 0.05)
    _composed.register()
    _gpu_only.register()

    torch.utils.rename_privateuse1_backend("ocl")
    torch._register_device_module("ocl", module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
