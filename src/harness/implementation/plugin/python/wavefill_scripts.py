"""Loads a plug-in's file as Python would run a script: with its folder first on the path."""

import hashlib
import linecache
import pkgutil
import platform
import sys
from pathlib import Path
from types import ModuleType

from wavefill_errors import Refused, printable


class Folder:
    """Two plug-ins' folders may each have a `kernel.py`, and each plug-in must get its own."""

    all: dict[Path, "Folder"] = {}
    current: "Folder | None" = None

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names = {module.name for module in pkgutil.iter_modules([str(path)])}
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
            if str(previous.path) in sys.path:
                sys.path.remove(str(previous.path))
            for name in previous.imported(previous.shared_names):
                previous.set_aside[name] = sys.modules.pop(name)
        sys.path.insert(0, str(self.path))
        sys.modules.update(self.set_aside)
        self.set_aside.clear()
        Folder.current = self

    def imported(self, names: set[str]) -> list[str]:
        """The modules of these names that were imported from here, with their submodules."""
        ours = {
            name
            for name in names
            if name in sys.modules and self.has(sys.modules[name])
        }
        return (
            [name for name in sys.modules if name.partition(".")[0] in ours]
            if ours
            else []
        )

    def has(self, module: ModuleType) -> bool:
        return Path(getattr(module, "__file__", None) or "/").is_relative_to(self.path)


class Script:
    def __init__(self, path: Path, index: int) -> None:
        self.folder = Folder.all.get(path.parent) or Folder(path.parent)
        self.folder.enter()
        self.module = ModuleType(f"wavefill_plugin_{index}")
        self.module.__file__ = str(path)
        sys.modules[self.module.__name__] = self.module
        # Bytecode is not cached, since that misses an edit within the same second.
        exec(
            compile(path.read_bytes(), path, "exec", dont_inherit=True),
            vars(self.module),
        )
        linecache.getlines(str(path))
        if not callable(getattr(self.module, "prepare", None)):
            raise Refused("it does not define a function `prepare(products)`")

    def description(self) -> str:
        """With all that a resumed run must find unchanged, besides the file itself."""
        beside = [
            sys.modules[name]
            for name in sorted(self.folder.imported(self.folder.names))
        ]
        packages = {"torch"}
        for module in [self.module, *beside]:
            for value in vars(module).values():
                is_module = isinstance(value, ModuleType)
                origin = (
                    value.__name__ if is_module else getattr(value, "__module__", None)
                )
                packages.add(str(origin).partition(".")[0])
        parts = [f"Python {platform.python_version()}"]
        for name in sorted(packages - sys.stdlib_module_names):
            if version := getattr(sys.modules.get(name), "__version__", None):
                parts.append(f"{name} {version}")
        if files := [Path(module.__file__) for module in beside if module.__file__]:
            digest = hashlib.sha256(b"".join(file.read_bytes() for file in files))
            parts.append(f"modules beside it {digest.hexdigest()[:16]}")
        own = " ".join(str(getattr(self.module, "description", "")).split())
        return printable(f"{own} ({', '.join(parts)})" if own else ", ".join(parts))
