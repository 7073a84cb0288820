"""`torch.ocl`: devices, memory, saving, and use with threads and other processes."""

import copy
import io
import pickle
import threading
import warnings

import pytest
import torch
from processes import run_python
from torch.utils.data import DataLoader

pytestmark = pytest.mark.usefixtures("ocl")


def test_a_device_that_is_not_there_is_named(ocl):
    beyond = ocl.device_count()
    for call in (
        lambda: torch.empty(0, device=f"ocl:{beyond}"),
        lambda: ocl.set_device(beyond),
        lambda: ocl.get_device_name(beyond),
        lambda: ocl.get_rng_state(beyond),
        lambda: ocl.memory_allocated(beyond),
    ):
        with pytest.raises((RuntimeError, ValueError), match=f"no device ocl:{beyond}"):
            call()
    with pytest.raises(ValueError, match="expected an ocl device"):
        ocl.synchronize("cpu")
    assert ocl.current_device() == 0 and ocl.get_device_name()


def test_each_thread_has_a_current_device(ocl, second_device):
    seen = []
    with ocl.device(1):
        assert torch.empty(1, device="ocl").device == second_device
        thread = threading.Thread(target=lambda: seen.append(ocl.current_device()))
        thread.start()
        thread.join()
    assert (seen, ocl.current_device()) == ([0], 0)


def test_gradients_cross_between_devices(ocl, second_device):
    x = torch.tensor([1.0, 2.0], device="ocl", requires_grad=True)
    before = ocl.memory_allocated(second_device)
    there = x.to(second_device)
    assert ocl.memory_allocated(second_device) > before
    (there * there).backward(torch.tensor([1.0, 3.0], device=second_device))
    assert x.grad.device == x.device and x.grad.tolist() == [2, 12]
    with pytest.raises(RuntimeError, match="same device.*ocl:0 and on ocl:1"):
        x + there


def test_memory_is_counted_cached_and_given_back(ocl):
    ocl.empty_cache()
    ocl.reset_peak_memory_stats()
    allocated, reserved, size = ocl.memory_allocated(), ocl.memory_reserved(), 100 << 20
    block = torch.empty(size, dtype=torch.uint8, device="ocl")
    assert ocl.memory_allocated() == allocated + size
    del block
    asked = ocl.memory_stats()["num_device_alloc"]
    torch.empty(size, dtype=torch.uint8, device="ocl")
    assert ocl.memory_stats()["num_device_alloc"] == asked
    assert ocl.memory_allocated() == allocated == ocl.max_memory_allocated() - size
    ocl.empty_cache()
    assert ocl.memory_reserved() == reserved <= ocl.max_memory_reserved() - size


def test_a_failed_resize_leaves_the_tensor():
    x = torch.tensor([1.0, 2.0], device="ocl")
    with pytest.raises(torch.OutOfMemoryError, match="out of memory on OpenCL"):
        x.resize_(1 << 45)
    assert x.tolist() == [1, 2]


def test_a_process_recovers_from_full_memory_and_ends_with_work_queued():
    code = """
        import pytest, torch, wavefill.ocl
        held = []
        with pytest.raises(torch.OutOfMemoryError):
            for _ in range(20):
                held.append(torch.empty(1 << 20, device="ocl"))
        assert len(held) == 16
        with pytest.raises(torch.OutOfMemoryError):
            held[0] + held[1]
        held.clear()
        x = torch.ones(3 << 20, device="ocl", requires_grad=True)
        (x * x).backward(x.detach())
    """
    errors = run_python(code, WAVEFILL_OPENCL_MEMORY=str(64 << 20))
    assert "Error" not in errors and "terminate" not in errors


