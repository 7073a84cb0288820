"""The layers of today's networks, in the spellings of both of PyTorch's exporters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from .random_graphs import Builder, Image
from .running import Array

ACTIVATIONS = ("silu", "hard swish", "hard sigmoid", "gelu", "tanh gelu", "leaky")
# The first opsets with these operators.
HARD_SWISH, LAYER_NORM, GELU = 14, 17, 20


class Layers(Builder):
    """It spells a layer out wherever its opset has no operator for it."""

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def reshape(self, x: str, *shape: int) -> str:
        return self.node("Reshape", x, self.integers(*shape))

    def with_axes(self, operator: str, x: str, *axes: int, **others: Any) -> str:
        if self.opset < (18 if operator == "ReduceMean" else 13):
            return self.node(operator, x, axes=axes, **others)
        return self.node(operator, x, self.integers(*axes), **others)

    def split(self, x: str, axis: int, *counts: int) -> list[str]:
        names = [f"split{len(self.nodes)}.{part}" for part in range(len(counts))]
        listed: dict[str, Any] = {"split": counts} if self.opset < 13 else {}
        inputs = [x] if listed else [x, self.integers(*counts)]
        self.nodes.append(helper.make_node("Split", inputs, names, axis=axis, **listed))
        return names

    def activate(self, x: str, kind: str) -> str:
        node, number = self.node, self.number
        if kind == "silu":
            return node("Mul", x, node("Sigmoid", x))
        if kind == "leaky":
            return node("LeakyRelu", x, alpha=0.1)
        if kind == "hard sigmoid":
            return node("HardSigmoid", x, alpha=1 / 6)
        if kind == "hard swish" and self.opset >= HARD_SWISH:
            return node("HardSwish", x)
        if kind == "hard swish":
            gate = node("Clip", node("Add", x, number(3)), number(0), number(6))
            return node("Div", node("Mul", x, gate), number(6))
        if self.opset >= GELU:
            return node("Gelu", x, approximate="none" if kind == "gelu" else "tanh")
        if kind == "gelu":
            odd = node("Erf", node("Div", x, number(2**0.5)))
        else:
            cubic = node("Mul", node("Pow", x, number(3)), number(0.044715))
            scaled = node("Mul", node("Add", x, cubic), number((2 / np.pi) ** 0.5))
            odd = node("Tanh", scaled)
        return node("Mul", node("Mul", x, node("Add", odd, number(1))), number(0.5))

    def layer_norm(self, x: str, width: int) -> str:
        node, scale, bias = self.node, self.uniform(width, low=0.5), self.uniform(width)
        if self.opset >= LAYER_NORM:
            return node("LayerNormalization", x, scale, bias, epsilon=0.01)
        centred = node("Sub", x, self.with_axes("ReduceMean", x, -1))
        squares = node("Pow", centred, self.number(2))
        variance = self.with_axes("ReduceMean", squares, -1)
        deviation = node("Sqrt", node("Add", variance, self.number(0.01)))
        return node("Add", node("Mul", node("Div", centred, deviation), scale), bias)

    def weights(self, fan_in: int, *shape: int) -> str:
        bound = (3 / fan_in) ** 0.5
        return self.uniform(*shape, low=-bound, high=bound)

    def linear(self, x: str, inputs: int, outputs: int) -> str:
        sums = self.node("MatMul", x, self.weights(inputs, inputs, outputs))
        return self.node("Add", self.uniform(outputs), sums)

    def conv(
        self, x: str, inputs: int, outputs: int, side: int = 1, **others: Any
    ) -> str:
        depth = inputs // others.get("group", 1)
        weights = self.weights(depth * side**2, outputs, depth, side, side)
        others.setdefault("pads", [side // 2] * 4)
        return self.node("Conv", x, weights, self.uniform(outputs), **others)

    def excite(self, x: str, channels: int, inner: str, gate: str) -> str:
        if self.opset < GELU:
            means = self.node("GlobalAveragePool", x)
        else:
            means = self.with_axes("ReduceMean", x, -1, -2)
        hidden = self.activate(self.conv(means, channels, 6), inner)
        return self.node("Mul", self.node(gate, self.conv(hidden, 6, channels)), x)

    def feed_forward(self, x: str, width: int, activation: str = "gelu") -> str:
        hidden = self.activate(self.linear(x, width, 2 * width), activation)
        return self.linear(hidden, 2 * width, width)

    def attend(self, heads: Sequence[str], depth: int, mask: str | None) -> str:
        """`heads` are the queries, the transposed keys and the values."""
        node, (queries, keys, values) = self.node, heads
        if self.opset < HARD_SWISH:
            scores = node("Div", node("MatMul", queries, keys), self.number(depth**0.5))
        else:
            scaled = (node("Mul", x, self.number(depth**-0.25)) for x in heads[:2])
            scores = node("MatMul", *scaled)
        weights = node("Softmax", node("Add", scores, mask) if mask else scores, axis=3)
        if mask and self.opset >= HARD_SWISH:
            weights = node("Where", node("IsNaN", weights), self.number(0), weights)
        return node("MatMul", weights, values)

    def encoder(self, x: str, heads: int, depth: int, mask: str | None) -> str:
        """One layer of BERT."""
        node, width = self.node, heads * depth
        by_head = [
            node(
                "Transpose",
                self.reshape(self.linear(x, width, width), 0, 0, heads, depth),
                perm=order,
            )
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        ]
        if self.opset >= GELU:
            # The dynamo exporter transposes the keys with the batch and the heads joined.
            keys = node("Transpose", by_head[1], perm=[0, 1, 3, 2])
            tokens = node("Gather", node("Shape", keys), self.integers(2))
            shape = node(
                "Concat", self.integers(-1), tokens, self.integers(depth), axis=0
            )
            joined = node("Transpose", node("Reshape", keys, shape), perm=[0, 2, 1])
            by_head[1] = node("Reshape", joined, node("Shape", by_head[1]))
        mixed = node("Transpose", self.attend(by_head, depth, mask), perm=[0, 2, 1, 3])
        projected = self.linear(self.reshape(mixed, 0, 0, width), width, width)
        x = self.layer_norm(node("Add", projected, x), width)
        return self.layer_norm(node("Add", self.feed_forward(x, width), x), width)

    def epilogue(self, x: Image) -> Image:
        name, *sizes = super().epilogue(x)
        if self.between(0, 1):
            name = self.activate(name, self.one_of(ACTIVATIONS))
        return name, sizes[0], sizes[1], sizes[2]

    def upconvolve(self, x: Image) -> Image:
        groups = self.one_of([1, 1, 2 - x[1] % 2])
        axes, filters = [], self.one_of([1, 3, 8])
        for size in x[2:]:
            taps, stride = self.between(1, 4), self.between(1, 3 if size < 12 else 1)
            dilation, extra = self.one_of([1, 1, 2]), self.between(0, stride - 1)
            whole = (size - 1) * stride + (taps - 1) * dilation + 1
            before, after = (self.between(0, min(2, (whole - 1) // 2)) for _ in "ab")
            outputs = whole + extra - before - after
            axes.append((taps, stride, dilation, extra, before, after, outputs))
        taps, strides, dilations, extras, befores, afters, sizes = zip(
            *axes, strict=True
        )
        name = self.node(
            "ConvTranspose",
            x[0],
            self.weights(x[1], x[1], filters, *taps),
            self.uniform(filters * groups),
            group=groups,
            strides=strides,
            dilations=dilations,
            output_padding=extras,
            pads=befores + afters,
        )
        return self.epilogue((name, filters * groups, sizes[0], sizes[1]))

    def resize(self, x: Image) -> Image:
        height, width, nothing = (
            self.between(1, 20),
            self.between(1, 20),
            self.uniform(0),
        )
        batch = self.node("Gather", self.node("Shape", x[0]), self.integers(0))
        sizes = self.node("Concat", batch, self.integers(x[1], height, width), axis=0)
        positions = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        name = self.node(
            "Resize",
            x[0],
            *([nothing if self.opset < 13 else ""] * 2),
            sizes,
            mode=self.one_of(["nearest", "linear", "cubic"]),
            coordinate_transformation_mode=self.one_of(positions),
            nearest_mode=self.one_of(["floor", "ceil", "round_prefer_floor"]),
        )
        return name, x[1], height, width

    def shuffle(self, x: Image) -> Image:
        """ShuffleNet's block, after a convolution that makes the channels even."""
        half, node = self.one_of([3, 4, 10]), self.node
        kept, other = self.split(self.conv(x[0], x[1], 2 * half), 1, half, half)
        other = self.conv(other, half, half, 3, group=half)
        joined = node(
            "Concat", kept, node("Relu", self.conv(other, half, half)), axis=1
        )
        pairs = self.reshape(joined, 0, 2, half, *x[2:])
        swapped = node("Transpose", pairs, perm=[0, 2, 1, 3, 4])
        return self.reshape(swapped, 0, -1, *x[2:]), 2 * half, x[2], x[3]

    def convnext(self, x: Image) -> Image:
        node, (name, width, *_) = self.node, x
        mixed = self.conv(name, width, width, 7, group=width)
        rows = self.layer_norm(node("Transpose", mixed, perm=[0, 2, 3, 1]), width)
        planes = node("Transpose", self.feed_forward(rows, width), perm=[0, 3, 1, 2])
        scaled = node("Mul", self.uniform(width, 1, 1), planes)
        return node("Add", scaled, name), x[1], x[2], x[3]

    def excited(self, x: Image) -> Image:
        gate = self.one_of(["Sigmoid", "HardSigmoid"])
        return self.excite(x[0], x[1], self.one_of(ACTIVATIONS), gate), x[1], x[2], x[3]

    def transform(self, x: Image) -> Image:
        """An encoder over the pixels."""
        heads, depth = self.between(1, 3), self.one_of([3, 8])
        planes = self.reshape(self.conv(x[0], x[1], heads * depth), 0, 0, -1)
        mask = self.uniform(x[2] * x[3]) if self.between(0, 1) else None
        tokens = self.node("Transpose", planes, perm=[0, 2, 1])
        encoded = self.encoder(tokens, heads, depth, mask)
        planes = self.node("Transpose", encoded, perm=[0, 2, 1])
        return self.reshape(planes, 0, 0, *x[2:]), heads * depth, x[2], x[3]

    def with_ports(
        self, inputs: dict[str, tuple[int, Sequence[int | str]]], *outputs: str
    ) -> onnx.ModelProto:
        """`inputs` have each one's type and shape."""
        model = self.model(("x", 1, 1, 1), outputs)
        del model.graph.input[:]
        for name, (kind, shape) in inputs.items():
            model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return model


