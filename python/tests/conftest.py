"""The tests use the `wavefill` that is installed or on PYTHONPATH. A CPU fallback is an error."""

import os

import pytest
import torch

# Beside a GPU of PyTorch's own, `WAVEFILL_OCL=on pytest` runs the tests of `"ocl"` instead of that GPU's.
os.environ.setdefault("WAVEFILL_FALLBACK", "error")
os.environ.setdefault("POCL_DEVICES", "pthread pthread")
# No test may depend on the developer's own tuning cache.
os.environ["WAVEFILL_TUNING"] = "off"
# Nor on how fast this machine compiles.
os.environ["WAVEFILL_COMPILE_NOTICE"] = "off"


def pytest_addoption(parser):
    parser.addoption(
        "--skip-only-for-gpu",
        action="store_true",
        help="fail if a test is skipped for any other reason, such as a missing Triton",
    )


def pytest_sessionfinish(session):
    if not session.config.getoption("skip_only_for_gpu"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    for report in reporter.stats.get("skipped", []):
        if "GPU" not in (reason := report.longrepr[2]):
            reporter.write_line(f"\nFAILED {report.nodeid}: {reason}")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def lacking(reason):
    """Skips a test that lacks a device. In CI, which must have them all, it fails instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def wavefill_command():
    if "WAVEFILL" not in os.environ:
        lacking("WAVEFILL does not name the command")
    return os.environ["WAVEFILL"]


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
