"""Writes docs/reference/operators.md from the outcomes of `opinfo.py`."""

import re
import textwrap
from pathlib import Path

import torch
import torchgen

PATH = Path(__file__).resolve().parents[2] / "docs/reference/operators.md"

# Why an OpInfo's results differ from the CPU's.
ROUNDING = "PyTorch's decomposition rounds at other steps than its CPU kernel"
TIES = "among equal elements the first index comes first, and on the CPU any may"
LENIENT = "an `out` that the CPU refuses gets the right result"
KNOWN_FAILURES = {
    "argsort": TIES,
    "gather": LENIENT,
    "linspace": ROUNDING,
    "linspace.tensor_overload": ROUNDING,
    "masked_select": LENIENT,
    "nn.functional.linear_cross_entropy.chunked_none": "PyTorch sums f16 in f32 by default only on the CPU and CUDA",
    "sort": TIES,
    "take": LENIENT,
    "topk": TIES,
}

# These have kernels for what only a GPU takes, so the CPU's samples do not show them to pass.
TRANSFORMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
FOR_GPUS = {
    *(f"fft_{kind}{rank}" for kind in TRANSFORMS for rank in ("", "2", "n")),
    *"""
    stft istft _grouped_mm _scaled_mm _scaled_mm_v2 _scaled_grouped_mm _scaled_grouped_mm_v2 _conv_depthwise2d
    conv_depthwise3d _fused_dropout _masked_scale _fused_rms_norm_backward batch_norm_stats batch_norm_elemt
    batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_backward_reduce batch_norm_backward_elemt
    """.split(),
}
BEYOND_THE_CPU = """\
These serve [calls that only a GPU takes](pytorch.md#what-only-a-gpu-takes). `test_gpu_only.py` and
`test_experts_on_ocl.py` have their cases."""

INTRODUCTION = """\
# Operators on `"ocl"`

`python/tests/opinfo.py --write` makes this page. It runs PyTorch's own samples (OpInfo) on the device and on the
CPU, all but those of sparse tensors. This run was of PyTorch {version} on `{device}`.

| Column | Its cases |
|---|---|
| f32 | each sample as it is, with gaps between its elements, in place, and with `out=` |
| gradient | each sample's gradients in f32 |
| f16, i64 | each sample in that type |
| errors | each sample that the CPU refuses, which must raise an exception here too |

A cell gives passes of cases. A case in which any operator runs on the CPU does not pass, except among the errors.
Shapes and types must be the CPU's, and integers equal. Reals must be within 1e-4 in f32 and 2e-3 in f16, relative
plus absolute, or else no more than twice as far from the CPU's f64 result as the CPU's own result is. A star marks
results that are random or not set, of which only shapes and types are compared; `test_random.py` tests the
distributions.

`isin` has a kernel for two tensors of integers or reals on the device, with at most 16 test elements or 2^24 pairs.
Otherwise it runs on the CPU, as do `isin(x, 2)` and `isin(2, x)`.
"""


def operator_name(name):
    """Strips the namespace, the overload, and the in-place form's underscore."""
    name = name.removeprefix("aten::").partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def registered():
    names = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    return {operator_name(name) for name in names if name.startswith("aten::")}


def declared_for_cuda():
    """The overloads to which native_functions.yaml gives a CUDA kernel, even where PyTorch was built without."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = path.read_text().split("\n- func: ")[1:]
    has_kernel = re.compile(r"^    (\w+, )*CUDA\b", re.MULTILINE).search
    return [
        f"aten::{entry.partition('(')[0]}" for entry in entries if has_kernel(entry)
    ]


def is_left_to_the_cpu(row):
    first = next((outcome for outcome in row.values() if outcome.cases), None)
    falls_back = first and all("runs on the CPU" in why for why in first.failures)
    return bool(falls_back and first.passes == 0)


def reasons(row):
    failures = (why for outcome in row.values() for why in outcome.failures)
    return list(dict.fromkeys(failures))


def unexplained(name, row):
    others = [why for why in reasons(row) if "runs on the CPU" not in why]
    return [] if name in KNOWN_FAILURES else others


def cell(outcome):
    star = r"\*" if outcome.shapes_only else ""
    return f"{outcome.passes}/{outcome.cases}{star}" if outcome.cases else ""


def table(rows, columns, with_reasons):
    heads = ["OpInfo", *columns, *["Why"] * with_reasons]
    lines = [heads, ["---"] * len(heads)]
    for name, row in rows.items():
        lines.append([f"`{name}`", *(cell(row[column]) for column in columns)])
        if with_reasons:
            causes = [why for why in reasons(row) if "runs on the CPU" in why]
            if len(causes) < len(reasons(row)):
                causes += unexplained(name, row) or [KNOWN_FAILURES[name]]
            lines[-1].append("; ".join(causes))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def listed(names):
    text = ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))
    return textwrap.fill(text, 120, break_long_words=False)


def write(rows, columns):
    left = {name for name, row in rows.items() if is_left_to_the_cpu(row)}
    served = {
        name: row
        for name, row in rows.items()
        if name not in left and any(outcome.cases for outcome in row.values())
    }
    failing = {name: row for name, row in served.items() if reasons(row)}
    passing = {name: row for name, row in served.items() if name not in failing}
    outcomes = [outcome for row in served.values() for outcome in row.values()]
    compared = [
        row[column] for row in served.values() for column in row if column != "errors"
    ]
    reached = {
        operator_name(name)
        for outcome in compared
        if outcome.passes
        for name in outcome.reached
    }
    ours = registered() - FOR_GPUS
    sections = [
        INTRODUCTION.format(
            version=torch.__version__, device=torch.ocl.get_device_name()
        ).strip(),
        f"{len(passing)} OpInfos pass whole, and {len(failing)} in part: "
        f"{sum(outcome.passes for outcome in outcomes):,} of their {sum(outcome.cases for outcome in outcomes):,} cases. "
        f"{len(left)} more run on the CPU.",
        "## Known failures",
        table(failing, columns, with_reasons=True),
        "## Passes",
        table(passing, columns, with_reasons=False),
        "## On the CPU",
        "No sample of these runs without the CPU, in f32 or in the first type that it has.",
        listed(left),
        "## What is registered",
        "These operators of `aten` have kernels, and the samples above reach them. PyTorch composes the rest from them.",
        listed(ours & reached),
        BEYOND_THE_CPU,
        listed(FOR_GPUS),
        "No sample reaches these, and so `test_unsampled.py` has a case of each.",
        listed(ours - reached),
    ]
    PATH.write_text("\n\n".join(sections) + "\n")