def bert(opset: int, kind: int = TensorProto.INT64) -> onnx.ModelProto:
    """One layer, over a vocabulary of 50."""
    build = Layers(0, opset)
    node, number, lowest = build.node, build.number, float(np.finfo(np.float32).min)
    length = node("Gather", node("Shape", "tokens"), build.constant(np.array(1)))
    start, step = (build.constant(np.array(value)) for value in (0, 1))
    places = node("Gather", build.uniform(16, 32), node("Range", start, length, step))
    words = node("Gather", build.uniform(50, 32), "tokens")
    mask = build.with_axes("Unsqueeze", "mask", 1, 2)
    if opset < HARD_SWISH:
        absent = node("Sub", number(1), node("Cast", mask, to=TensorProto.FLOAT))
        mask = node("Mul", absent, number(lowest))
    else:
        present = node("Cast", mask, to=TensorProto.BOOL)
        mask = node("Where", present, number(0), number(lowest))
    embedded = build.layer_norm(node("Add", words, places), 32)
    port = kind, ["batch", "sequence"]
    return build.with_ports(
        {"tokens": port, "mask": port}, build.encoder(embedded, 4, 8, mask)
    )


def graph(seed: int) -> tuple[onnx.ModelProto, Array]:
    """Returns a random model of these layers, and an input for it."""
    build = Layers(seed, 11 + seed % 11)
    first = "x", build.one_of([3, 8, 12]), build.between(1, 9), build.between(1, 9)
    blocks: list[Callable[[Image], Image]] = [
        build.convolve,
        build.residual,
        build.branches,
        build.upconvolve,
        build.upconvolve,
        build.resize,
        build.resize,
        build.shuffle,
        build.convnext,
        build.excited,
        build.transform,
    ]
    images = [first]
    for _ in range(build.between(2, 4)):
        images.append(build.one_of(blocks)(images[-1]))
    outputs = dict.fromkeys([images[-1][0], build.one_of(images[1:])[0]])
    values = build.random.standard_normal((build.between(1, 3), *first[1:]), np.float32)
    return build.model(first, list(outputs)), values
