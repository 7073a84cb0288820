import csv
import unittest
from pathlib import Path

from draw_ragged import rows


class DrawRagged(unittest.TestCase):
    def test_it_has_the_built_in_groups_and_stays_within_their_sizes(self):
        with (Path(__file__).parents[2] / "suites/ragged.csv").open() as file:
            groups = [row["group"] for row in csv.DictReader(file)]
        self.assertEqual([row[0] for row in rows(1)], groups)
        for group, m, n, k in rows(1):
            max_mn, max_k = map(int, group.partition(".mn")[2].split(".k"))
            self.assertTrue(16 <= min(m, n, k) and max(m, n) <= max_mn and k <= max_k)

    def test_the_seed_decides_the_sizes(self):
        self.assertEqual(list(rows(1)), list(rows(1)))
        self.assertNotEqual(list(rows(1)), list(rows(2)))
