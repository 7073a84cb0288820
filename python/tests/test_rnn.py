import copy
import pickle

import pytest
import torch
from gpu_cases import (
    DEVICE,
    HAS_GPU,
    assert_matches,
    emulating,
    poisoned_memory,
    with_reference,
)
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from wavefill import GRU, LSTM, rnn

each_kind = pytest.mark.parametrize("kind", [LSTM, GRU])


@pytest.fixture(autouse=True)
def on_the_kernels():
    with emulating():
        yield


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def state_of(kind, make):
    return (make(), make()) if kind is LSTM else make()


def check(ours, reference, *arguments, **options):
    with poisoned_memory():
        results = ours(*arguments)
    assert_matches(results, reference, *arguments, **options)


@each_kind
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 3, "bias": False},
        {"bidirectional": True, "batch_first": True},
        {"num_layers": 2, "bidirectional": True},
        {"num_layers": 2, "batch_first": True},
    ],
    ids=str,
)
def test_it_matches_torch_nn(kind, options):
    ours, reference = with_reference(kind, 7, 10, **options)
    sets, batch = (
        ours.num_layers * (1 + ours.bidirectional),
        4 if ours.batch_first else 3,
    )
    check(ours, reference, randn(4, 3, 7))
    check(
        ours, reference, randn(4, 3, 7), state_of(kind, lambda: randn(sets, batch, 10))
    )
    check(ours, reference, randn(2, 7), state_of(kind, lambda: randn(sets, 10)))


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_types(kind, dtype):
    ours, reference = with_reference(kind, 9, 16, 2, bidirectional=True, dtype=dtype)
    x = randn(3, 2, 9, dtype=dtype)
    assert ours(x)[0].dtype == dtype
    check(ours, reference, x, tolerance=2 * torch.finfo(dtype).eps)


@pytest.mark.skipif(HAS_GPU, reason="it emulates other GPUs")
@pytest.mark.parametrize("arch", ["gfx906", "sm_80", "sm_90a"])
def test_layers_whose_blocks_wait_for_each_other(arch):
    with emulating(arch):
        check(*with_reference(GRU, 3, 160, 2, bidirectional=True), randn(5, 1, 3))


def test_views_and_weights_are_read_in_place(monkeypatch):
    for copier in "dense", "_with_aligned_rows":
        monkeypatch.setattr(rnn, copier, lambda _: pytest.fail("it was copied"))
    ours, reference = with_reference(LSTM, 6, 8, 2, bidirectional=True)
    state = randn(8, 3, 4).permute(2, 1, 0), randn(1, 1, 8).expand(4, 3, 8)
    for x in (
        randn(3, 5, 6).transpose(0, 1),
        randn(5, 4, 9)[:, 1:, 2:8],
        randn(3, 6, 5).permute(2, 0, 1),
        randn(1, 3, 6).expand(5, 3, 6),
    ):
        check(ours, reference, x, state)


def test_what_cannot_be_read_in_place_is_copied():
    ours, reference = with_reference(GRU, 6, 8)
    ours.weight_ih_l0.data = ours.weight_ih_l0.T.contiguous().T
    misaligned = torch.cat([randn(1), ours.weight_hh_l0.flatten()])
    ours.weight_hh_l0.data = misaligned[1:].view(24, 8)
    check(ours, reference, randn(4, 2, 12)[..., ::2])


@each_kind
@pytest.mark.parametrize("lengths", [[5, 3, 3, 1], [2, 5, 1, 4]])
def test_packed_sequences(kind, lengths):
    is_sorted = lengths[0] == 5
    ours, reference = with_reference(
        kind, 3, 8, 2, bidirectional=True, batch_first=is_sorted
    )
    x = pack_padded_sequence(randn(5, 4, 3), lengths, enforce_sorted=is_sorted)
    check(ours, reference, x, state_of(kind, lambda: randn(4, 4, 8)))


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.weight_hh_l0.mul_(2),
        lambda module: module.weight_ih_l0.data.neg_(),
        lambda module: module.bias_hh_l0.data.fill_(1),
        lambda module: prune.l1_unstructured(module, "weight_hh_l0", 0.5),
        lambda module: module.load_state_dict(
            {k: -v for k, v in module.state_dict().items()}, assign=True
        ),
    ],
)
def test_changed_weights_are_seen(change):
    (ours, reference), x = with_reference(GRU, 3, 4), randn(3, 2, 3)
    before = ours(x)[0]
    change(ours), change(reference)
    check(ours, reference, x)
    assert not torch.equal(ours(x)[0], before)


