"""Loads a plug-in's file as Python would run a script: with its folder first on the path."""

import hashlib
import linecache
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType

from wavefill_errors import Refused, printable

STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"


def users_modules() -> Iterator[tuple[str, Path]]:
    """The name and file of each imported module that is not installed, and so may change between runs."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or file.startswith(STANDARD_LIBRARY):
            continue
        if (
            "/site-packages/" not in file
            and "/dist-packages/" not in file
            and os.path.isfile(file)
        ):
            yield name, Path(file)


def below_root(name: str, file: Path) -> Path | None:
    """A module's file, relative to its entry of `sys.path`. None if it was not imported by that name."""
    parts = name.split(".")
    for path in (Path(*parts, "__init__.py"), Path(*parts[:-1], file.name)):
        if file.parts[-len(path.parts) :] == path.parts and parts[-1] in (
            file.parent.name,
            file.name.split(".")[0],
        ):
            return path
    return None


class Folder:
    """Two plug-ins' folders may each have a `kernel.py`, and each plug-in must get its own."""

    all: dict[Path, "Folder"] = {}
    current: "Folder | None" = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names = {name.partition(".")[0] for name in os.listdir(path)}
        self.shared_names: set[str] = set()
        self.set_aside: dict[str, ModuleType] = {}
        for other in Folder.all.values():
            other.shared_names |= self.names & other.names
            self.shared_names |= self.names & other.names
        Folder.all[path] = self

    def enter(self) -> None:
        if (previous := Folder.current) is self:
            return
        if previous is not None:
            previous.leave()
        sys.path.insert(0, str(self.path))
        sys.modules.update(self.set_aside)
        self.set_aside.clear()
        Folder.current = self

    def leave(self) -> None:
        # This can come just before a timed call, so it searches all modules only where it must.
        ours = {
            name for name in self.shared_names if self.provided(sys.modules.get(name))
        }
        packages = tuple(
            f"{name}." for name in ours if hasattr(sys.modules[name], "__path__")
        )
        inner = (
            [name for name in sys.modules if name.startswith(packages)]
            if packages
            else []
        )
        self.set_aside = {name: sys.modules.pop(name) for name in [*ours, *inner]}
        if str(self.path) in sys.path:
            sys.path.remove(str(self.path))

    def provided(self, module: ModuleType | None) -> bool:
        places = getattr(module, "__path__", None) or [
            getattr(module, "__file__", None) or "/"
        ]
        return any(os.path.dirname(place) == str(self.path) for place in places)


class Script:
    def __init__(self, path: Path, index: int) -> None:
        self.folder = Folder.all.get(path.parent) or Folder(path.parent)
        self.folder.enter()
        earlier = list(users_modules())
        self.module = ModuleType(f"wavefill_plugin_{index}")
        self.module.__file__ = str(path)
        sys.modules[self.module.__name__] = self.module
        before = set(sys.path)
        # Bytecode is not cached, since that misses an edit within the same second.
        exec(
            compile(path.read_bytes(), path, "exec", dont_inherit=True),
            vars(self.module),
        )
        linecache.getlines(str(path))
        require_unshadowed(
            earlier, [Path(entry) for entry in sys.path if entry not in before]
        )
        if not callable(getattr(self.module, "prepare", None)):
            raise Refused("it does not define a function `prepare(products)`")

    def description(self) -> str:
        """With all that a resumed run must find unchanged, besides the file itself."""
        files = {name: file for name, file in users_modules() if below_root(name, file)}
        packages = {"torch"}
        for module in [self.module, *(sys.modules[name] for name in files)]:
            for value in list(vars(module).values()):
                # Other objects may be proxies, which raise on any attribute.
                if type(value) is ModuleType:
                    packages.add(value.__name__.partition(".")[0])
                elif type(value) in (FunctionType, type):
                    packages.add(str(value.__module__).partition(".")[0])
        parts = [f"Python {platform.python_version()}"]
        for name in sorted(packages - sys.stdlib_module_names):
            if version := getattr(sys.modules.get(name), "__version__", None):
                parts.append(f"{name} {version}")
        if files:
            digest = hashlib.sha256(
                b"".join(files[name].read_bytes() for name in sorted(files))
            )
            parts.append(f"modules {digest.hexdigest()[:16]}")
        own = " ".join(str(getattr(self.module, "description", "")).split())
        return printable(f"{own} ({', '.join(parts)})" if own else ", ".join(parts))


def require_unshadowed(earlier: list[tuple[str, Path]], added: list[Path]) -> None:
    """A plug-in that adds a folder to `sys.path` would get an earlier plug-in's module of the same name."""
    for name, file in earlier:
        path = below_root(name, file)
        for other in (folder / path for folder in added if path):
            if other.exists() and not other.samefile(file):
                raise Refused(
                    f"it would import `{name}` from {other}, but another plug-in has imported {file}. "
                    "Rename one, or put each beside its plug-in"
                )
