"""`--plugin NAME=file.py`, through the command, with none of this package on the path."""

import csv
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from conftest import wavefill_command

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]
LOOP = """
import torch

def prepare(products):
    def run():
        for p in products:
            torch.mm(p.a, p.b, out=p.c)
    return run
"""


class Sandbox:
    def __init__(self, folder):
        self.folder, self.plugins = folder, []
        self.write("s.csv", "group,m,n,k,count\nsmall,5,16,64,2\nsmall,9,16,64,1\n")
        hidden = ("PYTHONPATH", "CONDA_PREFIX", "VIRTUAL_ENV", "LD_LIBRARY_PATH")
        self.variables = {
            name: value for name, value in os.environ.items() if name not in hidden
        }
        self.variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def plugin(self, name, more="", file=None):
        """`more` follows LOOP, whose `prepare` it can call as `loop`."""
        file = file or f"{name}.py"
        self.write(file, f"{LOOP}\nloop = prepare\n{textwrap.dedent(more)}")
        self.plugins.append((name, file))

    def wavefill(self, arguments, status=0):
        done = subprocess.run(
            [wavefill_command(), *arguments.split()],
            cwd=self.folder,
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def flags(self):
        files = " ".join(f"--plugin {name}={file}" for name, file in self.plugins)
        return f"{files} --impl {','.join(name for name, _ in self.plugins)}"

    def run(self, arguments="s.csv --device cpu", status=0):
        """The rows by implementation and group."""
        self.said = self.wavefill(f"run {arguments} {self.flags()} --out out", status)
        with (self.folder / "out/results.csv").open() as file:
            return {(row["impl"], row["group"]): row for row in csv.DictReader(file)}

    def libraries(self):
        return json.loads((self.folder / "out/run.json").read_text())["libraries"]


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def test_a_plugin_is_verified_timed_plotted_and_resumed(sandbox):
    sandbox.plugin("mine", "import ops.helper")
    sandbox.write("ops/helper.py", "")
    row = sandbox.run("s.csv --device cpu --subject mine --baseline cpu")[
        "mine", "small"
    ]
    assert (row["status"], row["timing"]) == ("ok", "wall") and float(
        row["time_us"]
    ) > 0
    assert "includes Python's time" in row["note"]
    assert (
        "Speed-up of mine" in sandbox.said
        and "of mine include Python's" in sandbox.said
    )
    assert "\nmine\n" in (sandbox.folder / "out/s-throughput.svg").read_text()
    assert f"torch {torch.__version__}" in sandbox.libraries()["plug-in mine"]

    results = sandbox.folder / "out/results.csv"
    lines = results.read_text().splitlines(keepends=True)
    results.write_text("".join(line for line in lines if ",mine," not in line))
    sandbox.wavefill("run --resume --out out")
    assert results.read_text().count(",mine,") == 1
    sandbox.write("ops/helper.py", "TILE = 64")
    assert "plug-in mine" in sandbox.wavefill("run --resume --out out", status=2)


def test_every_type_layout_and_scale_reaches_the_plugin(sandbox):
    shutil.copy(REPOSITORY / "tests/cli/fused.csv", sandbox.folder)
    plugin = HERE / "plugins/dequantising.py"
    # The Python is named by its environment's folder, and is not on PATH.
    sandbox.variables["PATH"] = os.defpath
    flags = f"--device cpu --plugin {plugin} --impl dequantising --python {sys.prefix}"
    assert sandbox.wavefill(f"check fused.csv {flags}").count("  verified") == 11


def test_variants_declining_views_and_neighbouring_modules(sandbox):
    sandbox.write(
        "s.csv",
        "group,m,n,k,count\nsmall,5,64,64,2\nsmall,9,64,64,1\nodd,3,3,3,1\nodd,2,3,3,1\n",
    )
    sandbox.plugin(
        "variants",
        """
        import time
        def prepare(products):
            run = loop(products)
            return {"slow": lambda: (time.sleep(0.01), run()), "fast": run}
        """,
    )
    sandbox.plugin(
        "views",
        """
        def prepare(products):
            a, b, c = products.cat("a"), products.stack("b"), products.cat("c")
            sizes = [p.m for p in products]
            def run():
                for rows, weights, out in zip(a.split(sizes), b, c.split(sizes), strict=True):
                    torch.mm(rows, weights, out=out)
            return run
        """,
    )
    for folder in ("old", "new"):
        sandbox.write(f"{folder}/kernel.py", f"NAME = {folder!r}")
        sandbox.write(f"{folder}/ops/gemm.py", f"NAME = {folder!r}")
        sandbox.plugin(
            folder,
            f"""
            import kernel, ops.gemm
            def prepare(products):
                inner = loop(products)
                def run():
                    from kernel import NAME
                    assert NAME == kernel.NAME == ops.gemm.NAME == {folder!r}
                    inner()
                return run
            """,
            file=f"{folder}/plugin.py",
        )
    rows = sandbox.run("s.csv --device cpu --cache cold --cache-mib 1")
    assert rows["variants", "small"]["note"].startswith("variant fast")
    declined = rows.pop(("views", "odd"))
    assert (
        declined["status"] == "unsupported"
        and "`a` do not lie in memory as one" in declined["note"]
    )
    assert [row["status"] for row in rows.values()] == ["ok"] * 7


def test_a_plugin_that_goes_wrong_loses_its_own_row_and_no_other(sandbox):
    sandbox.write("s.csv", "group,m,n,k,beta\nsmall,5,16,64,0\n")
    mistakes = {
        "raises": (
            "lambda products: lambda: [][0]",
            "failed",
            'raises.py", line 11, in <lambda>',
        ),
        "forgets": ("lambda products: None", "failed", "must return a function"),
        "assigns": (
            "lambda ps: lambda: setattr(ps[0], 'c', ps[0].a)",
            "failed",
            "out=p.c",
        ),
        "caches": (
            "lambda ps: lambda c=__import__('functools').cache(ps[0].a.mm): ps[0].c.copy_(c(ps[0].b))",
            "wrong",
            "it must read them in every `run`",
        ),
        "scribbles": (
            "lambda ps: lambda: (loop(ps)(), ps[0].a.zero_())",
            "wrong",
            "changed A or B",
        ),
        "right": ("loop", "ok", ""),
    }
    for name, (prepare, _, _) in mistakes.items():
        sandbox.plugin(name, f"prepare = {prepare}")
    rows = sandbox.run(status=1)
    for name, (_, status, note) in mistakes.items():
        assert (
            rows[name, "small"]["status"] == status
            and note in rows[name, "small"]["note"]
        ), name
    traceback = rows["raises", "small"]["note"]
    assert (
        traceback.startswith("Traceback")
        and "[][0]" in traceback
        and "wavefill_host" not in traceback
    )
    assert traceback.endswith("IndexError: list index out of range")


def test_what_a_wrong_plugin_ignored_is_named_and_an_autotuner_may_repeat_its_first_call(
    sandbox,
):
    sandbox.write("s.csv", "group,m,n,k,beta\nsmall,5,16,64,1\n")
    sandbox.plugin(
        "tunes",
        """
        def prepare(products):
            repeats = [3]
            def run():
                for p in products * (repeats.pop() if repeats else 1):
                    p.c.addmm_(p.a, p.b)
            return run
        """,
    )
    sandbox.plugin("ignores")
    said = sandbox.wavefill(f"check s.csv --device cpu {sandbox.flags()}", status=1)
    assert "it never read the products' beta" in said and said.count("  verified") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("import lost_module", 'k.py", line 1, in <module>'),
        ("", "does not define a function `prepare"),
    ],
)
def test_a_file_that_does_not_load_is_refused_before_anything_is_written(
    sandbox, text, cause
):
    sandbox.write("k.py", text)
    assert cause in sandbox.wavefill(
        "run s.csv --device cpu --plugin k=k.py --impl k --out out", status=2
    )
    assert not (sandbox.folder / "out").exists()


