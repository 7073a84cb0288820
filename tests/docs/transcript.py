"""Runs the manual's console blocks. As a script, it rewrites their output: transcript.py [PAGE...]

A page's blocks run in order, in a temporary directory, with the command that WAVEFILL names.
A block whose opening fence has a second word, as in "csv shapes.csv", is saved as that file.
In the output shown, a line of "..." stands for any lines, and " ..." for the rest of a line.
"""

import os
import re
import subprocess
import sys
from difflib import SequenceMatcher
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# A figure with its unit of time, and the mark of a noisy one.
NUMBER = re.compile(r"(?<![\w.])\d[\d,]*(\.\d+)?( [mu]?s\b|%\??)?")


class Step(NamedTuple):
    command: str
    shown: list[str]
    printed: list[str]


def normalised(line: str) -> str:
    return " ".join(NUMBER.sub("N", line).split())


def matches(shown: list[str], printed: list[str]) -> bool:
    def pattern(line: str) -> str:
        if line == "...":
            return r"(?:.*\n)*"
        rest = r".*\n" if line.endswith(" ...") else r"\n"
        return re.escape(normalised(line.removesuffix(" ..."))) + rest

    text = "".join(f"{normalised(line)}\n" for line in printed)
    return re.fullmatch("".join(map(pattern, shown)), text) is not None


def refreshed(shown: list[str], printed: list[str]) -> list[str]:
    """Replaces each line that is shown by the most similar later line that was printed."""
    if not any(line.endswith("...") for line in shown):
        return printed
    lines: list[str] = []
    rest = printed
    for old in shown:
        candidates = rest
        if old.endswith(" ..."):
            count = old.count(". ") or 1
            sentences = (re.split(r"(?<=\.) ", line) for line in rest)
            candidates = [" ".join([*line[:count], "..."]) for line in sentences]
        if old == "..." or not candidates:
            continue
        similarities = [
            SequenceMatcher(None, normalised(old), normalised(line)).ratio()
            for line in candidates
        ]
        best = similarities.index(max(similarities))
        lines += ["...", candidates[best]] if best else [candidates[best]]
        rest = rest[best + 1 :]
    return [*lines, "..."] if rest or shown[-1] == "..." else lines


def prepare(directory: Path) -> dict[str, str]:
    """Makes a directory look like a built checkout on a machine with no GPU, and returns its environment."""
    command = Path(os.environ["WAVEFILL"]).resolve()
    built = directory / "target" / "release"
    built.mkdir(parents=True)
    (built / "wavefill").symlink_to(command)
    # `cargo test` leaves the shared library in deps/ only.
    for folder in (command.parent / "deps", command.parent):
        if (folder / "libwavefill.so").exists():
            (built / "libwavefill.so").symlink_to(folder / "libwavefill.so")
            break
    for name in ("examples", "include"):
        (directory / name).symlink_to(ROOT / name)
    return os.environ | {
        "PATH": f"{built}:{os.environ['PATH']}",
        "LC_ALL": "C",
        "XDG_CACHE_HOME": str(directory / "cache"),
        "WAVEFILL_TUNING": "",
        "WAVEFILL_NUM_THREADS": "2",
        "CUDA_VISIBLE_DEVICES": "-1",
        "HIP_VISIBLE_DEVICES": "-1",
        "OCL_ICD_VENDORS": str(built),
    }


def run(command: str, directory: Path, environment: dict[str, str]) -> list[str]:
    process = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", command],
        cwd=directory,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    if process.returncode:
        raise AssertionError(
            f"`{command}` exited with {process.returncode}:\n{process.stdout}{process.stderr}"
        )
    return [line.rstrip() for line in process.stdout.rstrip().splitlines()]


def run_page(page: Path) -> dict[int, list[Step]]:
    """Returns the steps of each console block, by the block's offset in the page."""
    blocks: dict[int, list[Step]] = {}
    with TemporaryDirectory() as name:
        directory = Path(name)
        environment = prepare(directory)
        for block in FENCE.finditer(page.read_text()):
            language, file_name, body = block.groups()
            if file_name:
                (directory / file_name).write_text(body)
            elif language == "console":
                steps = blocks[block.start()] = []
                for text in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                    command, *shown = text.splitlines()
                    printed = run(command, directory, environment)
                    steps.append(Step(command, shown, printed))
    return blocks


def rewrite(page: Path) -> None:
    blocks = run_page(page)

    def replacement(block: re.Match[str]) -> str:
        if block.start() not in blocks:
            return block[0]
        lines = ["```console"]
        for command, shown, printed in blocks[block.start()]:
            lines += [f"$ {command}", *refreshed(shown, printed)]
        return "\n".join([*lines, "```"])

    page.write_text(FENCE.sub(replacement, page.read_text()))


if __name__ == "__main__":
    for page in [Path(name) for name in sys.argv[1:]] or PAGES:
        rewrite(page)
