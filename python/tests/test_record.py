"""`record` and the profiler's trace of the same code give the command the same products."""

import collections
import contextlib
import csv
import io
import subprocess
import threading
import warnings

import pytest
import torch
import torch.nn.functional as F
import wavefill
from conftest import wavefill_command
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


def shapes(path):
    """The rows that `wavefill shapes` prints, and its warnings."""
    command = [wavefill_command(), "shapes", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout))), done.stderr


def products(rows):
    ignored = "group", "recorded_us", "recorded_on"
    return collections.Counter(
        tuple(item for item in row.items() if item[0] not in ignored) for row in rows
    )


def sizes(path):
    """Read without the command, which refuses a file with no rows."""
    lines = [line for line in path.read_text().splitlines() if line[0] != "#"]
    return [
        ("{m}x{n}x{k}".format(**row), int(row["count"]), int(row["calls"]))
        for row in csv.DictReader(lines)
    ]


def recorded_and_traced(work, folder):
    """Checks that they agree on what is read and on how much is left out, and returns both."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with wavefill.record(folder / "model.csv"):
            work()
    handler = torch.profiler.tensorboard_trace_handler(str(folder), use_gzip=True)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(
        activities=activities, record_shapes=True, on_trace_ready=handler
    ):
        work()
    (recorded, quiet), (traced, said) = map(
        shapes, [folder / "model.csv", *folder.glob("*.gz")]
    )
    assert products(recorded) == products(traced) and not quiet

    def left_out(text):
        return text.partition("left out ")[2].partition(" calls")[0]

    assert left_out("".join(str(each.message) for each in caught)) == left_out(said)
    return recorded, traced


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(4, 16, 3, stride=2, groups=2)
        self.encoder = nn.TransformerEncoderLayer(16, 2, 24, 0.0, batch_first=True)
        self.head = nn.Linear(16, 5)

    def forward(self, images):
        tokens = self.encoder(self.stem(images).flatten(2).mT.contiguous())
        return self.head(torch.einsum("bsd,btd,bte->bse", tokens, tokens, tokens))


@contextlib.contextmanager
def inference_and_autocast():
    with torch.inference_mode(), torch.autocast("cpu"):
        yield


MODES = {
    "training": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "inference_and_autocast": inference_and_autocast,
}


@pytest.mark.parametrize(
    ("device", "mode"),
    [
        *(("cpu", mode) for mode in MODES),
        ("meta", "training"),
        ("meta", "inference_mode"),
    ],
)
def test_a_model_gives_its_traces_products_and_the_same_results(device, mode, tmp_path):
    model, images = Model().eval().to(device), torch.randn(3, 4, 7, 7).to(device)
    results = []

    def work():
        model.zero_grad()
        with MODES[mode]():
            output = model(images)
        if output.requires_grad:
            output.sum().backward()
        results.append([output, *(each.grad for each in model.parameters())])

    recorded, traced = recorded_and_traced(work, tmp_path)
    if device != "meta":
        torch.testing.assert_close(*results, rtol=0, atol=0)
    dtype = "bf16" if "autocast" in mode else "f32"
    names = {row["group"]: row["dtype"] for row in recorded}
    assert names["stem.8x27x18"] == names["head.27x5x16"] == dtype
    assert any(name.endswith("27x24x16") for name in names)
    assert ("AddmmBackward0.27x16x5" in names) == (mode in ("training", "autocast"))
    # The time of an operator on another device is only the host's.
    assert {row["recorded_on"] for row in traced} == {"cpu" if device == "cpu" else ""}


def test_ocl_is_recorded_on_autograds_thread_too(ocl, tmp_path):
    layer, x = nn.Linear(8, 4, bias=False).to("ocl"), torch.ones(2, 8).to("ocl")
    gradient = torch.ones(2, 4).to("ocl")
    _, traced = recorded_and_traced(
        lambda: torch.autograd.grad(layer(x), layer.weight, gradient), tmp_path
    )
    assert sizes(tmp_path / "model.csv") == [("2x4x8", 1, 1), ("4x8x2", 1, 1)]
    assert not any(row["recorded_us"] for row in traced)


def test_each_operator_gives_its_traces_products(tmp_path):
    a, b, c = torch.randn(4, 32), torch.randn(16, 32).T, torch.randn(4, 16)
    many_a, many_b = torch.randn(3, 4, 32), b.expand(3, 32, 16)
    one, int8 = torch.ones(()), b.T.to(torch.int8)
    int4 = torch._convert_weight_to_int4pack_for_cpu(int8.int(), 1)
    calls = [
        lambda: torch.mm(a, b, out=torch.empty(16, 4).T),
        lambda: torch.addmm(c, a, b, beta=0.5, alpha=1 / 3),
        lambda: c.clone().addmm_(a, b),
        lambda: torch._addmm_activation(c[0], a, b, use_gelu=True),
        lambda: torch.baddbmm(c, many_a, many_b, alpha=2),
        lambda: torch.addbmm(c, many_a, many_b),
        lambda: torch.vmap(torch.mm)(many_a, many_b),
        lambda: torch.vmap(torch.mv)(many_a, many_a[:, 0]),
        lambda: a @ a[0],
        lambda: a[0] @ a[1],
        lambda: F.conv1d(many_a, torch.randn(2, 4, 3), padding="same"),
        lambda: torch._int_mm(int8, int8.T),
        lambda: torch._scaled_mm(a.to(FP8), b.to(FP8), one, one, out_dtype=BF16),
        lambda: torch._weight_int8pack_mm(a.to(BF16), int8, c[0].to(BF16)),
        lambda: torch._weight_int4pack_mm_for_cpu(
            a.to(BF16), int4, 32, torch.ones(1, 16, 2, dtype=BF16)
        ),
        lambda: torch._grouped_mm(many_a.to(BF16), many_b.to(BF16)),
    ]
    left_out = [
        lambda: a.long() @ b.long(),
        lambda: torch.mm(a.to_sparse(), b),
        lambda: F.conv_transpose1d(many_a, torch.randn(4, 2, 3)),
    ]
    recorded, _ = recorded_and_traced(
        lambda: [call() for call in calls + left_out], tmp_path
    )
    assert [row["calls"] for row in recorded] == ["1"] * len(calls)


def test_scaled_operators_that_need_a_gpu_are_recorded_on_meta(tmp_path):
    def work():
        with torch.device("meta"):
            a, b = torch.empty(128, 256, dtype=FP8), torch.empty(4, 384, 256, dtype=FP8)
            rows, offsets = torch.empty(128, 1), torch.empty(4, dtype=torch.int32)
            by_row = F.ScalingType.RowWise
            F.scaled_mm(a, b[0].T, rows, by_row, torch.empty(1, 384), by_row)
            scales = torch.empty(128), torch.empty(4, 384)
            torch._scaled_grouped_mm(a, b.mT, *scales, offsets, out_dtype=BF16)

    recorded, _ = recorded_and_traced(work, tmp_path)
    cells = "m", "count", "dtype", "scale_a", "out_dtype"
    assert [[row[cell] for cell in cells] for row in recorded] == [
        ["128", "1", "fp8", "row", "bf16"],
        ["32", "4", "fp8", "row", "bf16"],
    ]
    assert "spread evenly" in recorded[1]["dropped"]


@pytest.mark.parametrize("multiply", [torch._grouped_mm, wavefill.grouped_mm])
def test_experts_have_their_real_tokens(multiply, tmp_path):
    tokens, weights = torch.randn(24, 8), torch.randn(4, 8, 16, requires_grad=True)
    offsets = torch.tensor([4, 4, 12, 20], dtype=torch.int32)
    with wavefill.record(path := tmp_path / "moe.csv"):
        multiply(tokens, weights, offsets).backward(torch.ones(24, 16))
    forward, backward = ["4x16x8", "8x16x8"], ["8x16x4", "8x16x0", "8x16x8"]
    assert sizes(path) == list(zip(forward + backward, [1, 2, 1, 1, 2], [1] * 5))
    rows, _ = shapes(path)
    assert len({row["group"] for row in rows}) == 2
    assert not any(row["dropped"] for row in rows)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_our_grouped_mm_is_one_group_with_its_output_type(device, tmp_path):
    a, b = (
        torch.ones(2, *shape, dtype=BF16, device=device) for shape in [(3, 4), (4, 5)]
    )
    with wavefill.record(path := tmp_path / "a.csv"):
        wavefill.grouped_mm(a, b, out_dtype=torch.float32)
        wavefill.grouped_mm([a[0], b[0]], [b[0], b[1].T], out_dtype=torch.float32)
    rows, _ = shapes(path)
    assert sizes(path) == [("3x5x4", 2, 1), ("3x5x4", 1, 1), ("4x4x5", 1, 1)]
    assert len({row["group"] for row in rows}) == 2
    assert {row["out_dtype"] for row in rows} == {"f32"}


def test_our_grouped_mm_is_read_from_a_trace_too(tmp_path):
    a, b = torch.ones(2, 3, 4), torch.ones(2, 4, 5)
    _, traced = recorded_and_traced(lambda: wavefill.grouped_mm(a, b), tmp_path)
    assert [(row["m"], row["count"]) for row in traced] == [("3", "2")]


def test_a_custom_operator_is_left_out_only_if_it_hides_its_product(tmp_path):
    @torch.library.custom_op("recorded::open_gemm", mutates_args=())
    def open_gemm(x: torch.Tensor) -> torch.Tensor:
        return x @ x.T

    @torch.library.custom_op("recorded::fused_moe", mutates_args=())
    def fused_moe(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    warning = r"left out 1 of 2 calls: `recorded::fused_moe` is not read \(1\)"
    with pytest.warns(match=warning), wavefill.record(path := tmp_path / "a.csv"):
        fused_moe(open_gemm(torch.ones(2, 3)))
    assert sizes(path) == [("2x2x3", 1, 1)]


def test_a_librarys_operator_is_left_out_of_a_trace_likewise(tmp_path):
    """The profiler of newer releases does not see a `custom_op`."""
    with torch.library._scoped_library("traced", "DEF") as library:
        library.define("open_gemm(Tensor x) -> Tensor")
        library.define("fused_moe(Tensor x) -> Tensor")
        library.impl("open_gemm", lambda x: x @ x.T, "CPU")
        library.impl("fused_moe", lambda x: x + 1, "CPU")
        ops, x = torch.ops.traced, torch.ones(2, 3)
        recorded_and_traced(lambda: ops.fused_moe(ops.open_gemm(x)), tmp_path)
    assert sizes(tmp_path / "model.csv") == [("2x2x3", 1, 1)]
    assert "`traced::fused_moe` is not read (1)" in (tmp_path / "model.csv").read_text()


def test_blocks_nest_see_threads_and_survive_an_exception(tmp_path):
    outer, inner, x = tmp_path / "outer.csv", tmp_path / "inner.csv", torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        with wavefill.record(outer):
            with wavefill.record(str(inner)):
                thread = threading.Thread(target=torch.mm, args=(x, x))
                thread.start()
                thread.join()
            x @ x @ torch.ones(3, 3)
    assert (sizes(outer), sizes(inner)) == ([("2x2x2", 1, 2)], [("2x2x2", 1, 1)])
    assert not torch._C._dispatch_has_kernel_for_dispatch_key(
        "aten::mm", "BackendSelect"
    )


def test_a_bad_path_is_reported_first_and_an_empty_block_last(tmp_path):
    with pytest.raises(FileNotFoundError), wavefill.record(tmp_path / "no/a.csv"):
        pytest.fail("the block ran")
    with pytest.warns(match="multiplied no matrices") as caught:
        with wavefill.record(tmp_path / "a.csv"):
            torch.ones(2) + 1
    assert caught[0].filename == __file__


def test_a_modules_name_stays_text(tmp_path):
    names = "=cmd", "#1", 'a,"b"\n'
    layers = [(name, nn.Linear(2, 2, bias=False)) for name in names]
    model = nn.Sequential(collections.OrderedDict(layers))
    with wavefill.record(path := tmp_path / "a.csv"):
        for rows in 1, 2, 3:
            model[rows - 1 : rows](torch.ones(rows, 2))
    assert [row["group"] for row in shapes(path)[0]] == [
        "Sequential.=cmd.1x2x2",
        "Sequential.#1.2x2x2",
        'a,"b"_.3x2x2',
    ]


def test_compiled_code_counts_its_runs_and_not_its_compilation(tmp_path):
    model = torch.compile(nn.Linear(8, 4), backend="aot_eager", fullgraph=True)
    with wavefill.record(path := tmp_path / "a.csv"):
        for _ in range(3):
            model(torch.ones(2, 8)).sum().backward()
    assert sizes(path) == [("2x4x8", 1, 3), ("4x8x2", 1, 3)]
