import copy
import pickle

import pytest
import torch
from gpu_cases import DEVICE, HAS_GPU, assert_follows, emulating, spoilt_memory, twins
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from wavefill import GRU, LSTM, rnn

each_kind = pytest.mark.parametrize("kind", [LSTM, GRU])


@pytest.fixture(autouse=True)
def on_the_kernels():
    with emulating():
        yield


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape).to(DEVICE, dtype)


def state_of(kind, make):
    return (make(), make()) if kind is LSTM else make()


def check(ours, theirs, *arguments, **options):
    with spoilt_memory():
        results = ours(*arguments)
    assert_follows(results, theirs, *arguments, **options)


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
def test_it_follows_torch_nn(kind, options):
    ours, theirs = twins(kind, 7, 10, **options)
    sets, batch = (
        ours.num_layers * (1 + ours.bidirectional),
        4 if ours.batch_first else 3,
    )
    check(ours, theirs, noise(4, 3, 7))
    check(ours, theirs, noise(4, 3, 7), state_of(kind, lambda: noise(sets, batch, 10)))
    check(ours, theirs, noise(2, 7), state_of(kind, lambda: noise(sets, 10)))


@each_kind
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves(kind, dtype):
    ours, theirs = twins(kind, 9, 16, 2, bidirectional=True, dtype=dtype)
    x = noise(3, 2, 9, dtype=dtype)
    assert ours(x)[0].dtype == dtype
    check(ours, theirs, x, tolerance=2 * torch.finfo(dtype).eps)


@pytest.mark.skipif(HAS_GPU, reason="it emulates other GPUs")
@pytest.mark.parametrize("arch", ["gfx906", "sm_80", "sm_90a"])
def test_layers_whose_blocks_wait_for_each_other(arch):
    with emulating(arch):
        check(*twins(GRU, 3, 160, 2, bidirectional=True), noise(5, 1, 3))


def test_views_and_weights_are_read_in_place(monkeypatch):
    for copier in "dense", "_in_whole_pieces":
        monkeypatch.setattr(rnn, copier, lambda _: pytest.fail("it was copied"))
    ours, theirs = twins(LSTM, 6, 8, 2, bidirectional=True)
    state = noise(8, 3, 4).permute(2, 1, 0), noise(1, 1, 8).expand(4, 3, 8)
    for x in (
        noise(3, 5, 6).transpose(0, 1),
        noise(5, 4, 9)[:, 1:, 2:8],
        noise(3, 6, 5).permute(2, 0, 1),
        noise(1, 3, 6).expand(5, 3, 6),
    ):
        check(ours, theirs, x, state)


def test_what_cannot_be_read_in_place_is_copied():
    ours, theirs = twins(GRU, 6, 8)
    ours.weight_ih_l0.data = ours.weight_ih_l0.T.contiguous().T
    askew = torch.cat([noise(1), ours.weight_hh_l0.flatten()])
    ours.weight_hh_l0.data = askew[1:].view(24, 8)
    check(ours, theirs, noise(4, 2, 12)[..., ::2])


@each_kind
@pytest.mark.parametrize("lengths", [[5, 3, 3, 1], [2, 5, 1, 4]])
def test_packed_sequences(kind, lengths):
    is_sorted = lengths[0] == 5
    ours, theirs = twins(kind, 3, 8, 2, bidirectional=True, batch_first=is_sorted)
    x = pack_padded_sequence(noise(5, 4, 3), lengths, enforce_sorted=is_sorted)
    check(ours, theirs, x, state_of(kind, lambda: noise(4, 4, 8)))


