"""`wavefill.bench`. A run with a function imports PyTorch in its worker, so each such run has many cases."""

import functools
import itertools
import json
import linecache
import os
import signal
import sys
import textwrap
import threading
import time

import pytest
import torch
import wavefill
from conftest import wavefill_command
from processes import run_python
from wavefill._arguments import split_workload
from wavefill._functions import plugin_source

SHAPES = [(8, 16, 4)]
LOOP = """
    import torch

    def loop(products, scale=1):
        def run():
            for p in products:
                p.c.copy_(p.a @ p.b * scale)
        return run
"""
CELLS = itertools.count()


def notebook(*cells):
    """Runs cells as IPython does, with their source only in `linecache`, and returns the variables."""
    variables = {"__name__": "__main__"}
    for cell in map(textwrap.dedent, cells):
        name = f"/nowhere/{next(CELLS)}.py"
        linecache.cache[name] = (len(cell), None, cell.splitlines(keepends=True), name)
        exec(compile(cell, name, "exec"), variables)  # noqa: S102
    return variables


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEFILL", os.path.abspath(wavefill_command()))
    monkeypatch.chdir(tmp_path)
    return functools.partial(wavefill.bench, device="cpu", threads=1)


def test_functions_of_every_kind_are_verified_and_timed(bench, tmp_path, monkeypatch):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/my_kernels.py").write_text(textwrap.dedent(LOOP))
    monkeypatch.syspath_prepend(tmp_path / "library")
    file = tmp_path / "in_a_file.py"
    file.write_text(textwrap.dedent(LOOP) + "prepare = loop\n")
    cells = notebook(
        LOOP,
        """
        import functools, my_kernels

        absolute = torch.ops.aten.abs.default

        @functools.cache
        def factor(scale):
            return absolute(torch.tensor(scale))

        def closure(scale):
            return lambda products: loop(products, factor(scale))

        class Declines:
            def __call__(self, products):
                raise NotImplementedError(f"not for {torch.backends.cudnn.__name__}")

        def broken(products):
            return products[7]  # the cell's own line

        listed = [loop, closure(1), closure(2), functools.partial(loop, scale=1), Declines(), broken]
        listed += [{"imported": my_kernels.loop}]
        """,
    )
    results = bench(SHAPES, [*cells["listed"], file, "cpu"], subject="loop")
    rows = {row["impl"]: row for row in results}
    assert {name: row["status"] for name, row in rows.items()} == {
        "loop": "ok",
        "lambda": "ok",
        "lambda-2": "wrong",
        "loop-2": "ok",
        "Declines": "unsupported",
        "broken": "failed",
        "imported": "ok",
        "in_a_file": "ok",
        "cpu": "ok",
    }
    assert "return products[7]  # the cell's own line" in rows["broken"]["note"]
    assert rows["broken"]["time_us"] is None and rows["loop"]["time_us"] > 0
    assert results.directory.parent == tmp_path / "runs"
    figure = results.figures["shapes-speedup"]
    assert (
        figure._repr_png_().startswith(b"\x89PNG") and "loop" in figure.svg.read_text()
    )


