import unittest

from result_tables import engines_table, figure, files, suites_of, table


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

    def test_the_faster_engine_counts_and_a_lost_rnn_has_a_line(self):
        times = {"a": (1000, 9000, 4000), "b": (4000, 1000, 4000)}
        names = "wavefill", "onnxruntime", "openvino"
        rows = [
            row("rnns", group, *timing)
            for group in times
            for timing in zip(names, times[group])
        ]
        self.assertEqual(
            engines_table(rows, is_short=False)[2:],
            [
                "| `rnns`, geometric mean; 1 of 2 lost | 2.00 | 3.00 | 4.00 | 1.00x |",
                "| `b` | 4.00 | 1.00 | 4.00 | 0.25x |",
            ],
        )

    def test_the_pages_show_the_stored_runs(self):
        for path, contents in files().items():
            self.assertEqual(path.read_text(), contents, "run scripts/result_tables.py")
