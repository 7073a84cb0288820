"""What the planner took from the tuning cache. See docs/reference/tuning.md."""

from ctypes import byref, c_void_p

import torch

from . import _abi
from ._library import check
from ._plans import target_of_products


def tuning_status(device: torch.device | str) -> str:
    """Names the tuning cache, and says what was read from it for the device, or why nothing was.

    The cache is read once, when wavefill first uses the device. This opens the device if nothing has.
    """
    # An empty tensor resolves "cuda" or "ocl" to the current device.
    device = torch.empty(0, device=device).device
    if device.type == "ocl":
        name = f"opencl:{device.index}"
    elif target := target_of_products(device):
        name = target.name
    else:
        raise ValueError(f"wavefill: none of its kernels runs on {device}")
    handle = c_void_p()
    check(_abi.wavefill_device_open(name.encode(), byref(handle)))
    status: bytes = _abi.wavefill_device_tuning_status(handle)
    _abi.wavefill_device_close(handle)
    return status.decode()


def last_plan_source() -> str | None:
    """Where the plan of the process's last GEMM, convolution or RNN came from.

    It is "default", "calibrated" or "tuned", or None if wavefill has run none.
    """
    source: bytes | None = _abi.wavefill_torch_last_source()
    return None if source is None else source.decode()
