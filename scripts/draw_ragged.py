#!/usr/bin/env python3
"""Prints a suite like `ragged`, with sizes that are drawn from another seed."""

import argparse
import csv
import random
import sys
from collections.abc import Iterator
from itertools import product

MIN_SIZE = 16


def rows(seed: int) -> Iterator[tuple[str, int, int, int]]:
    draw = random.Random(seed).randint
    for count, max_mn, max_k in product((8, 32, 256), (128, 512), (128, 512)):
        group = f"b{count}.mn{max_mn}.k{max_k}"
        for _ in range(count):
            yield (
                group,
                draw(MIN_SIZE, max_mn),
                draw(MIN_SIZE, max_mn),
                draw(MIN_SIZE, max_k),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    drawn = rows(parser.parse_args().seed)
    csv.writer(sys.stdout).writerows([("group", "m", "n", "k"), *drawn])


if __name__ == "__main__":
    main()
