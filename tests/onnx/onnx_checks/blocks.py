"""A small block of each family of networks. Each must be right, and take no more launches than its fused layers."""

from collections.abc import Callable, Iterator

import numpy as np
from onnx import TensorProto

from .modern import Layers, bert
from .running import TOLERANCE, Array, Refused, Wavefill, relative_error

# An old export, and those of the TorchScript and dynamo exporters today.
OPSETS = (11, 17, 21)
CHANNELS, SIDE = 8, 6
IMAGE = "x", CHANNELS, SIDE, SIDE


def inverted_residual(build: Layers, activation: str, gate: str) -> str:
    wide = build.activate(build.conv("x", CHANNELS, 24), activation)
    mixed = build.activate(build.conv(wide, 24, 24, 5, group=24), activation)
    excited = build.excite(mixed, 24, activation, gate)
    return build.node("Add", build.conv(excited, 24, CHANNELS), "x")


def regnet(build: Layers) -> str:
    wide = build.node("Relu", build.conv("x", CHANNELS, 16))
    mixed = build.node("Relu", build.conv(wide, 16, 16, 3, group=2))
    narrow = build.conv(build.excite(mixed, 16, "leaky", "Sigmoid"), 16, CHANNELS)
    return build.node("Relu", build.node("Add", "x", narrow))


def unet(build: Layers) -> str:
    node, skip = build.node, build.activate(build.conv("x", CHANNELS, 8, 3), "leaky")
    low = node("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2])
    high = node("ConvTranspose", low, build.weights(8, 8, 8, 2, 2), strides=[2, 2])
    joined = build.conv(node("Concat", high, skip, axis=1), 16, 4, 3)
    scales = build.constant(np.array([1, 1, 2, 2], np.float32))
    return node("Resize", joined, build.uniform(0), scales, mode="linear")


def vit(build: Layers) -> str:
    """torchvision's, whose attention has one packed projection and puts the tokens first."""
    node, tokens, width = build.node, 10, 16
    patches = build.conv("x", CHANNELS, width, 2, strides=[2, 2], pads=[0] * 4)
    rows = node("Transpose", build.reshape(patches, 0, width, -1), perm=[0, 2, 1])
    batch = node("Gather", node("Shape", "x"), build.integers(0))
    shape = node("Concat", batch, build.integers(1, 1), axis=0)
    rows = node(
        "Concat", node("Expand", build.uniform(1, 1, width), shape), rows, axis=1
    )
    x = node("Add", rows, build.uniform(1, tokens, width))
    normalised = node("Transpose", build.layer_norm(x, width), perm=[1, 0, 2])
    packed = build.linear(normalised, width, 3 * width)
    parts = build.reshape(packed, tokens, -1, 3, 2, 8)
    heads = [
        node(
            "Transpose",
            node("Gather", parts, build.constant(np.array(part)), axis=2),
            perm=[1, 2, 3, 0] if part == 1 else [1, 2, 0, 3],
        )
        for part in range(3)
    ]
    mixed = node("Transpose", build.attend(heads, 8, None), perm=[2, 0, 1, 3])
    weights = build.weights(width, width, width), build.uniform(width)
    projected = node("Gemm", build.reshape(mixed, -1, width), *weights, transB=1)
    rows = node(
        "Transpose", build.reshape(projected, tokens, -1, width), perm=[1, 0, 2]
    )
    return build.feed_forward(
        build.layer_norm(node("Add", rows, x), width), width, "tanh gelu"
    )


# Each with its most launches. One converts the input's layout, and for an image one may convert the output's.
BLOCKS: dict[str, tuple[Callable[[Layers], str], int]] = {
    "MobileNet v3": (lambda b: inverted_residual(b, "hard swish", "HardSigmoid"), 9),
    "EfficientNet": (lambda b: inverted_residual(b, "silu", "Sigmoid"), 9),
    "RegNet": (regnet, 9),
    "ShuffleNet": (lambda b: b.shuffle(IMAGE)[0], 7),
    "ConvNeXt": (lambda b: b.convnext(IMAGE)[0], 6),
    "U-Net": (unet, 8),
    "ViT": (vit, 13),
}
# The embedding, its sum and its norm; then Q, K and V, scores, softmax, mixing, and three dense layers with two norms.
BERT_LAUNCHES = 3 + 9


def compare(
    wavefill: Wavefill, name: str, inputs: list[Array], most: int
) -> Iterator[str]:
    try:
        error = wavefill.error_against_runtime(wavefill.folder / "model.onnx", inputs)
    except Refused as refusal:
        yield f"{name}: {refusal}"
        return
    print(f"{name}: an error of {error:.1e} in {wavefill.launches[-1]} launches")
    if error > TOLERANCE or wavefill.launches[-1] > most:
        yield f"{name}: an error of {error:.1e} in {wavefill.launches[-1]} launches, of at most {most}"


def check(wavefill: Wavefill) -> Iterator[str]:
    random = np.random.default_rng(0)
    image = random.standard_normal((2, *IMAGE[1:]), np.float32)
    tokens, mask = random.integers(-50, 50, (2, 7)), np.arange(7) < [[7], [4]]
    for opset in OPSETS:
        for name, (block, most) in BLOCKS.items():
            build = Layers(0, opset)
            wavefill.saved(build.model(IMAGE, [block(build)]))
            yield from compare(wavefill, f"{name}, opset {opset}", [image], most)
        kind, dtype = (
            (TensorProto.INT32, "i4") if opset == 17 else (TensorProto.INT64, "i8")
        )
        path = wavefill.saved(bert(opset, kind))
        inputs = [tokens.astype(dtype), mask.astype(dtype)]
        # Later exporters replace the softmax's NaNs with zeros.
        most = BERT_LAUNCHES + (opset > 11)
        yield from compare(wavefill, f"BERT, opset {opset}", inputs, most)
        # The mask's lowest number is beyond both 16-bit types.
        exact = wavefill.infer(path, inputs, 1)[0]
        for narrow, bound in (("f16", 2**-7), ("bf16", 2**-4)):
            rounded = wavefill.infer(path, inputs, 1, "--dtype", narrow)[0]
            if (error := relative_error(rounded, exact)) > bound:
                yield f"BERT, opset {opset}, in {narrow}: an error of {error:.1e}"
