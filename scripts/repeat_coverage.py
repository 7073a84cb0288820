#!/usr/bin/env python3
"""Says how often a repeated run's time falls within the ± that another run printed."""

import argparse
import itertools
import statistics
from pathlib import Path

# By suite, group and implementation: a time, and its margin as a share of it.
Times = dict[tuple[str, str, str], tuple[float, float]]


def printed_times(report: str) -> Times:
    times: Times = {}
    suite, header = "", [""]
    for line in report.splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if line.startswith("## "):
            suite = line
        elif "±" in cells:
            header = cells
        elif len(cells) == len(header) > 1:
            row = dict(zip(header, cells, strict=True))
            if row["±"].endswith("%"):
                margin = float(row["±"].rstrip("%")) / 100
                times[suite, row["group"], row["impl"]] = (
                    float(row["device us"]),
                    margin,
                )
    return times


def summary(runs: list[Times]) -> str:
    """Summarises every ordered pair of runs."""
    pairs = [
        (abs(second[key][0] / time - 1), margin)
        for first, second in itertools.permutations(runs, 2)
        for key, (time, margin) in first.items()
        if key in second
    ]
    if not pairs:
        raise SystemExit("no row is timed in two of the runs")
    within = statistics.mean(change <= margin for change, margin in pairs)
    change, margin = map(statistics.median, zip(*pairs, strict=True))
    return (
        f"{within:.1%} of {len(pairs)} pairs of rows are within the margin. "
        f"The median margin is {margin:.1%}, and the median change {change:.1%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="runs of the same command")
    reports = [run / "report.md" for run in parser.parse_args().runs]
    print(summary([printed_times(report.read_text()) for report in reports]))
