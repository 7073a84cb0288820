"""Seeded graphs with branches, odd sizes and every kind of layer."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .running import TOLERANCE, Array, Refused, Wavefill

T = TypeVar("T")
# A name, and its channels, height and width.
Image = tuple[str, int, int, int]
# The emulated targets, which cover each kind of main loop and wave size.
ARCHS = ("gfx942", "sm_90a", "gfx906", "gfx1100", "sm_80")


class Builder:
    def __init__(self, seed: int, opset: int | None = None) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = opset or self.between(9, 21)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[self.between(0, len(choices) - 1)]

    def constant(self, values: Array) -> str:
        self.constants.append(
            numpy_helper.from_array(values, f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def uniform(self, *shape: int, low: float = -1, high: float = 1) -> str:
        return self.constant(self.random.uniform(low, high, shape).astype(np.float32))

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def window(
        self, x: Image, keeps_size: bool, dilates: bool
    ) -> tuple[dict[str, Any], int, int]:
        """Returns a random window's attributes, and the output's height and width."""
        axes = []
        for size in x[2:]:
            taps, dilation = (
                self.one_of([1, 2, 3, 3, 5]),
                self.one_of([1, 1, 2]) if dilates else 1,
            )
            extent, stride = (
                dilation * (taps - 1) + 1,
                1 if keeps_size else self.between(1, 3),
            )
            before = self.between(0, extent - 1)
            after = extent - 1 - before
            if not keeps_size:
                after = max(self.between(0, extent - 1), extent - size - before)
            axes.append(
                (
                    taps,
                    dilation,
                    stride,
                    before,
                    after,
                    (size + before + after - extent) // stride + 1,
                )
            )
        shape, dilations, strides, befores, afters, sizes = zip(*axes, strict=True)
        attributes = {
            "kernel_shape": shape,
            "strides": strides,
            "pads": befores + afters,
        }
        return (
            attributes | ({"dilations": dilations} if dilates else {}),
            sizes[0],
            sizes[1],
        )

    def convolve(self, x: Image, keeps_size: bool = False, filters: int = 0) -> Image:
        divisors = [n for n in range(1, x[1] + 1) if x[1] % n == 0 and filters % n == 0]
        groups = self.one_of([1, 1, divisors[-1], self.one_of(divisors)])
        filters = filters or groups * self.one_of(
            [1, 1, 2, 4] if groups > 4 else [3, 5, 8, 16, 20]
        )
        attributes, height, width = self.window(x, keeps_size, dilates=True)
        shape = (filters, x[1] // groups, *attributes["kernel_shape"])
        bound = float(np.sqrt(6 / np.prod(shape[1:])))
        inputs = [self.uniform(*shape, low=-bound, high=bound), self.uniform(filters)]
        name = self.node(
            "Conv", x[0], *inputs[: self.between(1, 2)], group=groups, **attributes
        )
        return self.epilogue((name, filters, height, width))

    def pool(self, x: Image, keeps_size: bool = False) -> Image:
        attributes, height, width = self.window(x, keeps_size, dilates=False)
        if self.between(0, 1):
            return self.node("MaxPool", x[0], **attributes), x[1], height, width
        name = self.node(
            "AveragePool", x[0], count_include_pad=self.between(0, 1), **attributes
        )
        return name, x[1], height, width

    def epilogue(self, x: Image) -> Image:
        """Appends up to three elementwise operators, such as follow a convolution."""
        name, channels = x[:2]
        for _ in range(self.between(0, 3)):
            operator = self.one_of(
                ["Relu", "Clip", "BatchNormalization", "Mul", "Add", "Sub", "Div"]
            )
            if operator == "Relu":
                name = self.node(operator, name)
            elif operator == "Clip" and self.opset < 11:
                name = self.node(operator, name, min=-1.0, max=2.0)
            elif operator == "Clip":
                name = self.node(
                    operator,
                    name,
                    self.uniform(low=-2, high=0),
                    self.uniform(low=1, high=3),
                )
            elif operator == "BatchNormalization":
                statistics = [self.uniform(channels) for _ in range(3)]
                name = self.node(
                    operator, name, *statistics, self.uniform(channels, low=0.3)
                )
            else:
                shape = self.one_of(
                    [(channels, 1, 1), (1, channels, 1, 1), (), (x[3],)]
                )
                pair = [name, self.uniform(*shape, low=0.5, high=1.5)]
                name = self.node(
                    operator,
                    *(pair[::-1] if operator != "Div" and self.between(0, 1) else pair),
                )
        return name, x[1], x[2], x[3]

    def branches(self, x: Image) -> Image:
        kinds: list[Callable[[], Image]] = [
            lambda: x,
            lambda: self.convolve(x, True),
            lambda: self.convolve(self.convolve(x, True), True),
            lambda: self.pool(x, True),
            lambda: self.convolve(self.pool(x, True), True),
        ]
        branches = [self.one_of(kinds)() for _ in range(self.between(2, 4))]
        channels = sum(branch[1] for branch in branches)
        return (
            self.node("Concat", *(branch[0] for branch in branches), axis=1),
            channels,
            x[2],
            x[3],
        )

    def residual(self, x: Image) -> Image:
        deeper = self.convolve(self.convolve(x, True), True, x[1])
        other = self.convolve(x, True, x[1]) if self.between(0, 1) else x
        return self.epilogue(
            (
                self.node(self.one_of(["Add", "Sum"]), other[0], deeper[0]),
                x[1],
                x[2],
                x[3],
            )
        )

    def rearrange(self, x: Image) -> Image:
        name, channels, height, width = x
        kind = self.between(0, 5)
        if kind == 0:
            return (
                self.node("Transpose", name, perm=[0, 3, 1, 2]),
                width,
                channels,
                height,
            )
        if kind == 1:
            shape = self.constant(np.array([0, height, -1, width]))
            return self.node("Reshape", name, shape), height, channels, width
        if kind == 2:
            return (
                self.node("Concat", name, self.epilogue(x)[0], axis=2),
                channels,
                2 * height,
                width,
            )
        if kind == 3:
            indices = self.constant(np.array([channels - 1, *range(channels // 2), 0]))
            return (
                self.node("Gather", name, indices, axis=1),
                channels // 2 + 2,
                height,
                width,
            )
        if kind == 4:
            return (
                self.node("LRN", name, size=self.one_of([3, 5]), alpha=0.3),
                channels,
                height,
                width,
            )
        pads = [0, 0, 1, 2, 0, 0, 0, 1]
        if self.opset < 11:
            return self.node("Pad", name, pads=pads), channels, height + 1, width + 3
        return (
            self.node("Pad", name, self.constant(np.array(pads))),
            channels,
            height + 1,
            width + 3,
        )

    def classify(self, x: Image) -> str:
        if self.between(0, 1):
            x = self.node("GlobalAveragePool", x[0]), x[1], 1, 1
        features, classes, is_transposed = (
            x[1] * x[2] * x[3],
            self.between(2, 40),
            self.between(0, 1),
        )
        shape, bound = (
            (classes, features) if is_transposed else (features, classes),
            features**-0.5,
        )
        weights = self.uniform(*shape, low=-bound, high=bound), self.uniform(classes)
        logits = self.node(
            "Gemm", self.node("Flatten", x[0]), *weights, transB=is_transposed
        )
        return self.node("Softmax", logits, axis=1) if self.between(0, 1) else logits

    def model(self, x: Image, outputs: Sequence[str]) -> onnx.ModelProto:
        image = helper.make_tensor_value_info(
            x[0], TensorProto.FLOAT, ["batch", *x[1:]]
        )
        ports = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
            for name in outputs
        ]
        graph = helper.make_graph(self.nodes, "graph", [image], ports, self.constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8
        )


def graph(seed: int) -> tuple[onnx.ModelProto, Array]:
    """Returns a random model and an input for it."""
    build = Builder(seed)
    images: list[Image] = [
        (
            "x",
            build.one_of([1, 3, 8, 12, 32]),
            build.between(1, 18),
            build.between(1, 18),
        )
    ]
    blocks: list[Callable[[Image], Image]] = [
        build.convolve,
        build.pool,
        build.branches,
        build.branches,
        build.residual,
        build.rearrange,
    ]
    for _ in range(build.between(2, 6)):
        images.append(build.one_of(blocks)(images[-1]))
    # The last image shows errors that a classifier would average away.
    outputs = dict.fromkeys(
        [images[-1][0], build.classify(images[-1]), build.one_of(images[1:])[0]]
    )
    values = build.random.standard_normal(
        (build.between(1, 3), *images[0][1:]), np.float32
    )
    return build.model(images[0], list(outputs)), values


def check(
    wavefill: Wavefill,
    name: str,
    graph: Callable[[int], tuple[onnx.ModelProto, Array]],
    count: int,
) -> Iterator[str]:
    errors = []
    for seed in range(count):
        model, values = graph(seed)
        on_device = dataclasses.replace(
            wavefill, device=wavefill.device or f"host:{ARCHS[seed % len(ARCHS)]}"
        )
        try:
            errors.append(
                on_device.error_against_runtime(wavefill.saved(model), [values])
            )
        except Refused as refusal:
            yield f"{name} graph {seed}: {refusal}"
            continue
        if errors[-1] > TOLERANCE:
            yield f"{name} graph {seed} on {on_device.device}: an error of {errors[-1]:.1e}"
    print(
        f"{name}: the largest error in {len(errors)} graphs is {max(errors, default=0):.1e}"
    )
