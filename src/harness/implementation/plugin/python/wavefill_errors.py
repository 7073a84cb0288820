"""Exceptions, as the text of a row's note."""

import re
import traceback

MAX_CHARACTERS = 4000


class Refused(Exception):
    """A mistake that the message explains, with no traceback."""


class Declined(Exception):
    """The plug-in does not take the group."""


def described(error: BaseException) -> str:
    """The traceback, without wavefill's own frames."""
    if isinstance(error, (Refused, Declined)):
        return printable(str(error))
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame for frame in trace.stack if not frame.filename.startswith("<wavefill_")
    ]
    # A note is one line, where carets would point at nothing.
    text = re.sub(r"(?m)^ *[~^]+\n", "", "".join(trace.format())).strip()
    if len(text) > MAX_CHARACTERS:
        text = f"{text[: MAX_CHARACTERS // 2]}\n...\n{text[-MAX_CHARACTERS // 2 :]}"
    return printable(text)


def printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
