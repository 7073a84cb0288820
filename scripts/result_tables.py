#!/usr/bin/env python3
"""Makes the manual's tables of results, and the README's figure, from what is under results/.

The tables of GPUs come from the archives of `wavefill qualify`, and those of the CPU from results/cpu-only and
results/cpu-engines.
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import archives

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "results" / "cpu-only"
ENGINES_RUN = ROOT / "results" / "cpu-engines"
ENGINES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
OURS = "wavefill"
DRAWN = [("googlenet", "f32"), ("ragged", "f32"), ("vgg16", "f32")]
WIN, LOSS = "#0072b2", "#d55e00"
# The figure's dimensions, in pixels.
PANEL, LABELS, LINE, TOP = 300, 112, 17, 62

Row = dict[str, str]
Suites = dict[tuple[str, str], list["Group"]]


class Group(NamedTuple):
    name: str
    speed_up: float
    baseline: str
    # The share of peak throughput that wavefill reaches, and then the baseline's.
    peak_shares: tuple[float, float]


def timed_rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["status"] == "ok"]


def suites_of(rows: Iterable[Row]) -> Suites:
    by_group = defaultdict(list)
    for row in rows:
        by_group[row["suite"], row["dtype"], row["group"]].append(row)
    suites: Suites = defaultdict(list)
    for (suite, dtype, name), group_rows in by_group.items():
        (ours,) = (row for row in group_rows if row["impl"] == OURS)
        others = (row for row in group_rows if row is not ours)
        best = min(others, key=lambda row: float(row["time_us"]))
        ratio = float(best["time_us"]) / float(ours["time_us"])
        shares = float(ours["peak_share"]), float(best["peak_share"])
        suites[suite, dtype].append(Group(name, ratio, best["impl"], shares))
    return suites


def table(suites: Suites, is_short: bool) -> list[str]:
    lines = [
        "| Suite | Speed-up | Groups lost | Worst group | Share of peak: ours | Best baseline's |",
        "|---|--:|--:|---|--:|--:|",
    ]
    for (suite, dtype), groups in suites.items():
        if is_short and (suite, dtype) not in [*DRAWN, ("experts", "bf16")]:
            continue
        worst = min(groups, key=lambda group: group.speed_up)
        shares = zip(*(group.peak_shares for group in groups))
        cells = [
            f"`{suite}`, {dtype}",
            f"{geometric_mean(group.speed_up for group in groups):.2f}x",
            f"{sum(group.speed_up < 1 for group in groups)} of {len(groups)}",
            f"{worst.speed_up:.2f}x, to `{worst.baseline}`"
            if worst.speed_up < 1
            else f"{worst.speed_up:.2f}x",
            *(f"{geometric_mean(side):.0%}" for side in shares),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def engines_table(rows: list[Row], is_short: bool) -> list[str]:
    """A line for each network, and for each suite of RNNs a summary and, unless `is_short`, its losses."""
    times = {(row["suite"], row["group"], row["impl"]): row["time_us"] for row in rows}

    def line(title: str, suite: str, groups: list[Group]) -> str:
        means = (
            geometric_mean(float(times[suite, group.name, name]) for group in groups)
            for name in (OURS, *ENGINES)
        )
        speed_up = geometric_mean(group.speed_up for group in groups)
        cells = [title, *(f"{us / 1000:.2f}" for us in means), f"{speed_up:.2f}x"]
        return f"| {' | '.join(cells)} |"

    lines = [
        f"| Time in ms | wavefill | {' | '.join(ENGINES.values())} | Over the faster |",
        "|---|--:|--:|--:|--:|",
    ]
    for (suite, _), groups in suites_of(rows).items():
        if len(groups) == 1:
            lines.append(line(f"`{suite}`", suite, groups))
            continue
        lost = [group for group in groups if group.speed_up < 1]
        title = f"`{suite}`, geometric mean; {len(lost)} of {len(groups)} lost"
        lines.append(line(title, suite, groups))
        if not is_short:
            lines += [line(f"`{group.name}`", suite, [group]) for group in lost]
    return lines


def interference(together: list[Row], alone: list[Row]) -> list[str]:
    times = {(row["impl"], row["group"]): float(row["time_us"]) for row in alone}
    ratios = defaultdict(list)
    for row in together:
        ratios[row["impl"]].append(
            float(row["time_us"]) / times[row["impl"], row["group"]]
        )
    return [
        "| `impl` | Time among all the others, over its time alone | Range over groups |",
        "|---|--:|--:|",
        *(
            f"| `{name}` | {geometric_mean(by_group):.2f} | {min(by_group):.2f} to {max(by_group):.2f} |"
            for name, by_group in ratios.items()
        ),
    ]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(left: int, title: str, groups: list[Group], x_max: float) -> list[str]:
    """Bars start at 1, so that a loss points the other way."""
    x_min = min(0.9, *(group.speed_up for group in groups))
    scale = (PANEL - LABELS - 44) / (x_max - x_min)
    one = left + LABELS + (1 - x_min) * scale
    mean = geometric_mean(group.speed_up for group in groups)
    parts = [text(left + 8, TOP - 12, f"{title}: {mean:.2f}×", 'font-weight="bold"')]
    for index, (name, ratio, *_) in enumerate(groups):
        y, end = TOP + index * LINE, one + (ratio - 1) * scale
        parts += [
            text(left + LABELS - 6, y + 11, name, 'text-anchor="end"'),
            f'<rect x="{min(one, end):.1f}" y="{y + 1}" width="{abs(end - one):.1f}" '
            f'height="{LINE - 4}" fill="{WIN if ratio >= 1 else LOSS}"/>',
            text(max(one, end) + 4, y + 11, f"{ratio:.2f}"),
        ]
    line = f"M{one:.1f} {TOP - 3}v{len(groups) * LINE + 3}"
    return [*parts, f'<path d="{line}" stroke="black"/>']


def figure(suites: Suites, device: str) -> str:
    drawn = [suites[key] for key in DRAWN]
    x_max = max(1.1, *(group.speed_up for groups in drawn for group in groups))
    width, height = PANEL * len(drawn), TOP + LINE * max(map(len, drawn)) + 10
    title = (
        "The fastest CPU baseline's time over wavefill's, in f32. "
        f"Measured on a CPU ({device})."
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(8, 20, title, 'font-size="14"'),
    ]
    for index, ((suite, _), groups) in enumerate(zip(DRAWN, drawn)):
        parts += panel(index * PANEL, suite, groups, x_max)
    return "\n".join([*parts, "</svg>\n"])


def with_tables(page: Path, tables: dict[str, list[str]]) -> str:
    """The page, with each table between the comments that name it."""
    contents = page.read_text()
    for name, lines in tables.items():
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        before, _, rest = contents.partition(start)
        after = rest[rest.index(end) :]
        contents = before + start + "\n".join(lines) + "\n" + after
    return contents


def files() -> dict[Path, str]:
    """Returns the contents that each generated file should have."""
    rows = [
        row
        for folder in (RUNS, RUNS / "f32", RUNS / "bf16")
        for row in timed_rows(folder / "results.csv")
    ]
    suites, cards = suites_of(rows), archives.read_all(ROOT / "results")
    together, alone = (
        timed_rows(RUNS / "together" / name) for name in ("results.csv", "alone.csv")
    )
    engines = timed_rows(ENGINES_RUN / "results.csv")
    pages = {
        "README.md": {
            "GPU speed": archives.speed_table(cards),
            "speed": table(suites, is_short=True),
            "networks": engines_table(engines, is_short=True),
        },
        "docs/reference/amd.md": {"architectures": archives.amd_table(cards)},
        "docs/reference/cpu.md": {
            "speed": table(suites, is_short=False),
            "networks": engines_table(engines, is_short=False),
            "alone": interference(together, alone),
        },
    }
    return {
        RUNS / "speedup.svg": figure(suites, rows[-1]["device"]),
        **{
            ROOT / page: with_tables(ROOT / page, tables)
            for page, tables in pages.items()
        },
    }


if __name__ == "__main__":
    try:
        for path, contents in files().items():
            path.write_text(contents)
    except archives.BadArchive as error:
        sys.exit(f"error: {error}")
