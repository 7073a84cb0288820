"""Whole models on the device, with no operator on the CPU, against the same models on the CPU."""

import copy
import gc
import os
from pathlib import Path

import pytest
import torch
from models import FULL, SMALL

pytestmark = pytest.mark.usefixtures("ocl")

TASKS = SMALL | FULL
NAMES = [*SMALL, *(pytest.param(name, marks=pytest.mark.slow) for name in FULL)]
STEPS, TOLERANCE = 10, 1e-3


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.setenv("WAVEFILL_FALLBACK", "error")


def model_and_batch(name, *placement):
    """The model and its batch, with the same values on any device."""
    torch.manual_seed(0)
    model, batch = TASKS[name].model(), TASKS[name].batch()
    moved = [
        tensor.to(*placement) if tensor.is_floating_point() else tensor.to(placement[0])
        for tensor in batch
    ]
    return model.to(*placement), moved


def stepper(name, optimizer_name, model, batch):
    task, (*inputs, target) = TASKS[name], batch
    if optimizer_name == "sgd":
        optimizer = torch.optim.SGD(
            model.parameters(), task.sgd_rate, 0.9, weight_decay=1e-4
        )
    else:
        optimizer = torch.optim.Adam(model.parameters(), task.adam_rate)

    def step():
        optimizer.zero_grad()
        loss = task.loss(model(*inputs), target)
        loss.backward()
        if name == "lstm":
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        return loss.item()

    return step


def losses(name, optimizer_name, *placement):
    step = stepper(name, optimizer_name, *model_and_batch(name, *placement))
    return torch.tensor([step() for _ in range(STEPS)], dtype=torch.float64)


def difference(ours, expected):
    """The largest error: absolute, or relative where a loss is below one."""
    return ((ours - expected).abs() / expected.clamp(max=1)).max().item()


def assert_near(ours, expected, tolerance, floor=0.0, label=""):
    error, size = (ours.cpu() - expected).norm(), expected.norm()
    assert error <= tolerance * max(size, floor), (
        f"{label}: {error:.3g} off, of {size:.3g}"
    )


@pytest.mark.parametrize("name", NAMES)
def test_inference_gives_the_cpus_outputs(name):
    model, (*inputs, _) = model_and_batch(name, "cpu")
    with torch.no_grad():
        # With the statistics of a batch, a deep model's outputs still depend on its inputs.
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        model(*inputs)
        expected = model.eval()(*inputs)
        ours = copy.deepcopy(model).to("ocl")(*(tensor.to("ocl") for tensor in inputs))
    if isinstance(ours, torch.Tensor):
        ours, expected = [ours], [expected]
    for actual, wanted in zip(ours, expected, strict=True):
        assert actual.device.type == "ocl"
        assert_near(actual, wanted, 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_every_gradient_and_running_statistic_is_the_cpus(name):
    """Comparing losses is not enough: Adam ignores a gradient's scale, and small parameters hardly count."""

    def after_backward(*placement):
        model, (*inputs, target) = model_and_batch(name, *placement)
        TASKS[name].loss(model(*inputs), target).backward()
        return {key: parameter.grad for key, parameter in model.named_parameters()} | {
            key: buffer.double() if placement[0] == "cpu" else buffer
            for key, buffer in model.named_buffers()
        }

    # In f32, a deep model has some ReLU whose input rounds to the other side of zero.
    dtype, tolerance = (torch.float64, 1e-9) if name in FULL else (torch.float32, 1e-4)
    ours, expected = after_backward("ocl", dtype), after_backward("cpu", dtype)
    for key, actual in ours.items():
        assert_near(actual, expected[key], tolerance, floor=1e-4, label=key)


@pytest.mark.parametrize("optimizer_name", ["sgd", "adam"])
@pytest.mark.parametrize("name", NAMES)
def test_losses_follow_the_cpus(name, optimizer_name):
    ours, expected = (
        losses(name, optimizer_name, "ocl"),
        losses(name, optimizer_name, "cpu"),
    )
    print(
        f"{name}, {optimizer_name}: the loss goes from {expected[0]:.3f} to {expected[-1]:.3f}, "
        f"and differs by {difference(ours, expected):.1e}"
    )
    assert difference(expected[-1], expected[0]) > 50 * TOLERANCE, (
        "the model hardly learns"
    )
    assert difference(ours, expected) <= TOLERANCE


@pytest.mark.parametrize("name", ["narrow_resnet", "lstm"])
def test_training_repeats_bit_for_bit(name):
    assert torch.equal(losses(name, "sgd", "ocl"), losses(name, "sgd", "ocl"))


def memory():
    """The bytes that tensors hold, that are reserved from the driver, and that are resident in RAM."""
    gc.collect()
    torch.ocl.synchronize()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return (
        torch.ocl.memory_allocated(),
        torch.ocl.memory_reserved(),
        pages * os.sysconf("SC_PAGESIZE"),
    )


@pytest.mark.parametrize(
    ("name", "optimizer_name"),
    [
        ("super_resolution", "sgd"),
        *(pytest.param(name, "adam", marks=pytest.mark.slow) for name in SMALL),
    ],
)
def test_memory_stays_flat_over_a_thousand_steps(name, optimizer_name):
    gc.collect()
    torch.ocl.empty_cache()
    step = stepper(name, optimizer_name, *model_and_batch(name, "ocl"))
    for _ in range(20):
        step()
    allocated, reserved, resident = memory()
    for _ in range(1000):
        step()
    now_allocated, now_reserved, now_resident = memory()
    print(
        f"{name}: {allocated} allocated, {reserved} reserved, RSS grew by {now_resident - resident}"
    )
    assert (now_allocated, now_reserved) == (allocated, reserved)
    # A step has more than 40 launches, so this is less than 32 bytes for each.
    assert now_resident - resident < 1 << 20


def test_a_model_keeps_its_parameters_when_it_moves():
    model = SMALL["lstm"].model()
    weight = model.embed.weight
    for device in ("ocl", "cpu"):
        model.to(device)
        assert model.embed.weight is model.decode.weight is weight
        assert weight.device.type == device