def test_only_unedited_functions_resume(bench, tmp_path, monkeypatch):
    module = tmp_path / "my_factor.py"
    module.write_text("ONE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    cell = """
        def mine(products):
            import my_factor
            return loop(products, my_factor.ONE)
    """

    def run(*cells, **options):
        return bench(SHAPES, notebook(*cells)["mine"], impl="mine", **options)

    first = run(LOOP, cell)
    assert [row["status"] for row in first] == ["ok"]
    table = first.directory / "results.csv"
    header, row = table.read_text().splitlines()
    table.write_text(f"{header},card\n# my comment\n{row},007\n")
    resumed = run(LOOP, cell + "    unrelated = 1", resume=True)
    assert resumed == [first[0] | {"card": "007"}]
    with pytest.raises(ValueError, match="is another run: .*mine"):
        run(LOOP.replace("* scale", "* scale * 2"), cell, resume=True)
    module.write_text("ONE = 1 + 1\n")
    with pytest.raises(ValueError, match="is another run: .*mine"):
        run(LOOP, cell, resume=True)
    assert len(list(first.directory.glob("inputs/*/prepare.py"))) == 1


def test_rows_keep_their_types_and_text(bench, tmp_path):
    (tmp_path / "1e3.csv").write_text("m,n,k\n2,3,4\n")
    names = ["007", "=x", "'=y", "'z", "#1", "no", "nan", 'é, "q"']
    rows = [{"group": name, "m": 8, "n": 4.0, "k": 2, "beta": None} for name in names]
    rows[0] |= {"dtype": torch.bfloat16, "trans_b": True, "calls": 3}
    workload = [
        tmp_path / "1e3.csv",
        rows,
        {"pair": torch.tensor(SHAPES * 2)},
        (5, 6, 7),
    ]
    results = bench(workload, "cpu", no_tuning=True, emulate=False, out="here")
    assert results.directory == tmp_path / "here"
    assert [row["group"] for row in results] == ["2x3x4", *names, "pair", "5x6x7"]
    assert results[0]["suite"] == "1e3" and results[-2]["products"] == 2
    row = results[1]
    assert (row["dtype"], row["calls"], row["flop"], row["power_w"]) == (
        "bf16",
        3,
        128,
        None,
    )
    types = [type(row[column]) for column in ("flop", "time_us", "noisy")]
    assert types == [int, float, bool]


def test_pandas_gives_the_workload_and_takes_the_rows(bench):
    pandas = pytest.importorskip("pandas")
    shapes = {"group": ["007", "b"], "m": [8, 4], "n": 4, "k": 2, "count": [2, None]}
    results = bench(pandas.DataFrame(shapes).set_index("group"), "cpu")
    table = pandas.DataFrame(results)
    assert table[["group", "products"]].values.tolist() == [["007", 2], ["b", 1]]
    assert table.time_us.dtype == float


def test_a_series_is_read_by_its_labels_and_a_group_may_be_named_m():
    pandas = pytest.importorskip("pandas")
    row = pandas.DataFrame({"k": [2], "m": [8], "n": [4], "trans_a": [True]}).iloc[0]
    assert split_workload([row])[1].split() == ["k,m,n,trans_a", "2,8,4,T"]
    groups = {"S": [(1, 2, 3)], "M": (4, 5, 6)}
    assert split_workload(groups)[1].split() == ["m,n,k,group", "1,2,3,S", "4,5,6,M"]


@pytest.mark.parametrize(
    "workload, implementations, options, error, message",
    [
        (SHAPES, [], {"devise": "cpu"}, ValueError, "(?s)'--devise'.*'--device'"),
        (SHAPES, "wavefil", {}, ValueError, "wavefil"),
        ([(1, 2, -3)], [], {}, ValueError, "row 1 of the shapes.*-3"),
        ([], [], {}, ValueError, "SUITE"),
        ([(1, 2)], [], {}, TypeError, r"has \(1, 2\)"),
        ({"a": "vgg16"}, [], {}, TypeError, "group 'a' has 'vgg16'"),
        (SHAPES, [7], {}, TypeError, "7 is not a function"),
        (SHAPES, {"ours": "wavefill"}, {}, ValueError, "cannot be renamed"),
        (SHAPES, [{"a": abs}, {"a": "a.py"}], {}, ValueError, "two .* `a`"),
        (SHAPES, abs, {"python": "python3"}, ValueError, "leave out `python`"),
        (SHAPES, [], {"resume": True}, ValueError, "no run to resume"),
        (SHAPES, [], {"command": "absent"}, FileNotFoundError, "`absent` was not"),
        (SHAPES, [], {"command": "true"}, RuntimeError, "too old"),
    ],
)
def test_bad_usage_raises_and_leaves_no_run(
    bench, tmp_path, workload, implementations, options, error, message
):
    with pytest.raises(error, match=message):
        bench(workload, implementations, **options)
    assert not list(tmp_path.glob("runs/*"))


def test_what_cannot_be_sent_is_named(bench):
    cells = notebook(
        """
        import threading
        guard = threading.Lock()
        def helper():
            return lambda: guard.acquire()
        def mine(products):
            return helper()
        """
    )
    with pytest.raises(TypeError, match="`mine` cannot .* `helper` uses `guard`"):
        bench(SHAPES, cells["mine"])


def test_progress_is_shown_and_an_interrupt_keeps_the_rows(
    bench, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    table = tmp_path / "out/results.csv"

    def interrupt():
        for _ in range(6000):
            if table.exists() and table.read_text().count("\n") > 3:
                return os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.01)

    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt, match="resume=True") as raised:
        bench(SHAPES * 1000, "cpu", out="out")
    results = raised.value.results
    assert 3 <= len(results) < 1000 and results.figures
    assert len(results) == table.read_text().count("\n") - 1
    printed = capsys.readouterr().out
    assert "/1000" in printed and "\x1b" not in printed


def in_another_process(prepare, tmp_path, **environment):
    """Loads the function's plug-in as the worker does, and returns what it returns, through JSON."""
    file = tmp_path / "prepare.py"
    file.write_text(plugin_source("mine", prepare))
    program = f"""
        import json, runpy, sys
        result = runpy.run_path({str(file)!r})["prepare"]()
        assert "wavefill" not in sys.modules
        print(json.dumps(result), file=sys.stderr)
    """
    return json.loads(run_python(program, **environment).splitlines()[-1])


def test_a_compiled_function_keeps_its_options(tmp_path):
    cells = notebook(
        """
        import torch
        graphs = []
        def backend(graph, inputs):
            graphs.append(len(inputs))
            return graph

        def twice(x):
            return x * FACTOR
        FACTOR = 2

        @torch.compile(backend=backend, dynamic=True)
        def square(x):
            return twice(x @ x)

        @torch.compile(backend="eager", fullgraph=True)
        def breaks(x):
            torch._dynamo.graph_break()

        def prepare():
            sums = [square(torch.ones(n, n)).sum().item() for n in (2, 3)]
            try:
                breaks(torch.ones(1))
            except torch._dynamo.exc.Unsupported:
                return sums, len(graphs)
        """
    )
    assert in_another_process(cells["prepare"], tmp_path) == [[16, 54], 1]


KERNELS = (
    """
    import torch, triton, triton.language as tl
    from triton.language import cdiv
    FACTOR, SIZE = tl.constexpr(3), tl.constexpr(4)

    @triton.jit
    def scaled(x, by: tl.constexpr = FACTOR):
        return x * by
    """,
    """
    @triton.autotune([triton.Config({"BLOCK": 8})], key=[], restore_value=["x"])
    @triton.heuristics({"N": lambda arguments: arguments["x"].numel()})
    @triton.jit(do_not_specialize=["x"])
    def kernel(x, N: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(x + at, scaled(tl.load(x + at, at < N)) + cdiv(7, SIZE), at < N)
    """,
)


def test_a_cells_triton_kernel_runs_in_the_interpreter(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    cell = """
        def prepare():
            kernel[(1,)](x := torch.arange(3.0))
            return x.tolist()
    """
    assert in_another_process(notebook(*KERNELS, cell)["prepare"], tmp_path) == [
        2,
        5,
        8,
    ]


def test_a_cells_triton_kernel_compiles_for_a_gpu(tmp_path):
    pytest.importorskip("triton")
    cell = """
        from triton.backends.compiler import GPUTarget
        def prepare():
            types = {"x": "*fp32", "N": "constexpr", "BLOCK": "constexpr"}
            source = triton.compiler.ASTSource(kernel.fn.fn, types, {"N": 3, "BLOCK": 8})
            compiled = triton.compile(source, target=GPUTarget("hip", "gfx942", 64))
            return kernel.fn.fn.do_not_specialize, compiled.asm["amdgcn"]
    """
    prepare = notebook(*KERNELS, cell)["prepare"]
    kept, assembly = in_another_process(
        prepare, tmp_path, TRITON_CACHE_DIR=str(tmp_path)
    )
    assert kept == ["x"] and "gfx942" in assembly and "_store_dword" in assembly
