"""Import-time checks of the build, and the decision whether to register `"ocl"`."""

import ctypes
import functools
import hashlib
import importlib
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

_REINSTALL = "Build it again with `pip install --no-build-isolation ./python`."

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ImportError("wavefill needs PyTorch, which is not installed.") from None


def check_build() -> None:
    """PyTorch's C++ interface changes with each release, and the wrong one would crash the process."""
    try:
        built = json.loads(Path(__file__).with_name("built_with.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"wavefill in {Path(__file__).parent} has not been built. "
            "Install it with `pip install --no-build-isolation ./python`."
        ) from None
    if built["torch"] != torch.__version__.partition("+")[0]:
        raise ImportError(
            f"wavefill was built for PyTorch {built['torch']}, "
            f"and this is {torch.__version__}. {_REINSTALL}"
        )

    from ._library import library

    library.wavefill_ocl_interface.restype = ctypes.c_char_p
    interface = hashlib.sha256(library.wavefill_ocl_interface()).hexdigest()
    if interface != built["interface"]:
        raise ImportError(
            f"wavefill's libwavefill.so is not the one that its layer was built for. {_REINSTALL}"
        )


def setting(name: str, *choices: str) -> str:
    """An environment variable, or the first choice where it is not set."""
    value = os.environ.get(name) or choices[0]
    if value not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise ValueError(f"wavefill: {name} is `{value}`, and not {listed}")
    return value


def offer_device() -> None:
    """A process has one accelerator, so `"ocl"` replaces another only on request."""
    choice = setting("WAVEFILL_OCL", "auto", "on", "off")
    if choice == "off":
        return
    if choice == "auto" and (other := _other_accelerator()):
        _register_when_a_module_moves(other)
    else:
        importlib.import_module("wavefill.ocl")


def _other_accelerator() -> str | None:
    accelerator = torch.accelerator.current_accelerator()
    if accelerator is None:
        return None
    is_from_outside = accelerator.type == torch._C._get_privateuse1_backend_name()
    # Unlike `is_available`, counting does not start CUDA, which would break a later fork.
    if is_from_outside or torch.get_device_module(accelerator).device_count() > 0:
        return str(accelerator.type)
    return None


def _register_when_a_module_moves(other: str) -> None:
    """Wraps `Module.to`, as PyTorch has no hook for an unknown device name."""
    plain_to = torch.nn.Module.to

    @functools.wraps(plain_to)
    def to(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        device = args[0] if args else kwargs.get("device")
        is_ocl = isinstance(device, str) and device.partition(":")[0] == "ocl"
        if is_ocl and "wavefill.ocl" not in sys.modules:
            importlib.import_module("wavefill.ocl")
            warnings.warn(
                f"wavefill: ocl is now this process's accelerator, and autograd no longer works on {other}. "
                "`import wavefill.ocl` chooses that without a warning.",
                stacklevel=2,
            )
        return plain_to(module, *args, **kwargs)

    torch.nn.Module.to = to  # type: ignore[method-assign, assignment]
