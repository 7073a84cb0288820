import io
import json
import tarfile
import tempfile
import unittest
from pathlib import Path

from archives import BadArchive, amd_table, escaped, read_all, speed_table


def suite(name, timed=18, losses=0):
    return {
        "stage": "f32",
        "suite": name,
        "solutions": 8,
        "planned_groups": 18,
        "speed_up": {"mean": 1.5, "groups": timed},
        "losses": losses,
        "worst": {"speed_up": 0.8},
    }


def summary(device="hip:0", name="MI300X", **changes):
    return {
        "format_version": 1,
        "environment": {
            "device": {
                "id": device,
                "name": name,
                "arch": "gfx942:xnack-",
                "is_gpu": device != "cpu",
            },
            "libraries": {"HIP runtime": "7.2"},
        },
        "groups": [],
        "kernels": {"count": 9, "passed": 8, "failed": [{"kernel": "staged_64"}]},
        "suites": [suite("googlenet", losses=2), suite("ragged", timed=3)],
        "faulty_rows": [],
        "commands": [],
        "missing_baselines": ["MAGMA"],
        "slower_than_recorded": [],
        **changes,
    }


def cards(summaries):
    """Takes each archive's summary, or its bytes, by its path under results/."""
    with tempfile.TemporaryDirectory() as root:
        for name, contents in summaries.items():
            path = Path(root, "results", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(contents, bytes):
                path.write_bytes(contents)
                continue
            text = json.dumps(contents).encode()
            member = tarfile.TarInfo("card/summary.json")
            member.size = len(text)
            with tarfile.open(path, "w:gz") as archive:
                archive.addfile(member, io.BytesIO(text))
        return read_all(Path(root, "results"))


class Archives(unittest.TestCase):
    def test_a_card_has_its_failures_losses_and_caveats_but_no_part_of_a_suite(self):
        found = cards({"my card.tar.gz": summary()})
        rest = (
            "8 of 9 kernels passed; **failed:** staged_64 | 1.50x (2 of 18 lost, worst 0.80x) |  |  | "
            "without MAGMA; searches limited to 8 kernels a shape |"
        )
        self.assertEqual(
            amd_table(found)[-1],
            f"| gfx942 | [MI300X](../../results/my%20card.tar.gz) | 7.2 | {rest}",
        )
        self.assertIn("[MI300X](results/my%20card.tar.gz)", speed_table(found)[-1])
        self.assertNotIn("No ", "".join(speed_table(found) + amd_table(found)))

    def test_a_simulator_gives_checks_and_never_a_speed(self):
        simulated = {"simulated/a.tar.gz": summary()}
        found = cards({**simulated, "cpu.tar.gz": summary("cpu")})
        self.assertIn("No physical GPU has run", speed_table(found)[0])
        notice, *_, row = amd_table(found)
        self.assertIn("No AMD GPU has run", notice)
        self.assertRegex(row, r"\[Simulated\].*8 of 9 kernels passed")
        beside_a_card = amd_table(cards({**simulated, "b.tar.gz": summary()}))
        self.assertEqual(["1.50x" in row for row in beside_a_card[-2:]], [True, False])

    def test_only_amd_cards_are_on_the_amd_page(self):
        found = cards({"a.tar.gz": summary("cuda:0", "H100")})
        self.assertIn("H100", speed_table(found)[-1])
        self.assertEqual(len(amd_table(found)), 1)

    def test_a_run_of_chosen_groups_gives_no_speed(self):
        found = cards({"a.tar.gz": summary(groups=["3a.*"])})
        self.assertNotIn("1.50x", speed_table(found)[-1])

    def test_text_stays_text(self):
        text = escaped("a|b\n<!-- c --> [d](http://e) www.f.org *g* _h_ `i` \\ j@k")
        self.assertNotRegex(text, r"[|\n<>\[\]*_`\\:@]|www\.")
        self.assertEqual(escaped("Arc(TM) A770, sm_90"), "Arc(TM) A770, sm_90")

    def test_a_bad_archive_is_named(self):
        for bad in (b"", b"text", [], summary(format_version=2), summary(kernels={})):
            with self.assertRaisesRegex(BadArchive, "bad.tar.gz"):
                cards({"bad.tar.gz": bad})
