"""The Python plug-ins in examples/plugins, under the real command, on the CPU."""

import csv
import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import wavefill_command

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
HAS_TRITON = bool(importlib.util.find_spec("triton"))
needs_triton = pytest.mark.skipif(not HAS_TRITON, reason="there is no Triton")

# Each group's rows, as `m,n,k` and then what differs from a plain f32 product.
GROUPS = {
    "experts": ["2,64,64 dtype=bf16", "130,64,64 dtype=bf16", "18,64,64 dtype=bf16"],
    "experts-nt": ["4,32,96 dtype=f16 trans_b=T", "20,32,96 dtype=f16 trans_b=T"],
    "batch": ["5,8,12 count=3 dtype=tf32"],
    "gradients": ["16,16,4 trans_a=T", "16,16,72 trans_a=T"],
    "ragged": ["1,1,1", "33,131,70", "17,5,129"],
    "unaligned": ["3,49,7 dtype=bf16"],
    "layouts": [
        "9,7,5 trans_a=T lda=11 ldb=8 ldc=10",
        "6,10,3 trans_b=T ldb=4",
        "7,6,9 trans_a=T trans_b=T",
    ],
    "shared-b": ["4,16,8 count=2 stride_b=0"],
    "scalars": ["9,7,5 alpha=-1.5", "6,10,3 beta=0.5", "4,4,4 alpha=0 beta=2"],
    "empty-k": ["5,6,0", "4,3,0 beta=0.5", "3,4,0 bias=column", "2,2,2"],
    "epilogues": [
        f"{m},10,12 dtype=f16 bias={bias} activation={activation} alpha=0.75 beta={beta}"
        for m, bias, activation, beta in [
            (2, "column", "none", 0),
            (3, "column", "relu", 0),
            (4, "row", "gelu", 0),
            (5, "row", "relu", 0.5),
            (6, "none", "gelu", 0),
            (1, "row", "none", 0),
        ]
    ],
    "wider-c": ["8,16,24 dtype=bf16 out_dtype=f32"],
    "f64": ["5,6,7 dtype=f64"],
    "int8": ["32,16,24 dtype=int8 trans_b=T"],
    "tensor-scales": [
        "8,16,32 dtype=fp8 trans_b=T scale_a=tensor scale_b=tensor bias=column activation=relu"
    ],
    "row-scales": ["8,16,32 dtype=fp8 trans_b=T scale_a=row scale_b=row bias=row"],
    "block-scales": ["3,200,300 dtype=fp8 trans_b=T scale_a=1x128 scale_b=128x128"],
    "mx": ["4,8,64 dtype=fp8 trans_b=T scale_a=mx scale_b=mx alpha=2 beta=1"],
    "weight-only": ["4,8,256 dtype=f16 dtype_b=int8 trans_b=T scale_b=group128"],
    "fp4": ["4,8,64 dtype=fp4 trans_b=T scale_a=mx scale_b=mx"],
    "fp8-c": ["8,16,32 dtype=fp8 out_dtype=fp8 scale_d=tensor"],
}
NAMES = list(GROUPS)
TAKES = {
    "torch_loop": NAMES[: NAMES.index("fp4")],
    "torch_grouped_mm": ["experts", "experts-nt", "batch", "gradients", "shared-b"],
    "triton_grouped": NAMES[: NAMES.index("f64")],
}
PLUGINS = {
    name: EXAMPLES / f"{name}.py"
    for name in TAKES
    if HAS_TRITON or "triton" not in name
}
# A change that makes each example wrong on `experts`.
FAULTS = {
    "torch_loop": ("torch.mm, a, b,", "torch.mm, a[:, 1:], b[1:],"),
    "torch_grouped_mm": ("ends(ms)", "ends(ms[::-1])"),
    "triton_grouped": ("ks < k - done", "ks < k - done - 1"),
}


