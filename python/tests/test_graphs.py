"""Streams and captured graphs: on a GPU, and on the fake runtimes of tests/cli/fake.

As a program, it runs the fake runtime's side, which must not share a process with a real runtime.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from gpu_cases import (
    DEVICE,
    HAS_GPU,
    assert_matches,
    by_loop,
    clear_plans,
    offsets,
    poisoned_memory,
    with_reference,
    integers,
)
from torch.testing import assert_close
from wavefill import GRU, LSTM, _plans, grouped, grouped_mm, rnn

NO_KERNELS = 77


def replay_lists(capture):
    a = [integers(1 + at, 5) for at in range(30)]
    b = [integers(5, 30 - at) for at in range(30)]
    c, replay = capture(lambda: grouped_mm(a, b))
    for _ in range(2):
        a[25].add_(1)
        replay()
        assert_close(c, [x @ y for x, y in zip(a, b)], atol=0, rtol=0)


def replay_experts_with_their_gradients(capture):
    a, b = integers(20, 6).requires_grad_(), integers(3, 6, 4).requires_grad_()
    offs, grad_c = offsets(0, 0, 0), integers(20, 4)

    def step(multiply):
        c = multiply(a, b, offs)
        return c.detach(), *torch.autograd.grad(c, (a, b), grad_c)

    results, replay = capture(lambda: step(grouped_mm))
    for ends in (5, 5, 20), (1, 12, 17):
        offs.copy_(offsets(*ends))
        replay()
        assert_close(results, step(by_loop), atol=0, rtol=0)


def replay_rnns(capture):
    # The GRU needs a cooperative launch, which HIP's graphs cannot capture.
    for kind, hidden in (LSTM, 8), (GRU, 256):
        ours, reference = with_reference(kind, 5, hidden, 2, bidirectional=True)
        x = torch.randn(6, 1, 5, device=DEVICE)
        results, replay = capture(lambda: ours(x))
        for _ in range(2):
            x.normal_()
            ours.weight_hh_l1_reverse.neg_(), reference.weight_hh_l1_reverse.neg_()
            replay()
            assert_matches(results, reference, x)


REPLAYS = [replay_lists, replay_experts_with_their_gradients, replay_rnns]
needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="it needs a GPU")


@needs_a_gpu
@pytest.mark.parametrize("replays", REPLAYS)
def test_graphs_on_a_gpu(replays):
    def capture(call):
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            call()
        torch.cuda.current_stream().wait_stream(side)
        clear_plans()
        with torch.cuda.graph(graph, stream=side):
            results = call()
        clear_plans()
        return results, graph.replay

    replays(capture)


@needs_a_gpu
def test_work_queues_behind_the_current_streams():
    (ours, reference), x = with_reference(GRU, 8, 8), torch.zeros(4, 8, device=DEVICE)
    ours(x), grouped_mm([x], [x.T]), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        results, (c,) = ours(x), grouped_mm([x], [x.T])
        assert not torch.cuda.current_stream().query(), "a call waited"
    torch.cuda.synchronize()
    assert c.eq(8).all()
    assert_matches(results, reference, x)


@pytest.mark.skipif(HAS_GPU, reason="the GPU itself is tested")
def test_graphs_on_the_fake_runtimes(tmp_path):
    fake = Path(__file__).parents[2] / "tests/cli/fake"
    sources = [fake / f"{name}.cpp" for name in ("runtime", "layers", "recurrent")]
    library = tmp_path / "lib/libamdhip64.so.7"
    library.parent.mkdir()
    flags = ["-std=c++17", "-shared", "-fPIC", "-pthread", "-DFAKE_ROCM=7"]
    # Cargo generates the real file. Only networks call these, and none runs here.
    (tmp_path / "pointwise.inc").write_text(
        "float function(unsigned, float, float, float) { abort(); }\n"
        "float arithmetic(unsigned, float, float, float) { abort(); }\n"
    )
    subprocess.run(
        ["c++", *flags, f"-I{tmp_path}", *sources, "-o", library], check=True
    )
    library.with_name("libcuda.so.1").symlink_to(library)
    done = subprocess.run([sys.executable, __file__, library], check=False)
    if done.returncode == NO_KERNELS:
        pytest.skip("the library was built for no AMD or NVIDIA GPU that is tried")
    assert done.returncode == 0


class FakeGpu:
    """CPU tensors pass for a GPU's, since the fake runtime's memory is the host's."""

    def __init__(self, runtime, name):
        self.runtime, self.graph = runtime, ctypes.c_void_p()
        self.default, self.side = ctypes.c_void_p(), ctypes.c_void_p()
        for stream in self.default, self.side:
            runtime.hipStreamCreateWithFlags(ctypes.byref(stream), 0)
        self.current = self.default
        self.target = _plans.Target(
            name, lambda: self.current.value, lambda: self.current is self.side
        )

    @contextlib.contextmanager
    def capturing(self):
        slow_calls = ctypes.c_int.in_dll(self.runtime, "fake_slow_calls")
        before, self.current, global_mode = slow_calls.value, self.side, 0
        self.runtime.hipStreamBeginCapture(self.side, global_mode)
        yield
        assert not self.runtime.hipStreamEndCapture(self.side, ctypes.byref(self.graph))
        assert slow_calls.value == before, "a call allocated or waited"
        self.current = self.default

    def capture(self, call):
        # As PyTorch's allocator does, the graph keeps the memory of the capture's tensors.
        with self.capturing(), poisoned_memory() as pool:
            results = call()
            clear_plans()
        assert results[0].isnan().all(), "a call ran on another stream"
        return results, lambda pool=pool: self.runtime.hipGraphLaunch(self.graph, None)


def run_on_fake_gpu(fake_gpu):
    grouped.target_of_products = rnn.target_of = lambda _: fake_gpu.target
    clear_plans()
    with fake_gpu.capturing(), pytest.raises(RuntimeError, match="before the capture"):
        grouped_mm([integers(1, 1)], [integers(1, 1)])
    assert grouped_mm([torch.ones(1, 2)], [torch.ones(2, 1)])[0] == 2
    for replays in REPLAYS:
        replays(fake_gpu.capture)

    (ours, reference), x = with_reference(GRU, 5, 256), torch.randn(6, 5)
    os.environ["FAKE_FAULT"] = "stuck"
    ours(x)
    del os.environ["FAKE_FAULT"]
    with pytest.raises(RuntimeError, match="gave up waiting"):
        ours(x)
    assert_matches(ours(x), reference, x)


def main(library):
    runtime, has_run = ctypes.CDLL(library), False
    os.environ["ROCM_PATH"] = os.environ["CUDA_PATH"] = str(Path(library).parents[1])
    for name, arch in ("hip:1", "gfx942"), ("cuda:1", "sm_90"):
        os.environ["FAKE_ARCH"] = f"{arch},{arch}"
        try:
            run_on_fake_gpu(FakeGpu(runtime, name))
            has_run = True
        except RuntimeError as error:
            if "this build has no kernels" not in str(error):
                raise
    return 0 if has_run else NO_KERNELS


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
