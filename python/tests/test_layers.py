"""Layers against the CPU, where PyTorch's operator samples do not reach: modules, layouts, long
rows, repeated indices and bad ones. Tests that compile extra kernels are marked slow."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

pytestmark = pytest.mark.usefixtures("ocl")
slow = pytest.mark.slow


def results(device, module, call, inputs):
    """The outputs, and the gradients of a random sum of them."""

    def leaf(tensor):
        return tensor.detach().to(device).requires_grad_(tensor.is_floating_point())

    module, inputs = (
        copy.deepcopy(module).to(device),
        tree_map_only(torch.Tensor, leaf, inputs),
    )
    outputs = [
        output for output in tree_leaves(call(module, *inputs)) if output is not None
    ]
    ends = [output for output in outputs if output.requires_grad]
    if not ends:
        return outputs
    draws = torch.Generator().manual_seed(1)
    weights = [torch.randn(end.shape, generator=draws).to(end) for end in ends]
    leaves = [
        tensor
        for tensor in (*tree_leaves(inputs), *module.parameters())
        if tensor.requires_grad
    ]
    return [*outputs, *torch.autograd.grad(ends, leaves, weights), *module.buffers()]


def compare(module, *inputs, call=nn.Module.__call__):
    ours, expected = (
        results(device, module, call, inputs) for device in ("ocl", "cpu")
    )
    assert ours[0].device.type == "ocl"
    for actual, wanted in zip(ours, expected, strict=True):
        scale = wanted.abs().max().item() if wanted.is_floating_point() else 0
        assert_close(actual.cpu(), wanted, rtol=0, atol=2e-5 * max(scale, 0.1))
    return ours, expected


def compare_function(function, *inputs):
    return compare(nn.Identity(), *inputs, call=lambda _, *args: function(*args))


IMAGE_LAYERS = {
    "convolution": lambda: nn.Conv2d(6, 10, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    "depthwise": lambda: nn.Conv2d(
        6, 12, 3, padding="same", groups=6, padding_mode="reflect"
    ),
    "transposed": lambda: nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2, dilation=2),
    "max_pool": lambda: nn.MaxPool2d(3, 2, 1, 2, return_indices=True, ceil_mode=True),
    "adaptive_max_pool": lambda: nn.AdaptiveMaxPool2d((4, 13), return_indices=True),
    "avg_pool": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
    "adaptive_avg_pool": lambda: nn.AdaptiveAvgPool2d((4, 13)),
    "batch_norm": lambda: nn.BatchNorm2d(6),
    "frozen_batch_norm": lambda: nn.BatchNorm2d(6).eval(),
    "instance_norm": lambda: nn.InstanceNorm2d(6, affine=True),
    "group_norm": lambda: nn.GroupNorm(2, 6),
    "nearest": lambda: nn.Upsample(scale_factor=(1.7, 0.6)),
    "bilinear": lambda: nn.Upsample(scale_factor=(1.7, 0.6), mode="bilinear"),
    "replication": lambda: nn.ReplicationPad2d((3, -1, 0, 12)),
    "softmax": lambda: nn.Softmax(1),
}


@slow
@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=str
)
@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_a_layer_of_images_in_either_layout(name, layout):
    layer, images = (
        IMAGE_LAYERS[name](),
        torch.randn(3, 6, 11, 10).to(memory_format=layout),
    )
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    (ours, *_), (expected, *_) = compare(layer, images)
    assert ours.stride() == expected.stride()


@slow
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_in_both_directions(kind, bias):
    layers = kind(5, 7, num_layers=2, bias=bias, bidirectional=True, batch_first=True)
    compare(layers, torch.randn(3, 4, 5))


@slow
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_an_lstm_with_projections_and_a_first_state():
    state = torch.randn(1, 3, 2), torch.randn(1, 3, 7)
    compare(nn.LSTM(5, 7, proj_size=2), torch.randn(4, 3, 5), state)


@slow
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    def call(layers, padded):
        packed = rnn.pack_padded_sequence(padded, [2, 5, 1, 4], enforce_sorted=False)
        outputs, state = layers(packed)
        return rnn.pad_packed_sequence(outputs)[0], state

    compare(
        kind(5, 7, num_layers=2, bidirectional=True), torch.randn(5, 4, 5), call=call
    )


@slow
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dropout_between_recurrent_layers_has_the_right_gradient(kind):
    layers = kind(2, 3, num_layers=2, dropout=0.5).to("ocl", torch.float64)
    steps = torch.randn(3, 2, 2, dtype=torch.float64).to("ocl").requires_grad_()

    def with_the_same_draws(sequence):
        torch.manual_seed(1)
        return layers(sequence)[0]

    assert not torch.equal(layers(steps)[0], layers(steps)[0])
    assert torch.autograd.gradcheck(with_the_same_draws, steps)


@slow
@pytest.mark.parametrize("mask", ["none", "causal", "bool", "real"])
def test_scaled_dot_product_attention(mask):
    visible = torch.rand(5, 6) < 0.7
    visible[2] = False
    masks = {"bool": visible, "real": torch.randn(5, 6)}

    def attend(query, key, value):
        given = masks[mask].to(query.device) if mask in masks else None
        return F.scaled_dot_product_attention(
            query, key, value, given, is_causal=mask == "causal"
        )

    compare_function(attend, *(torch.randn(2, 3, length, 8) for length in (5, 6, 6)))


@slow
@pytest.mark.filterwarnings("ignore:.*nested tensors|enable_nested_tensor")
@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("mask", ["causal", "padding"])
def test_a_masked_encoder(mask, norm_first, is_training):
    layer = nn.TransformerEncoderLayer(
        16, 4, 32, 0.0, batch_first=True, norm_first=norm_first
    )
    padding = torch.arange(6) >= torch.tensor([[6], [2], [4]])

    def encode(encoder, words):
        if mask == "causal":
            return encoder(
                words, torch.ones(6, 6, dtype=torch.bool).triu(1).to(words.device)
            )
        hidden = padding.to(words.device)
        return encoder(words, src_key_padding_mask=hidden)[~hidden]

    with torch.set_grad_enabled(is_training):
        encoder = nn.TransformerEncoder(layer, 2).train(is_training)
        compare(encoder, torch.randn(3, 6, 16), call=encode)


@slow
def test_the_fast_path_of_attention_gives_its_weights():
    attention = nn.MultiheadAttention(16, 4, batch_first=True).eval()
    nn.init.normal_(attention.in_proj_bias)
    with torch.no_grad():
        compare(
            attention,
            torch.randn(3, 6, 16),
            call=lambda layer, tokens: layer(tokens, tokens, tokens),
        )


def test_long_rows_are_reduced_in_slices():
    scores, labels = 30 * torch.randn(2, 300_000), torch.tensor([7, 299_999])
    compare_function(F.cross_entropy, scores, labels)


def test_a_norm_keeps_a_small_variance_around_a_large_mean():
    images = 1000 + torch.randn(4, 3, 32, 32)
    ours = nn.BatchNorm2d(3).to("ocl")(images.to("ocl"))
    assert_close(
        ours.cpu().double(),
        nn.BatchNorm2d(3).double()(images.double()),
        rtol=0,
        atol=1e-3,
    )


def test_repeated_indices_are_applied_in_the_cpus_order():
    indices, values = torch.randint(40, (5000,)), torch.randn(5000, 3)
    for name in ("index_add", "index_copy"):
        ours = getattr(torch.zeros(40, 3).to("ocl"), name)(
            0, indices.to("ocl"), values.to("ocl")
        )
        assert torch.equal(
            ours.cpu(), getattr(torch.zeros(40, 3), name)(0, indices, values)
        )


@slow
@pytest.mark.parametrize(
    "key",
    [
        (torch.tensor([[0], [-1]]), slice(None), torch.tensor([1, 3, -5])),
        (slice(1, None), torch.tensor([2, 0]), torch.tensor([1, 1])),
        (slice(None), torch.arange(20).view(4, 5) % 3 == 0),
        (None, ..., [4, 1]),
    ],
)
def test_advanced_indexing_of_a_transposed_tensor(key):
    def read_and_write(tensor, values):
        written = tensor.clone()
        written.transpose(0, 2)[key] = values
        return tensor.transpose(0, 2)[key], written

    tensor = torch.randn(5, 4, 3)
    compare_function(
        read_and_write, tensor, torch.randn(tensor.transpose(0, 2)[key].shape)
    )


def ones(*sizes):
    return torch.ones(sizes, device="ocl")


@pytest.mark.parametrize("bad", [4, -5, 1 << 32, -(1 << 63)])
@pytest.mark.parametrize(
    "use",
    [
        lambda table, index: F.embedding(index, table),
        lambda table, index: F.nll_loss(ones(2, 4), index),
        lambda table, index: table.index_add_(0, index, 0 * ones(2, 3)),
        pytest.param(lambda table, index: table[index, :1], marks=slow),
        pytest.param(
            lambda table, index: table.index_put_((index, index), ones(2)), marks=slow
        ),
        pytest.param(
            lambda table, index: table.scatter_(0, index[:, None], 1.0), marks=slow
        ),
    ],
)
def test_a_bad_index_is_an_error_and_writes_nothing(use, bad):
    around = torch.full((12, 3), 7.0, device="ocl")
    around[4:8] = 1
    expected = around.cpu()
    with pytest.raises(RuntimeError, match="an index is out of range"):
        use(around[4:8], torch.tensor([1, bad]).to("ocl")).cpu()
    assert torch.equal(around.cpu(), expected)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ones(2, 3) @ ones(4, 2), "cannot be multiplied"),
        (lambda: torch.addmm(ones(3), ones(2, 3), ones(3, 2)), "cannot be added"),
        (lambda: F.conv2d(ones(1, 3, 4, 4), ones(2, 2, 3, 3)), "to have 2 channels"),
        (
            lambda: F.conv2d(ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3)),
            "on the same device",
        ),
        (
            lambda: F.conv_transpose2d(ones(1, 1, 1, 1), ones(1, 1, 1, 1), padding=2),
            "too small",
        ),
        (lambda: F.max_pool2d(ones(1, 1, 2, 2), 3), "too small"),
        (lambda: F.layer_norm(ones(2, 3), [4]), r"layer norm of \[4\]"),
        (
            lambda: F.nll_loss(ones(2, 3), ones(2).long(), ones(2)),
            r"weights must have the sizes \[3\]",
        ),
        (lambda: F.pad(ones(1, 1, 3), (3, 0), "reflect"), "too wide"),
        (
            lambda: F.binary_cross_entropy(2 * ones(3), ones(3)).item(),
            r"not in \[0, 1\]",
        ),
        (
            lambda: torch.ops.aten._thnn_fused_lstm_cell(
                ones(2, 8), ones(2, 8), ones(2, 3)
            ),
            r"must have the sizes \[2, 12\]",
        ),
    ],
)
def test_a_bad_argument_is_an_error_that_names_it(call, cause):
    with pytest.raises(RuntimeError, match=cause):
        call()
