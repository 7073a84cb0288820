"""Turns Python's values into the flags, suites and plug-ins of `wavefill run`."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import torch


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            yield flag
        elif isinstance(value, Mapping):
            yield from (f"{flag}={name}={item}" for name, item in value.items())
        elif value is not None and value is not False:
            yield from (f"{flag}={_text(item)}" for item in _items(value))


def _items(value: Any) -> list[Any]:
    """A list of one, unless `value` is already several things."""
    value = value.tolist() if hasattr(value, "tolist") else value
    is_several = isinstance(value, Iterable) and not isinstance(
        value, (str, bytes, Mapping)
    )
    return list(value) if is_several else [value]


def _text(value: Any) -> str:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    # pandas has several values for an empty cell.
    is_missing = not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")
    return "" if is_missing else str(value)


def split_workload(workload: Any) -> tuple[list[str], str]:
    """The suites that the command can read itself, and a CSV file's text for the rest."""
    items = [] if workload is None else list(_flattened(workload))
    suites = [os.path.expanduser(x) for x in items if not isinstance(x, dict)]
    if not (rows := [item for item in items if isinstance(item, dict)]):
        return suites, ""
    # The sizes come first, since a line that starts with `#` is a comment.
    columns = dict.fromkeys(column for row in rows for column in row)
    text = io.StringIO()
    writer = csv.DictWriter(text, sorted(columns, key=lambda x: x in ("group", "name")))
    writer.writeheader()
    writer.writerows({x: _cell(x, row[x]) for x in row} for row in rows)
    return suites, text.getvalue()


def _cell(column: object, value: Any) -> str:
    if column in ("trans_a", "trans_b") and str(value) in ("True", "False"):
        return "T" if str(value) == "True" else "N"
    # The reader takes an apostrophe off what looks like an escaped formula.
    return re.sub("^(?='+[-=+@])", "'", _text(value))


def _is_row(value: Mapping[Any, Any]) -> bool:
    """A dict of groups may also have one that is named `m`, but that has more than a value."""
    cells = (value[key] for key in ("m", "M", "cell") if key in value)
    return any(
        isinstance(x, (str, Number)) or getattr(x, "ndim", 1) == 0 for x in cells
    )


def _flattened(value: Any) -> Iterator[Any]:
    """Yields paths and names as they are, and each row as a dict."""
    if isinstance(value, (str, os.PathLike)):
        yield value
    elif hasattr(value, "reset_index") and hasattr(value, "columns"):
        yield from value.reset_index(drop=not any(value.index.names)).to_dict("records")
    elif hasattr(value, "_asdict"):
        yield value._asdict()
    elif hasattr(value, "reset_index") and all(isinstance(x, str) for x in value.index):
        # A pandas Series with labels: a row, whose columns may be in any order.
        yield from _flattened(value.to_dict())
    elif isinstance(value, Mapping) and _is_row(value):
        yield dict(value)
    elif isinstance(value, Mapping):
        for group, rows in value.items():
            for row in _flattened(rows):
                if not isinstance(row, dict):
                    raise TypeError(
                        f"wavefill: the group {group!r} has {row!r}, which is not a row"
                    )
                yield row | {"group": group}
    elif not any(isinstance(item, Number) for item in _items(value)) and isinstance(
        value, Iterable
    ):
        for item in _items(value):
            yield from _flattened(item)
    elif len(sizes := _items(value)) == 3:
        yield dict(zip("mnk", sizes, strict=True))
    else:
        raise TypeError(
            f"wavefill: the workload has {value!r}, which is not a suite, (m, n, k) or a dict with those columns"
        )


def split_implementations(
    given: Any,
) -> tuple[list[str], dict[str, Any], dict[str, str]]:
    """Built-in implementations' names, and by name the plug-ins' files and the functions' sources."""
    built_in: list[str] = []
    files: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for entry in [] if given is None else _items(given):
        for name, value in (
            entry.items() if isinstance(entry, Mapping) else [(None, entry)]
        ):
            if isinstance(value, str) and not re.search(r"/|\.(py|so)$", value):
                if name not in (None, value):
                    raise ValueError(
                        f"wavefill: the built-in `{value}` cannot be renamed `{name}`"
                    )
                built_in.append(value)
                continue
            if not (callable(value) or isinstance(value, (str, os.PathLike))):
                raise TypeError(
                    f"wavefill: {value!r} is not a function, a file or an implementation's name"
                )
            if name is None:
                name = _unused_name(value, files | sources)
            elif name in files | sources:
                raise ValueError(f"wavefill: two implementations are named `{name}`")
            if callable(value):
                # Only this needs cloudpickle.
                from ._functions import plugin_source

                sources[name] = plugin_source(name, value)
            else:
                files[name] = value
    return built_in, files, sources


def _unused_name(value: Any, used: Mapping[str, Any]) -> str:
    value = getattr(value, "func", value)
    name = (
        getattr(value, "__name__", type(value).__name__)
        if callable(value)
        else Path(value).stem
    )
    name = re.sub(r"[^\w.+-]", "", name).lstrip("_.+-") or "prepare"
    return next(x for x in numbered(name) if x not in used)


def numbered(name: str) -> Iterator[str]:
    return itertools.chain(
        [name], (f"{name}-{number}" for number in itertools.count(2))
    )
