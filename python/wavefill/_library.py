"""The Rust library beside this file, and its errors as exceptions."""

import ctypes
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libwavefill.so")))
library.wavefill_last_error.restype = ctypes.c_char_p

_INVALID = 1


def check(status: int) -> None:
    """Raises this thread's last error, unless `status` is WAVEFILL_OK."""
    if status:
        text = library.wavefill_last_error().decode(errors="replace")
        raise (ValueError if status == _INVALID else RuntimeError)(f"wavefill: {text}")
