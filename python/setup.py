"""Builds the Rust library, or takes it from WAVEFILL_LIBRARY, and compiles the layer against it and PyTorch.

`python setup.py build_ext --inplace` puts both into `wavefill/`, and compiles only the folders of `csrc` that
have changed.
"""

import ctypes
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent
OLDEST, NEWEST_TESTED = "2.10", "2.16"

try:
    import torch
except ModuleNotFoundError:
    raise SystemExit(
        "wavefill is compiled against your PyTorch, and finds none. Install PyTorch "
        f"{OLDEST} or later, and then run `pip install --no-build-isolation ./python`."
    ) from None


def release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


TORCH_VERSION = torch.__version__.partition("+")[0]
IS_UNTESTED = release(TORCH_VERSION) > release(NEWEST_TESTED)
# PyTorch's headers need the standard that it was built with.
STANDARD = 17 if release(TORCH_VERSION) < (2, 12) else 20
if release(TORCH_VERSION) < release(OLDEST):
    raise SystemExit(
        f"wavefill needs PyTorch {OLDEST} or later, and this is {torch.__version__}."
    )
if IS_UNTESTED:
    print(
        f"wavefill is tested up to PyTorch {NEWEST_TESTED}, and will try {torch.__version__}.",
        file=sys.stderr,
    )
if not (REPOSITORY / "Cargo.toml").exists():
    raise SystemExit("wavefill's python/ folder is built within its repository.")

VERSION = re.findall(r'\nversion = "(.+)"', (REPOSITORY / "Cargo.toml").read_text())[0]
INTERFACE = f"{VERSION}\n{(REPOSITORY / 'include/wavefill_private.h').read_text()}"


def run(*command: str | Path, advice: str = "") -> None:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"wavefill's build failed: {error}\n{advice}".strip()
        ) from None


def rust_library() -> Path:
    if prebuilt := os.environ.get("WAVEFILL_LIBRARY"):
        return Path(prebuilt).absolute()
    if not shutil.which("cargo"):
        raise SystemExit(
            "wavefill needs cargo to build its library. Install Rust, or set "
            "WAVEFILL_LIBRARY to a libwavefill.so that was built from this source."
        )
    target = Path(os.environ.get("CARGO_TARGET_DIR") or REPOSITORY / "target")
    # WAVEFILL_EMULATE, which the package's tests use, needs the emulator.
    features = ("--no-default-features", "--features", "torch,emulator")
    options = ("--locked", "--release", "--lib", *features)
    manifest = REPOSITORY / "Cargo.toml"
    run("cargo", "build", *options, "--manifest-path", manifest, "--target-dir", target)
    return target.absolute() / "release/libwavefill.so"


def check_interface(library: Path) -> None:
    try:
        interface = ctypes.CDLL(str(library)).wavefill_ocl_interface
    except (OSError, AttributeError) as error:
        raise SystemExit(
            f"{library} is not wavefill's library with the feature `torch`: {error}"
        ) from None
    interface.restype = ctypes.c_char_p
    if interface().decode() != INTERFACE:
        raise SystemExit(f"{library} was built from another version of this source.")


class Compiler:
    """Each folder of `csrc` is one translation unit, as PyTorch's headers take most of the time."""

    def __init__(self, objects: Path) -> None:
        from torch.utils.cpp_extension import include_paths, library_paths

        self.objects = objects
        self.command = shlex.split(os.environ.get("CXX") or "c++")
        self.flags = [
            f"-std=c++{STANDARD}",
            *("-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wall"),
            "-DAT_PER_OPERATOR_HEADERS",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            *(f"-I{folder}" for folder in (HERE / "csrc", REPOSITORY / "include")),
            *(f"-isystem{folder}" for folder in include_paths()),
            *shlex.split(os.environ.get("CXXFLAGS", "")),
        ]
        self.library_folders = library_paths()

    def run(self, *arguments: str | Path) -> None:
        advice = f"PyTorch {TORCH_VERSION} needs a C++{STANDARD} compiler, which CXX may name."
        if IS_UNTESTED:
            advice += (
                " It is also newer than this wavefill, and its C++ interface may have changed. "
                f"Update wavefill, or install `torch=={NEWEST_TESTED}.*`."
            )
        run(*self.command, *arguments, advice=advice)

    def compile(self, folder: Path) -> Path:
        """An object file is named by a hash of all its inputs, so it is never stale."""
        sources = sorted(folder.glob("*.cpp"))
        headers = sorted([*folder.glob("*.h"), *folder.parent.glob("*.h")])
        texts = [path.read_text() for path in sources + headers]
        key = repr([self.command, self.flags, torch.__version__, INTERFACE, texts])
        made = self.objects / f"{folder.name}-{digest(key)[:16]}.o"
        if not made.exists():
            unit = made.with_suffix(".cpp")
            unit.write_text("".join(f'#include "{source}"\n' for source in sources))
            self.run(*self.flags, "-c", unit, "-o", unit.with_suffix(".part"))
            unit.with_suffix(".part").rename(made)
        return made

    def build(self, layer: Path) -> None:
        self.objects.mkdir(parents=True, exist_ok=True)
        folders = sorted({source.parent for source in HERE.glob("csrc/*/*.cpp")})
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(self.compile, folders))
        searched = [f"-L{folder}" for folder in (layer.parent, *self.library_folders)]
        # PyTorch's libraries are loaded by the time that the layer is.
        linked = ["-lwavefill", "-lc10", "-ltorch_cpu", "-Wl,-rpath,$ORIGIN"]
        self.run("-shared", "-s", *objects, *searched, *linked, "-o", layer)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Build(build_ext):
    def run(self) -> None:
        package = (HERE if self.inplace else Path(self.build_lib)) / "wavefill"
        package.mkdir(parents=True, exist_ok=True)
        library, packaged = rust_library(), package / "libwavefill.so"
        check_interface(library)
        if library.resolve() != packaged.resolve():
            # Overwriting the file would corrupt any process that has it loaded.
            packaged.unlink(missing_ok=True)
            shutil.copy(library, packaged)
        Compiler(Path(self.build_temp)).build(package / "libwavefill_torch.so")
        facts = {"torch": TORCH_VERSION, "interface": digest(INTERFACE)}
        (package / "built_with.json").write_text(json.dumps(facts))

    def get_output_mapping(self) -> dict[str, str]:
        return {}


setup(
    version=f"{VERSION}+torch{TORCH_VERSION}",
    # Declaring an extension makes the wheel specific to this platform.
    ext_modules=[Extension("wavefill.libwavefill_torch", sources=[])],
    cmdclass={"build_ext": Build},
)