def test_copies_of_a_module_and_inference_mode():
    (ours, reference), x = with_reference(LSTM, 3, 4), randn(3, 2, 3)
    ours(x)
    check(copy.deepcopy(ours), reference, x)
    with torch.inference_mode():
        check(pickle.loads(pickle.dumps(ours.requires_grad_())), reference, x)


def test_it_runs_outside_no_grad_and_refuses_a_backward_pass():
    (ours, reference), x = with_reference(LSTM, 3, 4), randn(3, 2, 3)
    check(ours.requires_grad_(), reference, x)
    for result in ours(x)[1][1], ours.requires_grad_(False)(x.requires_grad_())[0]:
        with pytest.raises(NotImplementedError, match="Train torch.nn's"):
            result.sum().backward()


def test_autocast_casts_the_input_and_the_weights():
    (ours, reference), x = with_reference(GRU, 3, 8), randn(3, 2, 3)
    with torch.autocast(DEVICE, torch.float16):
        results = ours(x)
    assert results[0].dtype == torch.float16
    assert_matches(results, reference, x, tolerance=2 * torch.finfo(torch.float16).eps)


@pytest.mark.slow
def test_a_compiled_model_calls_it_eagerly():
    (ours, reference), x = with_reference(LSTM, 3, 4), randn(3, 2, 3)
    compiled = torch.compile(lambda x: ours(x + 1), backend="aot_eager")
    assert_matches(compiled(x - 1), reference, x)


@each_kind
@pytest.mark.parametrize("device", ["cpu"])
def test_other_devices_run_torch_nn_with_its_gradients(kind, device):
    (ours, reference), x = with_reference(kind, 3, 4), torch.randn(3, 2, 3)
    with emulating(""):
        results = ours.to(device).requires_grad_()(x.to(device))
    assert_matches(results, reference, x)
    results[0].sum().backward()
    reference.requires_grad_()(x.double())[0].sum().backward()
    assert_close(ours.weight_hh_l0.grad.cpu(), reference.weight_hh_l0.grad.float())


def test_an_empty_batch():
    check(*with_reference(LSTM, 3, 4), randn(5, 0, 3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda module, x: LSTM(3, 4, proj_size=2), NotImplementedError, "proj_size"),
        (
            lambda module, x: with_reference(GRU, 3, 4, 2, dropout=0.5)[0](x),
            RuntimeError,
            "eval",
        ),
        (lambda module, x: module(x[..., :2]), ValueError, "the last is 3"),
        (lambda module, x: module(x[None]), ValueError, "2 or 3 dimensions"),
        (lambda module, x: module(x[:0]), ValueError, "no steps"),
        (lambda module, x: module(x.half()), ValueError, "the input is torch.float16"),
        (lambda module, x: module(x.to("meta")), ValueError, "float32 on meta"),
        (
            lambda module, x: module.double()(x.double()),
            ValueError,
            "not in torch.float64",
        ),
        (lambda module, x: module(x, randn(1, 2, 4)), TypeError, r"\(h_0, c_0\)"),
        (
            lambda module, x: module(x, (randn(1, 2, 4), randn(1, 4))),
            ValueError,
            r"c_0 is \[1, 4\], and must be \[1, 2, 4\]",
        ),
    ],
)
def test_mistakes_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(with_reference(LSTM, 3, 4)[0], randn(5, 2, 3))


def test_too_long_a_sequence_is_refused_before_anything_is_allocated():
    with pytest.raises(RuntimeError, match="feed it in pieces"):
        with_reference(LSTM, 3, 4)[0](randn(1, 3).expand(2**28, 3))
