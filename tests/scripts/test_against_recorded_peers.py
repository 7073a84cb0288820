import tempfile
import unittest
from pathlib import Path

from against_recorded_peers import read_record, read_times, slow_baselines, speed_ups

RUN = {
    ("s", "a"): {"wavefill": 2.0, "cublas-loop": 10.9, "wavefill-fixed": 3.0},
    ("s", "b"): {"wavefill": 2.0, "cublas-loop": 11.1, "cpu": 1.0},
    ("s", "unrecorded"): {"wavefill": 2.0, "cublas-loop": 50.0},
}
RECORD = {("s", group): {"cublas-loop": 10.0, "cutlass": 6.0} for group in "ab"}


class AgainstRecordedBaselines(unittest.TestCase):
    def test_the_best_baseline_may_be_run_or_recorded(self):
        self.assertEqual(speed_ups(RUN, RECORD, "wavefill"), {"s": [3.0, 0.5]})

    def test_each_batch_of_a_network_stands_alone(self):
        run = {("googlenet-net", group): {"wavefill": 100.0} for group in ("b1", "b8")}
        expected = {"googlenet-net b1": [3.87], "googlenet-net b8": [6.78]}
        self.assertEqual(speed_ups(run, read_record("f16"), "wavefill"), expected)

    def test_only_a_baseline_over_ten_percent_slower_is_named(self):
        slow = ["s b cublas-loop: 11.10 us, recorded 10.00"]
        self.assertEqual(slow_baselines(RUN, RECORD), slow)

    def test_every_recorded_group_has_the_strongest_baseline(self):
        groups = read_record("f32").values()
        self.assertEqual(sum("cutlass-grouped" in times for times in groups), 43)
        groups = read_record("bf16").values()
        self.assertEqual(sum("cutlass-hopper" in times for times in groups), 4)

    def test_only_rows_of_the_given_type_are_read(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "results.csv"
            path.write_text(
                "suite,group,impl,dtype,time_us,time_with_planning_us\n"
                "s,a,wavefill,bf16,2,9\ns,b,wavefill,f32,3,8\n"
            )
            times = {("s", "a"): {"wavefill": 2, "wavefill with planning": 9}}
            self.assertEqual(read_times(path, "bf16"), times)
