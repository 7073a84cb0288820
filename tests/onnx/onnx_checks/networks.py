"""Whole networks, as the onnx package ships them and as PyTorch exports them."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from .running import TOLERANCE, Array, Refused, Wavefill, relative_error

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
# torchvision's models, each with its image size and its constructor's options.
EXPORTED: dict[str, tuple[int, dict[str, bool]]] = {
    "googlenet": (224, {"init_weights": False, "transform_input": True}),
    "inception_v3": (299, {"init_weights": False, "transform_input": True}),
    "vgg16": (224, {}),
    "vgg11_bn": (224, {}),
    "alexnet": (224, {}),
    "resnet18": (224, {}),
    "resnet50": (224, {}),
    "resnext50_32x4d": (224, {}),
    "squeezenet1_1": (224, {}),
    "densenet121": (224, {}),
    "mobilenet_v2": (224, {}),
}
# These need a later opset than 9. `unet` is not torchvision's.
RECENT = (
    "mobilenet_v3_small",
    "efficientnet_b0",
    "regnet_y_400mf",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "unet",
    "vit_b_32",
)
# Pairs of (dynamo, opset). The dynamo exporter also writes external data.
EXPORTERS = ((False, 9), (False, 17), (True, 21))


def images(count: int, side: int) -> Array:
    return np.random.default_rng(0).standard_normal((count, 3, side, side), np.float32)


def compare(wavefill: Wavefill, name: str, path: Path, *values: Array) -> Iterator[str]:
    try:
        error = wavefill.error_against_runtime(path, values)
    except Refused as refusal:
        yield f"{name}: {refusal}"
        return
    print(
        f"{name}: an error of {error:.1e} in {wavefill.launches[-1]} launches",
        flush=True,
    )
    if error > TOLERANCE:
        yield f"{name}: an error of {error:.1e}"


def with_seeded_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A light model has one value for all its weights, and a softmax that hides its logits."""
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {
        tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
    }
    roles = {
        name: (node.op_type, at)
        for node in graph.node
        for at, name in enumerate(node.input)
    }
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape, role = shapes[node.input[0]], roles.get(node.output[0])
        if role in (
            ("BatchNormalization", 1),
            ("BatchNormalization", 4),
            ("Unsqueeze", 0),
        ):
            values = random.uniform(0.5, 1, shape)
        else:
            values = random.uniform(-1, 1, shape) * (
                np.sqrt(6 / shape[1:].prod()) if len(shape) > 1 else 0.1
            )
        graph.initializer.append(
            numpy_helper.from_array(values.astype(np.float32), node.output[0])
        )
        graph.node.remove(node)
    for node in [node for node in graph.node if node.op_type == "Softmax"]:
        node.op_type = "Identity"
        del node.attribute[:]
    # Before IR version 4, each initializer must be an input too.
    model.ir_version = 4
    return model


def check_light(wavefill: Wavefill) -> Iterator[str]:
    paths = sorted(LIGHT.glob("*.onnx"))
    if not paths:
        yield f"{LIGHT} has no models"
    for path in paths:
        yield from compare(wavefill, f"{path.stem}, as shipped", path, images(1, 224))
        seeded = wavefill.saved(with_seeded_weights(onnx.load(path)))
        yield from compare(wavefill, f"{path.stem}, seeded", seeded, images(1, 224))


def export(model: Any, side: int, path: Path, dynamo: bool, opset: int) -> None:
    export_with(model, {"x": images(2, side)}, {0: "batch"}, path, dynamo, opset)


def export_with(
    model: Any,
    inputs: dict[str, Array],
    axes: dict[int, str],
    path: Path,
    dynamo: bool,
    opset: int,
) -> None:
    """`axes` are open in every input."""
    import torch

    example = tuple(map(torch.from_numpy, inputs.values()))
    dynamic: dict[str, object] = (
        {"dynamic_shapes": (axes,) * len(inputs)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(inputs, axes)}
    )
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            example,
            path,
            input_names=list(inputs),
            dynamo=dynamo,
            opset_version=opset,
            verbose=False,
            **dynamic,
        )


