"""Building and importing: version checks, and that an import leaves other devices alone."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from processes import run_python

import wavefill
from wavefill import _startup

SOURCE = Path(__file__).resolve().parents[1]
PACKAGE = Path(wavefill.__file__).parent
slow = pytest.mark.slow


def test_another_pytorch_is_refused(monkeypatch):
    built = torch.__version__.partition("+")[0]
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(
        ImportError, match=f"built for PyTorch {built}, and this is 2.9.1"
    ):
        _startup.check_build()


def test_another_library_or_no_build_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(_startup, "__file__", str(tmp_path / "_startup.py"))
    with pytest.raises(ImportError, match="has not been built"):
        _startup.check_build()
    built = json.loads((PACKAGE / "built_with.json").read_text())
    (tmp_path / "built_with.json").write_text(
        json.dumps(built | {"interface": "older"})
    )
    with pytest.raises(ImportError, match="not the one that its layer was built for"):
        _startup.check_build()


def test_importing_warns_of_nothing():
    assert not run_python("import wavefill.ocl")


def test_a_wrong_setting_is_refused(monkeypatch):
    monkeypatch.setenv("WAVEFILL_OCL", "yes")
    with pytest.raises(
        ValueError, match="WAVEFILL_OCL is `yes`, and not auto, on or off"
    ):
        _startup.offer_device()


def test_beside_a_gpu_the_device_waits_to_be_asked_for_and_needs_no_opencl(tmp_path):
    code = """
        from unittest import mock
        import pytest, torch
        with (
            mock.patch("torch.accelerator.current_accelerator", lambda: torch.device("cuda")),
            mock.patch("torch.cuda.device_count", lambda: 1),
        ):
            import wavefill
        layer = torch.nn.Linear(2, 2).to("cpu")
        assert torch._C._get_privateuse1_backend_name() == "privateuseone"

        with pytest.warns(UserWarning, match="no longer works on cuda"):
            with pytest.raises(RuntimeError, match="there is no device ocl:0"):
                layer.to("ocl")
        assert not torch.ocl.is_available() and not torch.accelerator.is_available()
        torch.manual_seed(1)
        for batch in torch.utils.data.DataLoader(torch.ones(4, 2), 2, pin_memory=True):
            layer(batch).sum().backward()
        assert layer.bias.grad.tolist() == [4, 4]
    """
    run_python(
        code, WAVEFILL_OCL="auto", OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES=""
    )


@pytest.mark.parametrize(
    ("fake", "text"),
    [
        ("raise ModuleNotFoundError(name='torch')", "finds none"),
        ("__version__ = '2.9.1'", "needs PyTorch 2.10 or later, and this is 2.9.1"),
        ("__version__ = '1.13.1+cpu'", "2.10 or later, and this is 1.13.1+cpu"),
    ],
)
def test_the_build_needs_a_supported_pytorch(tmp_path, fake, text):
    (tmp_path / "torch.py").write_text(fake)
    code = f"import runpy; runpy.run_path({str(SOURCE / 'setup.py')!r})"
    assert text in run_python(code, first_on_path=tmp_path, fails=True)


@pytest.mark.parametrize(
    ("version", "standard", "is_untested"),
    [
        ("2.10.0", 17, False),
        ("2.16.9+rocm7.2", 20, False),
        ("2.100.0a0+git1234567", 20, True),
        ("3.0.0.dev20300101+cpu", 20, True),
    ],
)
def test_a_newer_pytorch_is_tried_and_a_failed_build_says_what_to_do(
    tmp_path, version, standard, is_untested
):
    code = f"""
        import runpy, sys
        from unittest import mock
        torch = mock.MagicMock(__version__={version!r})
        sys.modules |= {{"torch": torch, "torch.utils.cpp_extension": torch}}
        sys.argv = ["setup.py", "build_ext", "-b", {str(tmp_path)!r}, "-t", {str(tmp_path)!r}]
        runpy.run_path({str(SOURCE / "setup.py")!r})
    """
    library = str(PACKAGE / "libwavefill.so")
    text = run_python(code, fails=True, WAVEFILL_LIBRARY=library, CXX="false")
    assert f"-std=c++{standard}" in text and f"needs a C++{standard} compiler" in text
    assert (f"will try {version}" in text) == is_untested
    assert ("Update wavefill, or install `torch==2." in text) == is_untested


def pip(*arguments, **environment):
    options = ("--no-build-isolation", "--no-deps", "--no-index")
    return subprocess.run(
        [sys.executable, "-m", "pip", *arguments, *options],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


@slow
def test_the_build_refuses_a_file_that_is_not_the_library(tmp_path):
    done = pip("wheel", SOURCE, "-w", tmp_path, WAVEFILL_LIBRARY=__file__)
    assert done.returncode and "is not wavefill's library" in done.stdout


@slow
def test_a_wheel_holds_all_that_it_needs(ocl, tmp_path):
    library = str(PACKAGE / "libwavefill.so")
    done = pip("wheel", SOURCE, "-w", tmp_path, WAVEFILL_LIBRARY=library)
    assert done.returncode == 0, done.stdout
    done = pip("install", *tmp_path.glob("*.whl"), "--target", tmp_path / "site")
    assert done.returncode == 0, done.stdout
    code = f"""
        import torch, wavefill.ocl
        assert (torch.ones(2, device="ocl") + 1).tolist() == [2, 2]
        loaded = [line for line in open("/proc/self/maps") if "libwavefill" in line]
        assert loaded and all({str(tmp_path)!r} in line for line in loaded)
    """
    run_python(code, first_on_path=tmp_path / "site")
