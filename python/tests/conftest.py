"""The tests use the `wavefill` that is installed or on PYTHONPATH. An operator on the CPU is an error."""

import os

import pytest
import torch

# Beside a GPU of PyTorch's own, `WAVEFILL_OCL=on pytest` runs the tests of `"ocl"` instead of that GPU's.
os.environ.setdefault("WAVEFILL_FALLBACK", "error")
os.environ.setdefault("POCL_DEVICES", "pthread pthread")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def ocl():
    """`torch.ocl`. In CI, a test that lacks a device fails instead of passing over it."""
    import wavefill  # noqa: F401

    if not (hasattr(torch, "ocl") and torch.ocl.is_available()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no ocl device")
    return torch.ocl
