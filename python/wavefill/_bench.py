"""`wavefill.bench`: runs `wavefill run`, and reads its rows and figures."""

import codecs
import contextlib
import csv
import fcntl
import hashlib
import importlib
import itertools
import os
import re
import select
import shutil
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


from ._arguments import flags, numbered, split_implementations, split_workload

_TERMINAL_WIDTH = 79
_ESCAPED = ("suite", "group", "note")
_TEXT = (*_ESCAPED, "impl", "device", "dropped", "library")


@dataclass(frozen=True)
class Figure:
    """A figure's files. A notebook shows the PNG, since the SVG needs its fonts."""

    png: Path
    svg: Path

    def _repr_png_(self) -> bytes:
        return self.png.read_bytes()


class Results(list[dict[str, Any]]):
    """The rows of `results.csv` in `directory`, which `pandas.DataFrame` takes, and its `figures` by name."""

    def __init__(self, directory: Path) -> None:
        with open(directory / "results.csv", encoding="utf-8", newline="") as file:
            # A resumed run keeps the user's comments above the header, and their columns after `noisy`.
            lines = itertools.dropwhile(
                lambda x: not x.startswith("suite,group,"), file
            )
            columns, *rows = csv.reader(lines)
        text_columns = {*_TEXT, *columns[columns.index("noisy") + 1 :]}
        super().__init__(
            {
                x: _value(x, cell, x in text_columns)
                for x, cell in zip(columns, row, strict=True)
            }
            for row in rows
        )
        self.directory = directory
        report = directory / "report.tex"
        text = report.read_text(encoding="utf-8") if report.exists() else ""
        places = sorted((text.find(png.name), png) for png in directory.glob("*.png"))
        self.figures = {
            png.stem: Figure(png, png.with_suffix(".svg"))
            for place, png in places
            if place >= 0
        }

    def __repr__(self) -> str:
        return f"<{len(self)} rows and {len(self.figures)} figures in {self.directory}>"

    def _ipython_display_(self) -> None:
        display = importlib.import_module("IPython.display").display
        display(*self.figures.values())
        display({"text/plain": repr(self)}, raw=True)


def _value(column: str, cell: str, is_text: bool) -> Any:
    if not cell:
        return None
    if is_text:
        return cell.removeprefix("'") if column in _ESCAPED else cell
    try:
        return int(cell) if cell.isdecimal() else float(cell)
    except ValueError:
        return {"yes": True, "no": False}.get(cell, cell)


class Interrupted(KeyboardInterrupt):
    """Has the `results` that were measured before the interrupt."""

    def __init__(self, results: Results) -> None:
        super().__init__(
            f"wavefill: {len(results)} rows are kept. To complete the run, "
            f"repeat the call with resume=True, out={str(results.directory)!r}."
        )
        self.results = results