def unet() -> Any:
    """It upsamples in each of the usual three ways."""
    import torch
    from torch import nn
    from torch.nn.functional import interpolate, max_pool2d

    def block(inputs: int, outputs: int) -> nn.Module:
        first, second = (
            nn.Conv2d(count, outputs, 3, padding=1) for count in (inputs, outputs)
        )
        return nn.Sequential(
            first, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1), second, nn.ReLU()
        )

    class UNet(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.down = nn.ModuleList([block(3, 16), block(16, 32), block(32, 64)])
            self.up = nn.ModuleList([block(64, 32), block(48, 16)])
            self.transposed, self.head = (
                nn.ConvTranspose2d(64, 32, 2, 2),
                nn.Conv2d(16, 2, 1),
            )

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            top = self.down[0](x)
            middle = self.down[1](max_pool2d(top, 2))
            x = self.transposed(self.down[2](max_pool2d(middle, 2)))
            x = self.up[0](torch.cat([x, middle], 1))
            x = interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            return interpolate(
                self.head(self.up[1](torch.cat([x, top], 1))), scale_factor=2
            )

    return UNet()


def seeded_model(name: str, side: int, options: dict[str, bool]) -> Any:
    """Its weights and statistics are scaled so that the input still affects the logits."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = unet() if name == "unet" else torchvision.models.get_model(name, **options)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_uniform_(layer.weight)
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1)
            torch.nn.init.uniform_(layer.bias, 0, 0.5)
        # ConvNeXt's starts at 1e-6, which would hide its blocks.
        if hasattr(layer, "layer_scale"):
            torch.nn.init.uniform_(layer.layer_scale, 0.1, 0.5)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side))
    return model.eval()


def check_exported(wavefill: Wavefill, pattern: str) -> Iterator[str]:
    path = wavefill.folder / "exported.onnx"
    for name, (side, options) in (
        EXPORTED | {name: (224, {}) for name in RECENT}
    ).items():
        if not re.search(pattern, name):
            continue
        model = seeded_model(name, side, options)
        for dynamo, opset in EXPORTERS[name in RECENT :]:
            # Opset 9 cannot say that a pool rounds up.
            rounds_up = any(
                getattr(layer, "ceil_mode", False) for layer in model.modules()
            )
            version = 10 if opset == 9 and rounds_up else opset
            export(model, side, path, dynamo, version)
            yield from compare(
                wavefill,
                f"{name}, opset {version}",
                path,
                images(1 + (opset == 17), side),
            )


def check_transformers(wavefill: Wavefill) -> Iterator[str]:
    """all-MiniLM-L6-v2, as Xenova publishes it and from both exporters, on sentences of unequal lengths."""
    import torch
    import transformers
    from huggingface_hub import hf_hub_download

    source, names = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["input_ids", "attention_mask", "token_type_ids"],
    )
    sentences = ["Many small products share one launch of a kernel.", "So they do."]
    encoded = transformers.AutoTokenizer.from_pretrained(source)(
        sentences, padding=True
    )
    inputs = [np.array(encoded[name], np.int64) for name in names]
    published = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    yield from compare(wavefill, "MiniLM, Xenova's", published, *inputs)

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = transformers.AutoModel.from_pretrained(source)

        def forward(self, tokens: Any, mask: Any, types: Any) -> Any:
            return self.model(
                **dict(zip(names, (tokens, mask, types), strict=True))
            ).last_hidden_state

    path, axes = wavefill.folder / "bert.onnx", {0: "batch", 1: "sequence"}
    for dynamo, opset in EXPORTERS[1:]:
        export_with(
            Encoder().eval(),
            dict(zip(names, inputs, strict=True)),
            axes,
            path,
            dynamo,
            opset,
        )
        yield from compare(wavefill, f"MiniLM, opset {opset}", path, *inputs)


def check_trained(wavefill: Wavefill) -> Iterator[str]:
    import timm
    import torch

    model, path = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        wavefill.folder / "trained.onnx",
    )
    export(model, 224, path, False, 17)
    # Noise at four scales, so that the images differ in what they resemble.
    noises = [torch.from_numpy(images(1, side)) for side in (4, 14, 56, 224)]
    batch = torch.cat(
        [
            torch.nn.functional.interpolate(noise, 224, mode="bicubic")
            for noise in noises
        ]
    )
    expected = model(batch).detach().numpy()
    found = wavefill.infer(path, [batch.numpy()], 1)[0]
    ours, theirs = (np.argsort(-logits)[:, :5].tolist() for logits in (found, expected))
    print(
        f"trained ResNet-18: top five {ours}; an error of {relative_error(found, expected):.1e}"
    )
    if ours != theirs:
        yield f"PyTorch's top five are {theirs}"
