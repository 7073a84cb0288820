"""`torch.ocl`: OpenCL devices, their memory and their random numbers. Names are those of `torch.cuda`.

Importing this module registers the device, even beside a GPU of PyTorch's own.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from . import _backend
from ._library import check as _check
from ._library import library as _library

__all__ = [
    "current_device",
    "current_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
]

# None, or a device without an index, means the current device.
_Device = torch.device | str | int | None


class _Facts(ctypes.Structure):
    """`wavefill_ocl_facts`."""

    _fields_ = (
        ("name", ctypes.c_void_p),
        ("name_length", ctypes.c_size_t),
        ("memory_bytes", ctypes.c_uint64),
        ("memory_figures", ctypes.c_uint64 * 6),
        ("has_f64", ctypes.c_int32),
    )


class _Properties(NamedTuple):
    name: str
    total_memory: int
    has_fp64: bool


def _index(device: _Device) -> int:
    chosen = torch.device("ocl", device) if isinstance(device, int) else device
    chosen = torch.device("ocl" if chosen is None else chosen)
    if chosen.type != "ocl":
        raise ValueError(f"wavefill: expected an ocl device, and not {chosen}")
    return current_device() if chosen.index is None else chosen.index


# Without these two, PyTorch treats the device as uninitialised: its `synchronize` would not wait,
# and a checkpoint would not save the state of the random numbers.
_initialized = True


def _lazy_init() -> None:
    pass


def _is_in_bad_fork() -> bool:
    return bool(_library.wavefill_ocl_is_forked())


def device_count() -> int:
    """Discrete GPUs come first, and CPUs last. There are none where OpenCL is not installed."""
    return int(_library.wavefill_ocl_device_count())


def is_available() -> bool:
    return device_count() > 0


def current_device() -> int:
    """The device that `"ocl"` means in this thread."""
    return torch.accelerator.current_device_index()


def set_device(device: _Device) -> None:
    torch.accelerator.set_device_index(_index(device))


@contextlib.contextmanager
def device(device: _Device) -> Iterator[None]:
    """Makes a device the current one within a `with`."""
    with torch.accelerator.device_index(_index(device)):
        yield


def get_device_properties(device: _Device = None) -> _Properties:
    facts = _Facts()
    _check(_library.wavefill_ocl_device_facts(_index(device), ctypes.byref(facts)))
    name = ctypes.string_at(facts.name, facts.name_length).decode()
    return _Properties(name, facts.memory_bytes, bool(facts.has_f64))


def get_device_name(device: _Device = None) -> str:
    return get_device_properties(device).name


def current_stream(device: _Device = None) -> torch.Stream:
    """Each device has exactly one stream."""
    return torch.accelerator.current_stream(_index(device))


def synchronize(device: _Device = None) -> None:
    """Waits for all queued work, and raises any fault that a kernel has hit."""
    torch.accelerator.synchronize(_index(device))


def get_amp_supported_dtype() -> list[torch.dtype]:
    """There are none, so `torch.autocast` warns and stays off."""
    return []


def memory_stats(device: _Device = None) -> dict[str, Any]:
    """The allocator's figures, under the keys of `torch.cuda.memory_stats`."""
    figures = torch.accelerator.memory_stats(_index(device))
    kept = [
        *(f"allocated_bytes.all.{when}" for when in ("current", "peak")),
        *(f"reserved_bytes.all.{when}" for when in ("current", "peak")),
        "allocation.all.allocated",
        "num_device_alloc",
    ]
    return {key: figures[key] for key in kept}


def memory_allocated(device: _Device = None) -> int:
    """The bytes that tensors hold."""
    return torch.accelerator.memory_allocated(_index(device))


def max_memory_allocated(device: _Device = None) -> int:
    return torch.accelerator.max_memory_allocated(_index(device))


def memory_reserved(device: _Device = None) -> int:
    """The bytes allocated from the driver, for tensors and for the cache."""
    return torch.accelerator.memory_reserved(_index(device))


def max_memory_reserved(device: _Device = None) -> int:
    return torch.accelerator.max_memory_reserved(_index(device))


def reset_peak_memory_stats(device: _Device = None) -> None:
    torch.accelerator.reset_peak_memory_stats(_index(device))


def empty_cache() -> None:
    """Returns every cached segment that holds no tensor to its driver."""
    torch.accelerator.empty_cache()


@functools.cache
def _generators() -> list[torch.Generator]:
    """A generator for every possible device, so that seeding does not load OpenCL."""
    return list(torch.ops.wavefill_ocl.default_generators())


def _generator(device: _Device) -> torch.Generator:
    index = _index(device)
    if index >= device_count():
        raise ValueError(f"wavefill: there is no device ocl:{index}")
    return _generators()[index]


def manual_seed(seed: int) -> None:
    """Seeds the current device. `torch.manual_seed` seeds them all."""
    _generators()[current_device()].manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for generator in _generators():
        generator.manual_seed(seed)


def initial_seed() -> int:
    return _generator(None).initial_seed()


def get_rng_state(device: _Device = None) -> torch.Tensor:
    return _generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: _Device = None) -> None:
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


_backend.register(sys.modules[__name__])