def test_a_module_that_another_plugin_has_imported_from_elsewhere_is_refused(sandbox):
    for name in ("old", "new"):
        sandbox.write(f"{name}_source/kernel.py", "")
        sandbox.plugin(
            name, f"import sys; sys.path.insert(0, '{name}_source'); import kernel"
        )
    said = sandbox.wavefill(f"check s.csv --device cpu {sandbox.flags()}", status=2)
    assert "would import `kernel` from new_source/kernel.py" in said


def test_each_group_starts_afresh_and_children_and_exit_handlers_behave_as_in_a_script(
    sandbox,
):
    sandbox.write("s.csv", "m,n,k\n3,4,5\n6,4,5\n7,4,5\n")
    sandbox.plugin(
        "k",
        """
        import atexit, os, subprocess, weakref
        atexit.register(print, "exit handler")
        assert os.path.samefile("/dev/stdin", os.devnull)
        child = subprocess.Popen(["sleep", "600"])
        child.terminate()
        child.wait(60)

        def backend(graph, inputs):
            assert not any(isinstance(x, torch.SymInt) for x in inputs)
            return graph
        multiply = torch.compile(lambda a, b: a @ b, backend=backend)
        cycles = weakref.WeakSet()

        def prepare(products):
            [p] = products
            assert not cycles
            if p.m == 3:
                def cycle():
                    return cycle
                cycles.add(cycle)
                raise NotImplementedError
            return lambda: p.c.copy_(multiply(p.a, p.b))
        """,
    )
    said = sandbox.wavefill(f"check s.csv --device cpu {sandbox.flags()}")
    assert said.count("  verified") == 2 and said.count("exit handler") == 1


