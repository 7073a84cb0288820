import unittest

from result_tables import figure, files, suites_of, table


def row(suite, group, name, time_us):
    cells = suite, "f32", group, name, str(time_us), str(10 / time_us)
    return dict(
        zip(("suite", "dtype", "group", "impl", "time_us", "peak_share"), cells)
    )


class ResultTables(unittest.TestCase):
    def test_a_loss_is_counted_named_and_drawn(self):
        times = [("a", "wavefill", 20), ("a", "x", 90), ("a", "y", 40)]
        times += [("b", "wavefill", 40), ("b", "x", 20), ("b", "y", 50)]
        names = "googlenet", "ragged", "vgg16"
        suites = suites_of(row(suite, *timing) for suite in names for timing in times)
        self.assertEqual(
            table(suites, is_short=True)[2],
            "| `googlenet`, f32 | 1.00x | 1 of 2 | 0.50x, to `x` | 35% | 35% |",
        )
        self.assertEqual(figure(suites, "").count("#d55e00"), 3)

    def test_the_pages_show_the_stored_runs(self):
        for path, contents in files().items():
            self.assertEqual(path.read_text(), contents, "run scripts/result_tables.py")