def bench(
    workload: Any,
    implementations: Any = (),
    *,
    command: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Results:
    """Verifies and times implementations with `wavefill run`, and returns its rows and figures.

    `workload` is a suite's name, a file, a DataFrame, a list of those or of rows, or a dict of groups.
    A row is `(m, n, k)`, or a dict of a suite's columns.

    `implementations` is a list, or a dict by name, of `prepare` functions, plug-in files and built-in
    implementations' names. Unless it names a built-in one, all the default ones run too.

    `options` are the command's flags, as in `device="cpu"`, `group=["a", "b"]` or `no_tuning=True`.
    `command` is the program, by default `WAVEFILL` or the `wavefill` on `PATH`.
    """
    program = _find(command)
    suites, table = split_workload(workload)
    built_in, plugins, sources = split_implementations(implementations)
    if sources and options.get("python"):
        raise ValueError(
            "wavefill: functions run in this Python, so leave out `python`"
        )
    if sources or plugins or options.get("plugin"):
        options["python"] = options.get("python") or sys.executable
    directory = _directory(out, options.get("resume", False))
    arguments = [program, "run", *flags({"out": directory, "impl": built_in})]
    arguments += flags(options)
    with _inputs(directory, out is None or not directory.exists()) as save:
        plugins |= {name: save("prepare.py", text) for name, text in sources.items()}
        suites += [save("shapes.csv", table)] if table else []
        arguments += [*flags({"plugin": plugins}), "--", *suites]
        earlier = _table_size(directory)
        try:
            status, printed = _run(arguments)
        except KeyboardInterrupt:
            # Until the command adds to them, the rows may be those of a run that it would refuse to resume.
            if _table_size(directory) == earlier:
                raise
            # The command draws its figures only at the end.
            subprocess.run(
                [program, "report", directory], capture_output=True, check=False
            )
            raise Interrupted(Results(directory)) from None
    # Status 1 means that a row is wrong or failed.
    if status in (0, 1) and _table_size(directory):
        return Results(directory)
    message = re.split(r"(?m)^error: ", printed)[-1].partition("\nUsage:")[0].strip()
    if table:
        # The file of the rows is gone by now. Its first line was the header.
        place = re.escape(suites[-1]) + r"(?::(\d+)(?::\d+)?)?"
        message = re.sub(
            place,
            lambda x: f"row {int(x[1]) - 1} of the shapes"
            if x[1] and x[1] != "1"
            else "the shapes",
            message,
        )
    if status == 2:
        raise ValueError(f"wavefill: {message}")
    raise RuntimeError(
        f"wavefill: the run in {directory} ended with status {status}: {message[-2000:]}"
    )


def _find(command: str | os.PathLike[str] | None) -> str:
    name = os.path.expanduser(command or os.environ.get("WAVEFILL") or "wavefill")
    advice = "Install it with `cargo install --locked --path .` in a checkout, or name it with `command=`."
    if not (program := shutil.which(name)):
        raise FileNotFoundError(
            f"wavefill: the command `{name}` was not found. {advice}"
        )
    usage = subprocess.run([program, "run", "--help"], capture_output=True, check=False)
    if b"--python" not in usage.stdout:
        why = usage.stderr.decode(errors="replace").strip() or "it is too old"
        raise RuntimeError(
            f"wavefill: {program} cannot run Python plug-ins: {why}. {advice}"
        )
    return program


def _directory(out: str | os.PathLike[str] | None, resume: bool) -> Path:
    """Chooses as the command does, because the inputs must be there before it starts."""
    if out is not None:
        return Path(out).expanduser().absolute()
    runs = Path("runs").absolute()
    if resume:
        if not (earlier := list(runs.glob("*/run.json"))):
            raise ValueError(
                "wavefill: runs/ holds no run to resume; name its directory with `out`"
            )
        return max(earlier, key=os.path.getmtime).parent
    for name in numbered(time.strftime("%Y-%m-%d-%H%M%S", time.gmtime())):
        with contextlib.suppress(FileExistsError):
            (runs / name).mkdir(parents=True)
            break
    return runs / name


def _table_size(directory: Path) -> int:
    table = directory / "results.csv"
    return table.stat().st_size if table.exists() else 0


@contextlib.contextmanager
def _inputs(directory: Path, is_ours: bool) -> Iterator[Callable[[str, str], str]]:
    """Yields a function that saves a file for the command. It removes those that no run came to name."""
    saved = []

    def save(name: str, text: str) -> str:
        path = (
            directory / "inputs" / hashlib.sha256(text.encode()).hexdigest()[:16] / name
        )
        if not path.parent.exists():
            saved.append(path.parent)
            path.parent.mkdir(parents=True)
        path.write_text(text, encoding="utf-8")
        return str(path)

    try:
        yield save
    finally:
        record = directory / "run.json"
        named = record.read_text(encoding="utf-8") if record.exists() else ""
        for folder in saved:
            if folder.name not in named:
                shutil.rmtree(folder)
        for folder in [directory / "inputs"] + [directory] * is_ours:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _run(arguments: list[str]) -> tuple[int, str]:
    """Relays the command's output as it comes, from a terminal, since only there does it show its progress."""
    is_watched = sys.stdout.isatty() or "ipykernel" in sys.modules
    ours, theirs = os.openpty()
    fcntl.ioctl(
        theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, _TERMINAL_WIDTH, 0, 0)
    )
    decoder, printed = codecs.getincrementaldecoder("utf-8")(errors="replace"), []
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        variables = os.environ | {
            "TERM": "xterm" if is_watched else "dumb",
            "NO_COLOR": "1",
        }
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            env=variables,
        )
        stack.callback(process.wait)
        stack.callback(process.terminate)
        while True:
            status = process.poll()
            if select.select([ours], [], [], 0.1)[0]:
                text = decoder.decode(os.read(ours, 1 << 16)).replace("\r\n", "\n")
                # A notebook knows a carriage return, but not the code that erases a line.
                print(
                    text.replace("\x1b[2K", " " * _TERMINAL_WIDTH + "\r"),
                    end="",
                    flush=True,
                )
                printed.append(text)
            elif status is not None:
                return status, re.sub(r".*\x1b\[2K", "", "".join(printed))
