"""`shapes`, `plan` and `run` with open sizes, and on models that wavefill cannot run."""

import csv
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper

from .modern import Layers, bert
from .running import Wavefill

FLOAT = TensorProto.FLOAT
# m, n, k and count.
Shape = tuple[int, int, int, int]
# A model, its GEMMs in order, and the parts of its refusal.
Case = tuple[onnx.ModelProto, list[Shape], list[str]]


def video() -> Case:
    build = Layers(0, 17)
    sums = build.node("Conv", "x", build.uniform(6, 2, 3, 3, 3), pads=[1] * 6)
    sums = build.node("Conv", build.node("Sin", sums), build.uniform(4, 6, 1, 1, 1))
    pooled = build.node("MaxPool", sums, kernel_shape=[2] * 3, strides=[2] * 3)
    logits = build.linear(build.node("Flatten", pooled), 32, 5)
    top = build.node("ArgMax", logits, axis=1)
    model = build.with_ports({"x": (FLOAT, ["batch", 2, 4, 4, 4])}, top)
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
    parts = [
        "ArgMax (1 node), Sin (1 node)",
        'Conv node "conv0" and 1 more: windows of three',
        'MaxPool node "maxpool3": windows of three',
        "holds integers",
    ]
    return model, [(6, 64, 54, 1), (4, 64, 6, 1), (5, 1, 32, 1)], parts


def quantised() -> Case:
    build = Layers(0, 17)
    node, scale, zero = (
        build.node,
        build.number(0.1),
        build.constant(np.zeros((), "i1")),
    )
    weights = [build.constant(np.ones(shape, "i1")) for shape in ((8, 3, 3, 3), (6, 7))]
    planes = node("Conv", "x", node("DequantizeLinear", weights[0], scale, zero))
    rows = node("QuantizeLinear", planes, scale, zero)
    pair = scale, zero
    sums = node("QLinearMatMul", rows, *pair, weights[1], *pair, *pair)
    model = build.model(("x", 3, 8, 8), [node("DequantizeLinear", sums, *pair)])
    parts = ["DequantizeLinear (2 nodes), QLinearMatMul (1 node)", "the type int8"]
    return model, [(8, 36, 27, 1), (7, 48, 6, 1)], parts


def attention() -> Case:
    build = Layers(0, 23)
    mixed = build.node("Attention", "x", "y", "y", q_num_heads=2, kv_num_heads=2)
    scores = build.node("Einsum", mixed, "y", equation="...qd,...kd->...qk")
    filtered = build.node("Conv", scores, build.node("Tanh", "w"))
    ports = {"x": (FLOAT, [3, 5, 8]), "y": (FLOAT, [3, 7, 8]), "w": (FLOAT, [4, 5, 2])}
    shapes = [(5, 7, 4, 6), (5, 4, 7, 6), (5, 7, 8, 3), (4, 18, 10, 1)]
    parts = ["Attention (1 node), Einsum (1 node)", "its input 2 must be a constant"]
    return build.with_ports(ports, filtered), shapes, parts


def custom(is_declared: bool) -> Case:
    """Only the model itself can say what shape its own operator gives."""
    build = Layers(0, 17)
    mine = build.node("Mine", build.linear("x", 4, 6), domain="org.example")
    last = build.node("Cos", build.linear(mine, 9, 2))
    model = build.with_ports({"x": (FLOAT, ["batch", 3, 4])}, last)
    if is_declared:
        declared = helper.make_tensor_value_info(mine, FLOAT, ["batch", 5, 9])
        model.graph.value_info.append(declared)
    shapes = [(6, 3, 4, 1), (2, 5, 9, 1)][: 1 + is_declared]
    return model, shapes, ["Cos (1 node), org.example.Mine (1 node)"]


def gemms(table: str) -> list[Shape]:
    rows = csv.DictReader(table.splitlines())
    return [
        (int(row["m"]), int(row["n"]), int(row["k"]), int(row.get("count") or 1))
        for row in rows
    ]


def check(wavefill: Wavefill) -> Iterator[str]:
    commands = []

    def expect(command: str, status: int, *parts: str) -> Iterator[str]:
        commands.append(wavefill.command(*command.split()))
        code, text = commands[-1].returncode, commands[-1].stderr
        if code != status or not all(part in text for part in parts):
            yield f"{command}: status {code} and {text!r}, not {status} and {parts}"

    def lists(flags: str, shapes: list[Shape], *warnings: str) -> Iterator[str]:
        yield from expect(f"shapes model.onnx {flags}", 0, *warnings)
        if (listed := gemms(commands[-1].stdout)) != shapes:
            yield f"shapes {flags} lists {listed}, not {shapes}"
        yield from expect(f"plan model.onnx {flags} --arch gfx942 --csv", 0, *warnings)
        # A plan pads a layer's sizes, and may list a batch in parts.
        planned = gemms(commands[-1].stdout)
        if sum(shape[3] for shape in planned) != sum(shape[3] for shape in shapes):
            yield f"plan {flags} lists {planned} for {shapes}"

    for model, shapes, parts in (video(), quantised(), attention(), custom(True)):
        wavefill.saved(model)
        yield from lists("", shapes, "listed, but not run", *parts)
        yield from expect("run model.onnx", 2, *parts)
    model, shapes, _ = custom(False)
    wavefill.saved(model)
    yield from lists("", shapes, 'org.example.Mine node "mine2" gives are unknown')

    wavefill.saved(bert(11))
    square, wide, narrow = (32, 10, 32, 1), (64, 10, 32, 1), (32, 10, 64, 1)
    shapes = [square] * 3 + [(5, 5, 8, 8), (5, 8, 5, 8), square, wide, narrow]
    yield from lists("--size sequence=5 --batch 2", shapes)
    yield from lists("--size sequence=5,batch=2", shapes)
    for flags, cause in {
        "": "pass --size sequence=N",
        "--size sequence=5 --size length=5": 'named "length"',
        "--size sequence=5,sequence=6": "twice",
        "--size sequence=0": "1 or more",
        "--size sequence=5,batch=2 --batch 2": "both set",
        "--size sequence=17": "index 16 is out of range",
    }.items():
        yield from expect(f"shapes model.onnx {flags}", 2, cause)

    device = f"--device {wavefill.device or 'host'}"
    # A wrong result would have status 1.
    run = f"run model.onnx --size sequence=8 --batch 2 --impl wavefill,cpu {device}"
    yield from expect(f"{run} --init normal --out bert", 0)
    with (wavefill.folder / "bert/results.csv").open() as results:
        statuses = [row["status"] for row in csv.DictReader(results)]
    if len(statuses) != 2 or not set(statuses) <= {"ok", "verified"}:
        yield f"{run} gives {statuses}"
    yield from expect("run --resume --out bert", 0)
    np.save(wavefill.folder / "tokens.npy", [[3, 50]])
    arguments = (
        f"model.onnx --input tokens.npy --input tokens.npy --output y.npy {device}"
    )
    yield from expect(f"infer {arguments}", 2, "index 50 is out of range")
    print(f"listing: {len(commands)} commands")
