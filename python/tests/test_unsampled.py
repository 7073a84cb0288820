"""A case of each operator that has a kernel here, and that none of PyTorch's samples reaches."""

import copy
import operator

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("ocl")


def reals(device, *shape):
    return torch.randn(shape).to(device)


def shifted(shift):
    return lambda device: shift(torch.tensor([5, -80]).to(device), 2)


def recurrent(kind):
    def call(device):
        x = reals(device, 3, 2, 4).requires_grad_()
        output, _ = kind(4, 5).to(device)(x)
        return output, torch.autograd.grad(output.sum(), x)

    return call


@torch.no_grad()
def padded_encoder(device, **options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
    is_padding = torch.tensor([[False, False, True], [False] * 3])
    encoder = nn.TransformerEncoder(layer, 1, **options).eval().to(device)
    mask = is_padding.to(device)
    return encoder(reals(device, 2, 3, 8), src_key_padding_mask=mask).cpu()[~is_padding]


def refused_nested_tensor(device):
    if device != "cpu":
        with pytest.raises(NotImplementedError, match="enable_nested_tensor=False"):
            padded_encoder(device, mask_check=False)


def tied(device):
    layer = nn.Linear(2, 2)
    return layer.weight is layer.to(device).weight


def recorded(device):
    x = reals(device, 2)
    if device != "cpu":
        x.record_stream(torch.ocl.current_stream())
    return x


def written_back(device):
    x, out = reals(device, 3), torch.empty(0, device=device)
    return x if device == "cpu" else torch._copy_from_and_resize(x, out)


CASES = {
    "__lshift__": shifted(operator.lshift),
    "__rshift__": shifted(operator.rshift),
    "__ilshift__": shifted(operator.ilshift),
    "__irshift__": shifted(operator.irshift),
    "_addmm_activation _masked_softmax _native_multi_head_attention _transform_bias_rescale_qkv "
    "_nested_tensor_from_mask_left_aligned _transformer_encoder_layer_fwd": padded_encoder,
    "_nested_tensor_from_mask": refused_nested_tensor,
    "_thnn_fused_gru_cell _thnn_fused_gru_cell_backward": recurrent(nn.GRU),
    "_thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl": recurrent(nn.LSTM),
    "_weight_norm_interface": lambda device: torch._weight_norm(
        reals(device, 3, 4), reals(device, 3, 1)
    ),
    "_copy_from_and_resize": written_back,
    "_has_compatible_shallow_copy_type": tied,
    "is_set_to": lambda device: [
        (x := reals(device, 2)).is_set_to(x.view(2)),
        x.is_set_to(copy.deepcopy(x)),
    ],
    "randperm": lambda device: torch.randperm(9, device=device).cpu().sort().values,
    "record_stream": recorded,
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("names", CASES, ids=lambda names: names.split()[0])
def test_it_is_reached_and_gives_the_cpus_result(names):
    expected = CASES[names]("cpu")
    torch.manual_seed(0)
    with torch.autograd.profiler.profile() as profile:
        actual = CASES[names]("ocl")
    reached = {event.name() for event in profile.kineto_results.events()}
    assert {f"aten::{name}" for name in names.split()} <= reached
    assert_close(actual, expected, check_device=False)
