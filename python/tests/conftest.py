"""The tests use the `wavefill` that is installed or on PYTHONPATH. A CPU fallback is an error."""

import os

import pytest
import torch

# Beside a GPU of PyTorch's own, `WAVEFILL_OCL=on pytest` runs the tests of `"ocl"` instead of that GPU's.
os.environ.setdefault("WAVEFILL_FALLBACK", "error")
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
# No test may depend on the developer's own tuning cache.
os.environ["WAVEFILL_TUNING"] = "off"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def lacking(reason):
    """Skips a test that lacks a device. In CI, which must have them all, it fails instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def ocl():
    """`torch.ocl`, with at least one device."""
    import wavefill  # noqa: F401

    if not (hasattr(torch, "ocl") and torch.ocl.is_available()):
        lacking("there is no ocl device")
    return torch.ocl


@pytest.fixture
def second_device(ocl):
    if ocl.device_count() < 2:
        lacking("there is only one ocl device")
    return torch.device("ocl:1")
