import unittest

from beside_the_paper import comparison


class BesideThePaper(unittest.TestCase):
    def test_each_baseline_of_the_network_has_a_speed_up(self):
        times = {
            ("googlenet", "3a.reduce"): {"wavefill": 1.0, "magma": 9.0},
            ("googlenet-net", "b1"): {"wavefill": 200.0, "magma": 500.0},
            ("googlenet-net", "b8"): {"wavefill": 400.0, "miopen": 300.0},
        }
        self.assertEqual(
            [line.strip() for line in comparison(times)[1:]],
            [
                "b1: wavefill took 200.0 us, measured",
                "2.50x over magma, which took 500.0 us",
                "b8: wavefill took 400.0 us, measured",
                "0.75x over miopen, which took 300.0 us",
                "MAGMA was not measured",
            ],
        )

    def test_a_run_with_no_gpu_has_no_speed_up(self):
        paper, ours = comparison({("googlenet-net", "b1"): {"cpu": 9e4}})
        self.assertIn("2.60x", paper)
        self.assertIn("did not time it", ours)
