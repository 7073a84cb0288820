"""Runs code in a new process, to test settings that are read only once."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def run_python(code, *, first_on_path=None, fails=False, **environment):
    """Runs `code`, checks its exit status, and returns its stderr."""
    paths = [first_on_path, Path(__file__).parent, *sys.path]
    environment["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | environment,
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == int(fails), done.stderr
    return done.stderr
