#!/usr/bin/env python3
"""Compares a run on an H100 or H200 with the baselines' recorded times on those cards.

It prints the speed-up over the best baseline, whether run or recorded, and fails
if a baseline ran more than 10% slower in the harness than in the record.
"""

import argparse
import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

RECORDED = Path(__file__).parent.parent / "results/recorded-peers"
TYPES = ("f32", "bf16", "f16")
SLOWEST_ALLOWED = 1.1
SUBJECTS = ("wavefill", "wavefill with planning", "wavefill-experts")
OURS = ("wavefill", "tile-")

# Microseconds by suite and group, then by implementation.
Times = dict[tuple[str, str], dict[str, float]]


def read_times(path: Path, dtype: str) -> Times:
    """A time with planning is read as a separate implementation."""
    times: Times = defaultdict(dict)
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, restval=""):
            if row["time_us"] and row.get("dtype", dtype) == dtype:
                group_times = times[row["suite"], row["group"]]
                group_times[row["impl"]] = float(row["time_us"])
                if with_planning := row.get("time_with_planning_us"):
                    group_times[f"{row['impl']} with planning"] = float(with_planning)
    return times


def read_record(dtype: str) -> Times:
    return read_times(RECORDED / f"hopper-{dtype}.csv", dtype)


def speed_ups(run: Times, recorded: Times, subject: str) -> dict[str, list[float]]:
    by_suite: dict[str, list[float]] = defaultdict(list)
    for key, times in run.items():
        if subject in times and key in recorded:
            baselines = [
                time for name, time in times.items() if not name.startswith(OURS)
            ]
            best = min([*baselines, *recorded[key].values()])
            # Each batch size of a network is reported separately.
            name = " ".join(key) if key[0].endswith("-net") else key[0]
            by_suite[name].append(best / times[subject])
    return by_suite


def slow_baselines(run: Times, recorded: Times) -> list[str]:
    return [
        f"{' '.join(key)} {name}: {time:.2f} us, recorded {record:.2f}"
        for key, times in run.items()
        for name, time in times.items()
        if (record := recorded.get(key, {}).get(name))
        and time > SLOWEST_ALLOWED * record
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="results.csv, as wavefill wrote it")
    path = parser.parse_args().results
    try:
        runs = {dtype: read_times(path, dtype) for dtype in TYPES}
    except KeyError as column:
        parser.error(f"{path} has no column {column}")
    except (OSError, ValueError) as error:
        parser.error(f"{path}: {error}")
    lines, slow = [], []
    for dtype, run in runs.items():
        recorded = read_record(dtype)
        slow += slow_baselines(run, recorded)
        lines += [
            f"{suite}, {dtype}, {subject}: {geometric_mean(values):.2f}x the best baseline, "
            f"run or recorded, over {len(values)} groups; the minimum is {min(values):.2f}x"
            for subject in SUBJECTS
            for suite, values in speed_ups(run, recorded, subject).items()
        ]
    if not lines:
        parser.error(f"{path} has no time of wavefill's for a recorded group")
    print(*lines, sep="\n")
    for line in slow:
        print(f"slower than its record: {line}")
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
