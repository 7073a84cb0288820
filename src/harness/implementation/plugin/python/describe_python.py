"""Prints what it takes to embed the Python that runs this, or exits with the reason that it cannot be."""

import sys

# `-c` puts the current folder first, where a user's file could hide a module.
sys.path[:] = [folder for folder in sys.path if folder]
if sys.version_info < (3, 10):
    sys.exit(
        "it is Python %d.%d, and plug-ins need 3.10 or later" % sys.version_info[:2]
    )

import ctypes  # noqa: E402
import importlib.util  # noqa: E402
import json  # noqa: E402
import runpy  # noqa: E402
import sysconfig  # noqa: E402
from pathlib import Path  # noqa: E402

BASE = Path(sys.base_prefix)
IS_CONDA = (BASE / "conda-meta").is_dir()


def loaded(*stems: str) -> "list[Path]":
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    files = (Path(line[line.index("/") :]) for line in lines if "/" in line)
    return [file for file in files if file.name.startswith(stems)]


def libpython() -> str:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}"
    if files := loaded(f"{name}.so"):
        return str(files[0])
    # The executable has its own copy, which no other program can load.
    for folder in (BASE / "lib", Path(sysconfig.get_config_var("LIBDIR"))):
        if (path := folder / f"{name}.so.1.0").exists():
            return str(path)
    if IS_CONDA:
        version = sysconfig.get_python_version()
        advice = f"Run `conda install -p {BASE} -c conda-forge libpython={version}`"
    elif str(BASE) == "/usr":
        advice = f"Install the package {name}"
    else:
        advice = "Use a Python that was built with --enable-shared"
    sys.exit(
        f"{sys.executable} has no {name}.so.1.0, which embedding it takes. {advice}"
    )


def torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"{sys.executable} has no PyTorch")
    return Path(spec.origin).parent


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_library_folders() -> "list[str]":
    # Importing PyTorch takes seconds, so it is done only where that may use a GPU.
    build = runpy.run_path(str(torch_folder() / "version.py"))
    if not (build.get("hip") or (build.get("cuda") and has_nvidia_driver())):
        return []
    importlib.import_module("torch")
    files = loaded("libamdhip64", "libcublas", "libcudnn")
    return sorted({str(file.parent) for file in files})


LIBSTDCXX = BASE / "lib/libstdc++.so.6"
GLOBAL_DEPS = torch_folder() / "lib/libtorch_global_deps.so"
FACTS = {
    "executable": sys.executable,
    "gpu_library_folders": gpu_library_folders(),
    "libpython": libpython(),
    "utf8_mode": sys.flags.utf8_mode,
    "torch_dependencies": str(GLOBAL_DEPS.resolve())
    if GLOBAL_DEPS.is_symlink()
    else None,
    "libstdcxx": str(LIBSTDCXX) if IS_CONDA and LIBSTDCXX.exists() else None,
}
print("\n" + json.dumps(FACTS))
