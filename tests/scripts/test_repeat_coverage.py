import unittest

from repeat_coverage import printed_times, summary


def report(time, margin):
    return printed_times(
        "## s\n| group | impl | device us | ± |\n|---|---|--:|--:|\n"
        f"| g | cpu | {time} | {margin}% |\n| g | other |  |  |\n"
    )


class Coverage(unittest.TestCase):
    def test_each_run_is_held_to_the_margin_that_it_printed(self):
        said = summary([report(100, 30), report(120, 10)])
        self.assertTrue(said.startswith("50.0% of 2 pairs"), said)
