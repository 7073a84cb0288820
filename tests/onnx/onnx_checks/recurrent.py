"""Recurrent layers against ONNX Runtime: seeded nodes, and PyTorch's exports."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .running import TOLERANCE, Array, Refused, Wavefill

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
DIRECTIONS = ("forward", "reverse", "bidirectional")
NODES = 36
WORDS, WIDTH, HIDDEN = 50, 12, 20


def seeded_node(seed: int) -> tuple[onnx.ModelProto, list[Array]]:
    """Each operator in each direction, with or without each optional input and output."""
    rng = np.random.default_rng(seed)
    operator, direction = list(GATES)[seed % 3], DIRECTIONS[seed // 3 % 3]
    steps, batch, width, hidden = (
        int(rng.integers(1, high)) for high in (9, 5, 20, 40)
    )
    count, gate_rows = 1 + (direction == "bidirectional"), GATES[operator] * hidden

    def drawn(*shape: int, bound: float = hidden**-0.5) -> Array:
        return rng.uniform(-bound, bound, shape).astype(np.float32)

    optional = {
        "B": drawn(count, 2 * gate_rows),
        "lengths": rng.integers(1, steps + 1, batch).astype(np.int32),
        "h": drawn(count, batch, hidden, bound=1),
    }
    outputs = ["Y", "Y_h"]
    attributes: dict[str, Any] = {"direction": direction, "hidden_size": hidden}
    if operator == "LSTM":
        optional |= {
            "c": drawn(count, batch, hidden, bound=2),
            "P": drawn(count, 3 * hidden, bound=1),
        }
        outputs.append("Y_c")
    elif operator == "GRU":
        attributes["linear_before_reset"] = seed // 9 % 2
    elif seed // 9 % 2:
        attributes["activations"] = ["Relu"] * count
    tensors = {
        "X": drawn(steps, batch, width, bound=1),
        "W": drawn(count, gate_rows, width),
        "R": drawn(count, gate_rows, hidden),
    }
    tensors |= {name: array for name, array in optional.items() if rng.random() < 0.7}
    names = ["X", "W", "R", *(name if name in tensors else "" for name in optional)]
    outputs[int(rng.integers(len(outputs)))] *= int(rng.random() < 0.6)

    fed = {name: tensors.pop(name) for name in ("X", "lengths", "h") if name in tensors}
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, **attributes)],
        "seeded",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in fed.items()
        ],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in outputs
            if name
        ],
        [numpy_helper.from_array(array, name) for name, array in tensors.items()],
    )
    model = helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]
    )
    return model, list(fed.values())


def summary(what: str, errors: dict[str, float | str]) -> Iterator[str]:
    largest = max(
        (error for error in errors.values() if isinstance(error, float)), default=np.nan
    )
    print(
        f"{what}: {len(errors)} against ONNX Runtime; the largest error is {largest:.1e}"
    )
    yield from (
        f"{name}: {error}"
        for name, error in errors.items()
        if isinstance(error, str) or error > TOLERANCE
    )


def error_of(
    wavefill: Wavefill, model: onnx.ModelProto, inputs: list[Array]
) -> float | str:
    try:
        return wavefill.error_against_runtime(wavefill.saved(model), inputs)
    except Refused as why:
        return str(why)


def check_nodes(wavefill: Wavefill) -> Iterator[str]:
    errors = {
        f"recurrent node {seed}": error_of(wavefill, *seeded_node(seed))
        for seed in range(NODES)
    }
    return summary("recurrent", errors)


def text_models() -> dict[str, tuple[Any, tuple[Any, ...], tuple[bool, ...]]]:
    """Returns each model with its inputs, and the values of `dynamo` that can export it."""
    import torch
    from torch import nn
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    class Model(nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self, rnn: Any, outputs: int, run: Any) -> None:
            super().__init__()
            self.embed, self.rnn, self.run = nn.Embedding(WORDS, WIDTH), rnn, run
            self.head = nn.Linear(HIDDEN * (1 + rnn.bidirectional), outputs)

        def forward(self, *inputs: Any) -> Any:
            return self.run(self, *inputs)

    def characters(model: Any, tokens: Any, h: Any, c: Any) -> Any:
        y, (h, c) = model.rnn(model.embed(tokens), (h, c))
        return torch.log_softmax(model.head(y), -1), h, c

    def one_hot(model: Any, tokens: Any) -> Any:
        y, _ = model.rnn(nn.functional.one_hot(tokens, WORDS).float())
        return model.head(y).softmax(-1)

    def pooled(model: Any, tokens: Any) -> Any:
        y, h = model.rnn(model.embed(tokens))
        pools = (
            y.max(1)[0],
            y.mean(1),
            y.sum(1),
            y[:, -1],
            torch.cat([h[-2], h[-1]], 1).tanh(),
        )
        return tuple(model.head(pool).sigmoid() for pool in pools)

    def packed(model: Any, tokens: Any, lengths: Any) -> Any:
        y, (h, _) = model.rnn(
            pack_padded_sequence(model.embed(tokens), lengths, True, False)
        )
        return model.head(torch.cat([h[0], h[1]], 1)), pad_packed_sequence(y, True)[0]

    torch.manual_seed(0)
    tokens, states = torch.randint(WORDS, (3, 7)), torch.randn(2, 2, 3, HIDDEN)
    both = {"bidirectional": True, "batch_first": True}
    return {
        "characters": (
            Model(nn.LSTM(WIDTH, HIDDEN, 2, batch_first=True), WORDS, characters),
            (tokens, *states),
            (False, True),
        ),
        "one-hot": (
            Model(nn.RNN(WORDS, HIDDEN, nonlinearity="relu"), WORDS, one_hot),
            (tokens,),
            (False, True),
        ),
        "pooled": (
            Model(nn.GRU(WIDTH, HIDDEN, 2, **both), 3, pooled),
            (tokens,),
            (False, True),
        ),
        "packed": (
            Model(nn.LSTM(WIDTH, HIDDEN, **both), 3, packed),
            (tokens, torch.tensor([4, 7, 2])),
            (False,),
        ),
    }


def check_exported(wavefill: Wavefill) -> Iterator[str]:
    import torch

    path, errors = wavefill.folder / "text.onnx", {}
    for name, (model, inputs, exporters) in text_models().items():
        for dynamo in exporters:
            axes = (
                {} if dynamo else {"dynamic_axes": {"tokens": {0: "batch", 1: "steps"}}}
            )
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    model.eval(),
                    inputs,
                    path,
                    input_names=["tokens"],
                    dynamo=dynamo,
                    verbose=False,
                    **axes,
                )
            errors[f"{name}, dynamo={dynamo}"] = error_of(
                wavefill, onnx.load(path), [tensor.numpy() for tensor in inputs]
            )
    return summary("text", errors)