def wavefill(folder, verb, plugins, *flags):
    rows = [
        {"group": group}
        | dict(zip("mnk", sizes.split(",")))
        | dict(cell.split("=") for cell in cells)
        for group, lines in GROUPS.items()
        for sizes, *cells in map(str.split, lines)
    ]
    with open(folder / "suite.csv", "w") as file:
        writer = csv.DictWriter(file, sorted({key for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
    command = [wavefill_command(), verb, "suite.csv", "--device=cpu", "--threads=1"]
    command += ["--python", sys.executable, "--impl", ",".join(plugins), *flags]
    command += [f"--plugin={name}={file}" for name, file in plugins.items()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def check(folder, plugins, *flags):
    """Each plug-in's status on each group, and the command's messages."""
    done = wavefill(folder, "check", plugins, *flags)
    lines = [line.split() for line in done.stdout.splitlines()]
    header = next((line for line in lines if line[:1] == ["group"]), None)
    assert header, done.stderr
    rows = [dict(zip(header, line)) for line in lines if line and line[0] in GROUPS]
    statuses = {name: {row["group"]: row[name] for row in rows} for name in plugins}
    return statuses, done.stderr


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """One command runs them all, since each worker takes seconds to import PyTorch."""
    return check(tmp_path_factory.mktemp("examples"), PLUGINS)


@pytest.mark.parametrize("name", TAKES)
def test_an_example_is_right_on_what_it_takes_and_declines_the_rest(checked, name):
    if name not in PLUGINS:
        pytest.skip("there is no Triton")
    statuses, messages = checked
    expected = {
        group: "verified" if group in TAKES[name] else "unsupported" for group in GROUPS
    }
    assert statuses[name] == expected, messages


def test_a_fault_in_each_example_is_caught(tmp_path):
    faulty = {name: tmp_path / file.name for name, file in PLUGINS.items()}
    for name, file in faulty.items():
        file.write_text(PLUGINS[name].read_text().replace(*FAULTS[name]))
    statuses, messages = check(tmp_path, faulty, "--group=experts")
    assert statuses == dict.fromkeys(faulty, {"experts": "WRONG"}), messages


def test_a_timed_row_says_what_its_time_includes(tmp_path):
    flags = ["--group=batch,weight-only", "--subject=torch_loop", "--out=run"]
    done = wavefill(tmp_path, "run", PLUGINS, *flags)
    assert done.returncode == 0, done.stderr
    with open(tmp_path / "run" / "results.csv") as file:
        rows = csv.DictReader(file)
        notes = {(row["impl"], row["group"]): row["note"] for row in rows}
    assert "dequantised" in notes["torch_loop", "weight-only"]
    assert "dequantised" not in notes["torch_loop", "batch"]
    has_out = hasattr(torch.ops.aten._grouped_mm, "out")
    assert ("a copy into C" in notes["torch_grouped_mm", "batch"]) != has_out
    if HAS_TRITON:
        assert "interpreted" in notes["triton_grouped", "batch"]


def expert(m):
    """A product of aligned operands, whose m is not aligned."""
    a, b, c = (
        torch.empty(shape, dtype=torch.bfloat16)
        for shape in [(m, 256), (128, 256), (m, 128)]
    )
    absent = (
        "bias activation scale_a scale_b scale_c scale_d swizzle_a swizzle_b allow_tf32"
    )
    fields = dict.fromkeys(absent.split())
    return SimpleNamespace(
        m=m, n=128, k=256, a=a, b=b.t(), c=c, alpha=1.0, beta=0.0, **fields
    )


def compiled_variants(*target):
    """The Triton example's kernels for a layer of experts, compiled with no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    example = runpy.run_path(str(EXAMPLES / "triton_grouped.py"))
    variants = example["prepare"]([expert(3), expert(70)])
    assert len(variants) > 1
    for run in variants.values():
        options = run.keywords | {"IS_INTERPRETED": False}
        constants = {key: options.pop(key) for key in run.keywords if key.isupper()}
        signature = {"tiles": "*i32", "problems": "*i64", "scalars": "*fp32"}
        signature |= dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(
            example["grouped_gemm"], signature, constants
        )
        yield triton.compile(source, GPUTarget(*target), options), constants


@needs_triton
def test_the_triton_example_has_matrix_cores_and_wide_loads_on_gfx942():
    for kernel, _ in compiled_variants("hip", "gfx942", 64):
        assembly = kernel.asm["amdgcn"]
        assert "v_mfma_f32" in assembly
        assert "global_load_dwordx4" in assembly
        assert not re.search(r"_load_(ushort|short)", assembly)
        assert re.search(r"\.private_segment_fixed_size: +0\n", assembly)
        assert kernel.metadata.shared <= 64 << 10


@needs_triton
def test_the_triton_example_has_tensor_cores_and_wide_loads_on_sm_90(tmp_path):
    from triton import knobs

    for kernel, constants in compiled_variants("cuda", 90, 32):
        ptx = kernel.asm["ptx"]
        assert ("wgmma.mma_async" if constants["BLOCK_M"] >= 64 else "mma.sync") in ptx
        assert "cp.async.cg" in ptx  # It copies only 16 bytes at a time.
        assert "ld.global.b16" not in ptx
        cubin = tmp_path / "kernel.cubin"
        cubin.write_bytes(kernel.asm["cubin"])
        command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        assert "STACK:0 " in subprocess.check_output(command, text=True)