@pytest.mark.parametrize("is_zip", [True, False])
def test_saved_views_come_back_on_their_device_and_share_memory(is_zip):
    base = torch.arange(12.0).to("ocl")
    file = io.BytesIO()
    saved = {"base": base, "view": base.view(3, 4).T[1:], "none": base[:0].clone()}
    torch.save(saved, file, _use_new_zipfile_serialization=is_zip)
    for location, device in (
        (None, "ocl:0"),
        ("cpu", "cpu"),
        ({"ocl:0": "cpu"}, "cpu"),
    ):
        file.seek(0)
        # Newer releases read the old format only as a whole pickle.
        loaded = torch.load(file, map_location=location, weights_only=is_zip)
        assert {str(tensor.device) for tensor in loaded.values()} == {device}
        assert loaded["view"].stride() == (1, 4) and loaded["none"].numel() == 0
        assert loaded["view"].data_ptr() == loaded["base"].data_ptr() + 4
        assert loaded["base"].tolist() == base.tolist()


def test_a_saved_cpu_tensor_loads_onto_any_device(second_device):
    file = io.BytesIO()
    torch.save(torch.tensor([1, 2]), file)
    file.seek(0)
    loaded = torch.load(file, map_location=second_device)
    assert (loaded.device, loaded.tolist()) == (second_device, [1, 2])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]
)
def test_a_modules_copy_has_memory_of_its_own(duplicate):
    layer = torch.nn.Linear(2, 3).to("ocl")
    weight = duplicate(layer).weight
    assert weight.is_ocl and weight.data_ptr() != layer.weight.data_ptr()
    assert weight.tolist() == layer.weight.tolist()


@pytest.mark.slow
def test_a_tensor_prints_as_on_the_cpu():
    x = torch.tensor([0.5, -torch.inf, 300])
    assert repr(x.to("ocl")) == repr(x)[:-1] + ", device='ocl:0')"


def test_a_non_blocking_copy_has_its_values_at_once():
    x = torch.arange(5.0)
    pinned = x.pin_memory()
    assert pinned[1:].is_pinned() and not x.is_pinned()
    there = pinned.to("ocl", non_blocking=True)
    pinned.zero_()
    assert torch.equal(there.to("cpu", non_blocking=True), x)


def test_events_time_the_stream(ocl):
    start, end = (torch.Event("ocl", enable_timing=True) for _ in range(2))
    start.record()
    end.record(ocl.current_stream())
    assert end.query() and start.elapsed_time(end) >= 0


def to_device(batch):
    return torch.tensor(batch).to("ocl").cpu()


def test_forked_workers_load_data_but_cannot_use_the_device():
    inherited = torch.tensor([1.0], device="ocl")
    options = {"batch_size": 2, "num_workers": 1, "multiprocessing_context": "fork"}
    batches = list(DataLoader(range(4), pin_memory=True, **options))
    assert all(batch.is_pinned() for batch in batches)
    assert torch.cat(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="`spawn` start method"):
        list(DataLoader(range(4), collate_fn=to_device, **options))
    assert inherited.item() == 1


def test_an_operator_without_a_kernel_warns_once_and_runs(monkeypatch):
    monkeypatch.setenv("WAVEFILL_FALLBACK", "warn")
    x = torch.rand(2, 3)
    there = x.to("ocl")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = torch.special.airy_ai(there)
        torch.special.airy_ai(there, out=(out := there.new_empty(0)))
    assert len(caught) == 1 and "aten::special_airy_ai" in str(caught[0].message)
    for tensor in (result, out):
        assert tensor.is_ocl and torch.equal(tensor.cpu(), torch.special.airy_ai(x))


@pytest.mark.parametrize(
    ("setting", "error", "text"),
    [
        ("error", NotImplementedError, "aten::digamma.* would run on the CPU"),
        ("never", ValueError, "WAVEFILL_FALLBACK is `never`, and not warn or error"),
    ],
)
def test_the_fallback_can_be_refused(monkeypatch, setting, error, text):
    monkeypatch.setenv("WAVEFILL_FALLBACK", setting)
    with pytest.raises(error, match=text):
        torch.empty(1, device="ocl").digamma()
