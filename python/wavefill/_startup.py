"""What is checked and decided when the package is imported."""

import ctypes
import hashlib
import json
import os
from pathlib import Path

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


def wants_device() -> bool:
    """A process has one accelerator, and `"ocl"` would take the place of one that is there."""
    choice = setting("WAVEFILL_OCL", "auto", "on", "off")
    if choice != "auto":
        return choice == "on"
    own = torch.accelerator.current_accelerator()
    if own is None:
        return True
    is_another_backend = own.type == torch._C._get_privateuse1_backend_name()
    # Unlike `is_available`, counting does not start CUDA, which would forbid a fork.
    return not is_another_backend and torch.get_device_module(own).device_count() == 0