def test_a_python_without_pytorch_is_named(sandbox):
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", sandbox.folder / "bare"],
        check=True,
    )
    sandbox.plugin("k")
    said = sandbox.wavefill(f"check s.csv {sandbox.flags()} --python bare", status=2)
    assert "bare/bin/python3 has no PyTorch" in said


@pytest.fixture(scope="module")
def fake_hip(tmp_path_factory):
    library = tmp_path_factory.mktemp("rocm") / "lib/libamdhip64.so.7"
    library.parent.mkdir()
    flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-DFAKE_ROCM=7"]
    # Only the runtime is needed, without the kernels of networks.
    unused = library.with_name("unused.cpp")
    unused.write_text(
        "void compute_layers(const struct Launch&) {} void compute_recurrence(const struct Recurrence&, bool) {}"
    )
    subprocess.run(
        [
            "c++",
            *flags,
            REPOSITORY / "tests/cli/fake/runtime.cpp",
            unused,
            "-o",
            library,
        ],
        check=True,
    )
    return library


@pytest.fixture
def on_fake_gpu(sandbox, fake_hip):
    sandbox.variables |= {"ROCM_PATH": str(fake_hip.parents[1]), "FAKE_ARCH": "gfx942"}
    return sandbox


def test_a_gpu_needs_a_pytorch_that_is_built_for_it(on_fake_gpu):
    on_fake_gpu.plugin("k")
    said = on_fake_gpu.wavefill(
        f"check s.csv --device hip:0 {on_fake_gpu.flags()}", status=2
    )
    assert "is not built for ROCm" in said


def test_on_a_gpu_it_shares_the_runtime_and_stream_and_python_counts_unless_captured(
    on_fake_gpu, fake_hip
):
    sandbox = on_fake_gpu
    # The wheel has its own copy of the runtime, which must be taken instead of ROCM_PATH's.
    wheel = shutil.copytree(HERE / "plugins/rocm_torch", sandbox.folder / "wheel")
    (wheel / "torch/lib").mkdir()
    shutil.copy(fake_hip, wheel / "torch/lib/libamdhip64.so")
    dependencies = "lib/libtorch_global_deps.so"
    (wheel / "torch" / dependencies).symlink_to(
        Path(torch.__file__).parent / dependencies
    )
    sandbox.variables["PYTHONPATH"] = str(wheel)
    launching = """
        def prepare(products):
            def run():
                torch.cuda.launch(loop(products))
                {}
            return run
        can_be_captured = {}
        """
    sandbox.plugin("captured", launching.format("", True))
    sandbox.plugin(
        "waits", launching.format("assert torch.cuda.synchronize() == 0", True)
    )
    sandbox.plugin("eager", launching.format("", False))
    sandbox.plugin("elsewhere")
    rows = {
        name: row
        for (name, _), row in sandbox.run("s.csv --device hip:0", status=1).items()
    }

    def facts(name):
        return (
            rows[name]["status"],
            rows[name]["timing"],
            "includes Python's time" in rows[name]["note"],
        )

    assert facts("captured") == ("ok", "graph", False)
    assert facts("eager") == facts("waits") == ("ok", "queue", True)
    # Behind a gate, a call that waits for the stream would be late in every sample.
    assert (
        "no graph" in rows["waits"]["note"]
        and "may include" not in rows["waits"]["note"]
    )
    assert "did not wait for the stream" in rows["elsewhere"]["note"]