@pytest.mark.parametrize(
    "change",
    [
        lambda own: own.weight_hh_l0.mul_(2),
        lambda own: own.weight_ih_l0.data.neg_(),
        lambda own: own.bias_hh_l0.data.fill_(1),
        lambda own: prune.l1_unstructured(own, "weight_hh_l0", 0.5),
        lambda own: own.load_state_dict(
            {k: -v for k, v in own.state_dict().items()}, assign=True
        ),
    ],
)
def test_changed_weights_are_seen(change):
    (ours, theirs), x = twins(GRU, 3, 4), noise(3, 2, 3)
    before = ours(x)[0]
    change(ours), change(theirs)
    check(ours, theirs, x)
    assert not torch.equal(ours(x)[0], before)


def test_copies_of_a_module_and_inference_mode():
    (ours, theirs), x = twins(LSTM, 3, 4), noise(3, 2, 3)
    ours(x)
    check(copy.deepcopy(ours), theirs, x)
    with torch.inference_mode():
        check(pickle.loads(pickle.dumps(ours.requires_grad_())), theirs, x)


def test_it_runs_outside_no_grad_and_refuses_a_backward_pass():
    (ours, theirs), x = twins(LSTM, 3, 4), noise(3, 2, 3)
    check(ours.requires_grad_(), theirs, x)
    for result in ours(x)[1][1], ours.requires_grad_(False)(x.requires_grad_())[0]:
        with pytest.raises(NotImplementedError, match="Train torch.nn's"):
            result.sum().backward()


def test_autocast_casts_the_input_and_the_weights():
    (ours, theirs), x = twins(GRU, 3, 8), noise(3, 2, 3)
    with torch.autocast(DEVICE, torch.float16):
        results = ours(x)
    assert results[0].dtype == torch.float16
    assert_follows(results, theirs, x, tolerance=2 * torch.finfo(torch.float16).eps)


@pytest.mark.slow
def test_a_compiled_model_calls_it_eagerly():
    (ours, theirs), x = twins(LSTM, 3, 4), noise(3, 2, 3)
    compiled = torch.compile(lambda x: ours(x + 1), backend="aot_eager")
    assert_follows(compiled(x - 1), theirs, x)


@each_kind
@pytest.mark.parametrize("device", ["cpu"])
def test_other_devices_run_torch_nn_with_its_gradients(kind, device):
    (ours, theirs), x = twins(kind, 3, 4), torch.randn(3, 2, 3)
    with emulating(""):
        results = ours.to(device).requires_grad_()(x.to(device))
    assert_follows(results, theirs, x)
    results[0].sum().backward()
    theirs.requires_grad_()(x.double())[0].sum().backward()
    assert_close(ours.weight_hh_l0.grad.cpu(), theirs.weight_hh_l0.grad.float())


def test_an_empty_batch():
    check(*twins(LSTM, 3, 4), noise(5, 0, 3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda own, x: LSTM(3, 4, proj_size=2), NotImplementedError, "proj_size"),
        (lambda own, x: twins(GRU, 3, 4, 2, dropout=0.5)[0](x), RuntimeError, "eval"),
        (lambda own, x: own(x[..., :2]), ValueError, "the last is 3"),
        (lambda own, x: own(x[None]), ValueError, "2 or 3 dimensions"),
        (lambda own, x: own(x[:0]), ValueError, "no steps"),
        (lambda own, x: own(x.half()), ValueError, "the input is torch.float16"),
        (lambda own, x: own(x.to("meta")), ValueError, "float32 on meta"),
        (lambda own, x: own.double()(x.double()), ValueError, "not in torch.float64"),
        (lambda own, x: own(x, noise(1, 2, 4)), TypeError, r"\(h_0, c_0\)"),
        (
            lambda own, x: own(x, (noise(1, 2, 4), noise(1, 4))),
            ValueError,
            r"c_0 is \[1, 4\], and must be \[1, 2, 4\]",
        ),
    ],
)
def test_mistakes_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(twins(LSTM, 3, 4)[0], noise(5, 2, 3))


def test_too_long_a_sequence_is_refused_before_anything_is_allocated():
    with pytest.raises(RuntimeError, match="feed it in pieces"):
        twins(LSTM, 3, 4)[0](noise(1, 3).expand(2**28, 3))
