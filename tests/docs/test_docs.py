"""Checks the manual's links and paths, and runs the commands in its console blocks.

WAVEFILL=target/debug/wavefill python3 -m unittest discover -s tests/docs
WAVEFILL=target/release/wavefill python3 tests/docs/transcript.py   # rewrites the output
"""

import os
import re
import unittest
from pathlib import Path

from transcript import FENCE, PAGES, ROOT, matches, refreshed, run_page

SOURCE_FOLDERS = (
    ".ci build docs examples fuzz hip include opencl python results scripts src suites tests"
).split()
SOURCE_SUFFIXES = {"", ".c", ".cl", ".cpp", ".cu", ".h", ".hip", ".py", ".rs", ".toml"}


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, anchor in targets
    ]


class Links(unittest.TestCase):
    maxDiff = None

    def test_every_link_and_anchor_resolves(self):
        broken = [
            f"{page.name}: {target}#{anchor}"
            for page in PAGES
            for target, anchor in links(page)
            if not target.exists() or (anchor and anchor not in anchors(target))
        ]
        self.assertEqual(broken, [])

    def test_the_readme_links_to_every_page(self):
        linked = {target for target, _ in links(ROOT / "README.md")}
        self.assertEqual(set(PAGES) - linked - {ROOT / "README.md"}, set())

    def test_every_path_in_backticks_exists(self):
        path_pattern = rf"`((?:{'|'.join(SOURCE_FOLDERS)})/[\w./*-]*)[` ]"
        missing = [
            f"{page.name}: {path}"
            for page in PAGES
            for path in re.findall(path_pattern, prose(page))
            if not any(ROOT.glob(path))
        ]
        self.assertEqual(missing, [])

    def test_every_page_that_the_source_mentions_exists(self):
        sources = [
            path
            for folder in SOURCE_FOLDERS
            for path in (ROOT / folder).rglob("*")
            if path.is_file() and path.suffix in SOURCE_SUFFIXES
        ]
        missing = [
            f"{source}: {page}"
            for source in [*sources, ROOT / "build.rs", ROOT / "Cargo.toml"]
            for page in re.findall(
                r"\bdocs/[\w/-]+\.md", source.read_text(errors="replace")
            )
            if not (ROOT / page).exists()
        ]
        self.assertEqual(missing, [])


class Matching(unittest.TestCase):
    def test_numbers_and_alignment_may_differ_but_words_may_not(self):
        self.assertTrue(matches(["a  12.5 us ±3%"], ["a 1,040 ms ±71.9%?"]))
        self.assertFalse(matches(["a verified"], ["a wrong"]))

    def test_only_an_ellipsis_leaves_something_out(self):
        self.assertTrue(matches(["...", "b. ...", "d"], ["a", "b. c.", "d"]))
        self.assertFalse(matches(["a", "c"], ["a", "b", "c"]))
        self.assertFalse(matches(["a"], ["a", "b"]))
        self.assertFalse(matches(["...", "c"], ["a", "b"]))

    def test_refreshing_keeps_the_choice_of_lines(self):
        shown = ["...", "The best baseline is x. ...", "..."]
        printed = ["A heading", "The best baseline is y. It won.", "A footer"]
        self.assertEqual(
            refreshed(shown, printed), ["...", "The best baseline is y. ...", "..."]
        )


@unittest.skipUnless(
    os.environ.get("WAVEFILL") or os.environ.get("CI"),
    "needs the command's path in WAVEFILL",
)
class Commands(unittest.TestCase):
    def test_every_command_succeeds_and_prints_what_is_shown(self):
        self.assertIn("WAVEFILL", set(os.environ), "WAVEFILL must name the command")
        for page in PAGES:
            with self.subTest(page=page.name):
                for steps in run_page(page).values():
                    for command, shown, printed in steps:
                        self.assertTrue(
                            matches(shown, printed),
                            "\n".join([f"`{command}` now prints:", *printed])
                            + "\nRun tests/docs/transcript.py to refresh the page.",
                        )
