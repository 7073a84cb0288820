#!/usr/bin/env python3
"""Checks `wavefill infer` against ONNX Runtime, the onnx package's tests and PyTorch.

`light`, `exported`, `transformers`, `text` and `trained` run whole networks. The last four
need torch, torchvision and onnxscript. `transformers` and `trained` download weights, with
the packages transformers and timm.
The other checks need only onnx and onnxruntime, and are the default.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from onnx_checks import (
    blocks,
    files,
    listing,
    memory,
    modern,
    networks,
    nodes,
    precision,
    random_graphs,
    recurrent,
)
from onnx_checks.running import Wavefill

DEFAULT = (
    "nodes",
    "random",
    "modern",
    "blocks",
    "recurrent",
    "precision",
    "files",
    "listing",
    "memory",
)
CHECKS = (*DEFAULT, "light", "exported", "transformers", "text", "trained")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wavefill", type=Path, help="the binary")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument(
        "--device", help="as for `wavefill infer`; by default, the emulator"
    )
    parser.add_argument("--graphs", type=int, default=60, help="how many random graphs")
    parser.add_argument(
        "--models",
        default="",
        help="a regular expression for the networks of `exported`",
    )
    arguments = parser.parse_intermixed_args()
    for unknown in set(arguments.checks) - set(CHECKS):
        parser.error(f"no check is named {unknown}")

    with tempfile.TemporaryDirectory() as folder:
        wavefill = Wavefill(
            arguments.wavefill.resolve(), arguments.device, Path(folder)
        )
        run = {
            "nodes": lambda: nodes.check(wavefill),
            "random": lambda: random_graphs.check(
                wavefill, "random", random_graphs.graph, arguments.graphs
            ),
            "modern": lambda: random_graphs.check(
                wavefill, "modern", modern.graph, arguments.graphs
            ),
            "blocks": lambda: blocks.check(wavefill),
            "listing": lambda: listing.check(wavefill),
            "memory": lambda: memory.check(wavefill),
            "transformers": lambda: networks.check_transformers(wavefill),
            "recurrent": lambda: recurrent.check_nodes(wavefill),
            "precision": lambda: precision.check(wavefill),
            "files": lambda: files.check(wavefill),
            "light": lambda: networks.check_light(wavefill),
            "exported": lambda: networks.check_exported(wavefill, arguments.models),
            "text": lambda: recurrent.check_exported(wavefill),
            "trained": lambda: networks.check_trained(wavefill),
        }
        failures = [
            failure for name in arguments.checks or DEFAULT for failure in run[name]()
        ]
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
