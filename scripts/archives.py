"""Reads the archives that `wavefill qualify` leaves, and makes Markdown tables of them."""

import json
import math
import re
import tarfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

FORMAT_VERSION = 1
MAX_SUMMARY_BYTES = 16 << 20
MAX_UNPACKED_BYTES = 256 << 20
# An archive in this folder of results/ is from a simulator, whose device has a real card's name.
SIMULATED = "simulated"
# The stage and suite of each column of speed-ups.
COLUMNS = {
    "`googlenet`, f32": ("f32", "googlenet"),
    "`ragged`, f32": ("f32", "ragged"),
    "`vgg16`, f32": ("f32", "vgg16"),
    "`experts`, bf16": ("bf16", "experts"),
    "`googlenet-net`, f16": ("networks-f16", "googlenet-net"),
    "`grnn`, f32": ("rnns-f32", "grnn"),
}
F32_COLUMNS = list(COLUMNS)[:3]


class BadArchive(Exception):
    pass


class Card(NamedTuple):
    """Every field but the flags is Markdown."""

    name: str
    arch: str
    # From the repository's root.
    link: str
    is_gpu: bool
    is_simulated: bool
    is_on_hip: bool
    runtime: str
    checks: str
    # By column. A suite that was not timed whole beside a baseline has none.
    speed_ups: dict[str, str]
    caveats: str


def escaped(text: object) -> str:
    """Turns a stranger's text into Markdown that shows it, and has no link, tag or line break."""
    plain = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    # Underscores within a word, as in a kernel's name, mean nothing to Markdown.
    special = r"[^\w ,.()/+-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", plain[:80], flags=re.I)


def abbreviated(names: list[object]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(escaped, names[:5])) + more


def read_summary(path: Path) -> Any:
    """Nothing is unpacked to disk."""
    with tarfile.open(path, "r|gz") as archive:
        for member in archive:
            if member.offset_data + member.size > MAX_UNPACKED_BYTES:
                raise ValueError("it is too large")
            if member.isfile() and Path(member.name).name == "summary.json":
                file = archive.extractfile(member)
                if file is None or member.size > MAX_SUMMARY_BYTES:
                    raise ValueError("its summary is too large")
                return json.load(file)
    raise ValueError("it has no summary.json")


def speed_up(suite: Any) -> str | None:
    """Part of a suite would not be comparable with the other cards."""
    if not suite["speed_up"] or suite["speed_up"]["groups"] != suite["planned_groups"]:
        return None
    mean, worst = suite["speed_up"]["mean"], suite["worst"]["speed_up"]
    if not all(0 < ratio < math.inf for ratio in (mean, worst)):
        raise ValueError("a speed-up is not a positive number")
    losses, groups = suite["losses"], suite["planned_groups"]
    lost = f" ({losses:d} of {groups:d} lost, worst {worst:.2f}x)"
    return f"{mean:.2f}x{lost if losses and groups > 1 else ''}"


def checks(summary: Any) -> str:
    kernels = summary["kernels"]
    parts = [f"{kernels['passed']:d} of {kernels['count']:d} kernels passed"]
    if failed := [check["kernel"] for check in kernels["failed"]]:
        parts.append(f"**failed:** {abbreviated(failed)}")
    if faulty := sorted({row["implementation"] for row in summary["faulty_rows"]}):
        parts.append(f"**wrong or failed rows:** {abbreviated(faulty)}")
    commands = summary["commands"]
    if stages := sorted(
        {ran["stage"] for ran in commands if ran["status"] == "failed"}
    ):
        parts.append(f"**faults in** {abbreviated(stages)}")
    return "; ".join(parts)


