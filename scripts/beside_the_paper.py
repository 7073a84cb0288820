#!/usr/bin/env python3
"""Prints a run's speed-ups on the whole of GoogLeNet, beside those of Yang et al."""

import argparse
import csv
from collections import defaultdict
from os.path import getmtime
from pathlib import Path

PAPER = "2.60x on an MI50 and 2.79x on an MI100"
OURS = ("wavefill", "tile-")

# Microseconds by suite and group, then by implementation.
Times = dict[tuple[str, str], dict[str, float]]


def f32_times(path: Path) -> Times:
    times: Times = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, restval=""):
            if row["time_us"] and row["dtype"] == "f32":
                times[row["suite"], row["group"]][row["impl"]] = float(row["time_us"])
    return times


def comparison(times: Times) -> list[str]:
    lines = [f"GoogLeNet in f32. Over MAGMA, Yang et al. report {PAPER}."]
    for (suite, group), group_times in times.items():
        if suite == "googlenet-net" and (ours := group_times.get("wavefill")):
            lines.append(f"  {group}: wavefill took {ours:.1f} us, measured")
            lines += [
                f"    {time / ours:6.2f}x over {name}, which took {time:.1f} us"
                for name, time in group_times.items()
                if not name.startswith(OURS)
            ]
            if "magma" not in group_times:
                lines.append("    MAGMA was not measured")
    return lines if lines[1:] else [*lines, "  This run did not time it on a GPU."]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?", help="default: the last in runs/")
    run = parser.parse_args().run
    try:
        all_runs = Path("runs").glob("*/results.csv")
        path = run / "results.csv" if run else max(all_runs, key=getmtime)
        print(*comparison(f32_times(path)), sep="\n")
    except (KeyError, OSError, ValueError) as error:
        parser.error(f"no results can be read from {run or 'runs/'}: {error}")


if __name__ == "__main__":
    main()