def card(summary: Any, link: Path) -> Card:
    if summary["format_version"] != FORMAT_VERSION:
        raise ValueError(f"it has format {summary['format_version']!r}")
    environment = summary["environment"]
    device, libraries = environment["device"], environment["libraries"]
    is_emulated = device["id"].startswith("host")
    is_simulated = SIMULATED in link.parts[:-1]
    is_timed = not (is_simulated or summary["groups"])
    suites = {(suite["stage"], suite["suite"]): suite for suite in summary["suites"]}
    shown = {
        column: (text, suites[key]["solutions"])
        for column, key in COLUMNS.items()
        if is_timed and key in suites and (text := speed_up(suites[key]))
    }
    caveats = []
    if missing := summary["missing_baselines"]:
        caveats.append(f"without {abbreviated(missing)}")
    if limits := [limit for _, limit in shown.values() if limit]:
        caveats.append(f"searches limited to {min(limits):d} kernels a shape")
    slow = sorted({row["baseline"] for row in summary["slower_than_recorded"]})
    if slow:
        caveats.append(f"slower than recorded: {abbreviated(slow)}")
    return Card(
        name=escaped(device["name"]),
        arch=escaped(device["arch"].partition(":")[0]),
        link=quote(link.as_posix()),
        is_gpu=bool(device["is_gpu"]) and not is_emulated,
        is_simulated=is_simulated,
        is_on_hip=device["id"].startswith("hip:"),
        runtime=escaped(libraries.get("HIP runtime", "")),
        checks=checks(summary),
        speed_ups={column: text for column, (text, _) in shown.items()},
        caveats="; ".join(caveats) if shown else "",
    )


def read_all(results: Path) -> list[Card]:
    cards = []
    for path in sorted(results.rglob("*.tar.gz")):
        try:
            cards.append(card(read_summary(path), path.relative_to(results.parent)))
        except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
            raise BadArchive(f"{path} cannot be used: {error}") from error
        except (AttributeError, KeyError, TypeError, RecursionError) as error:
            raise BadArchive(f"{path} has a damaged summary: {error!r}") from error
    return sorted(cards, key=lambda card: (card.is_simulated, card.arch, card.name))


def markdown(header: list[str], rows: list[list[str]]) -> list[str]:
    lines = [header, ["---"] * len(header), *rows]
    return [f"| {' | '.join(cells)} |" for cells in lines]


def speed_cells(card: Card, columns: list[str]) -> list[str]:
    return [*(card.speed_ups.get(column, "") for column in columns), card.caveats]


def speed_table(cards: list[Card]) -> list[str]:
    """The README's table, of every physical GPU."""
    rows = [
        [f"[{card.name}]({card.link})", card.checks, *speed_cells(card, list(COLUMNS))]
        for card in cards
        if card.is_gpu and not card.is_simulated
    ]
    if not rows:
        return [
            "**No physical GPU has run these kernels yet, so no GPU speed is claimed.**"
        ]
    return [
        "On GPUs, these are the measured speed-ups over each group's fastest baseline, as geometric means. A blank suite was not timed whole.",
        "",
        *markdown(["Card", "Checks", *COLUMNS, "Baselines"], rows),
    ]


def amd_table(cards: list[Card]) -> list[str]:
    """The AMD page's table, of physical and simulated GPUs."""
    cards = [card for card in cards if card.is_on_hip]
    has_card = any(not card.is_simulated for card in cards)
    rows = [
        [
            card.arch,
            f"[{'Simulated' if card.is_simulated else card.name}](../../{card.link})",
            card.runtime,
            card.checks,
            *(speed_cells(card, F32_COLUMNS) if has_card else []),
        ]
        for card in cards
    ]
    header = ["Target", "Device", "HIP", "Checks"]
    if has_card:
        return [
            "Speed-ups are measured, over each group's fastest baseline, as geometric means. A simulator gives none.",
            "",
            *markdown([*header, *F32_COLUMNS, "Baselines"], rows),
        ]
    notice = "**No AMD GPU has run wavefill, so no AMD speed is claimed.** [A run from your card](#sending-in-a-run) would be the first."
    return [notice, "", *markdown(header, rows)] if rows else [notice]
