"""Models of mixed precision, and inputs that are huge or not finite."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .running import TOLERANCE, Array, Wavefill

F16, F32 = TensorProto.FLOAT16, TensorProto.FLOAT


def model(
    nodes: list[onnx.NodeProto],
    types: tuple[int, int],
    values: Array,
    **constants: Array,
) -> onnx.ModelProto:
    """A model with the input `x` and the output `y`, whose element types are `types`."""
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", types[0], values.shape)],
        [helper.make_tensor_value_info("y", types[1], None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    )


def folded_cases() -> Iterator[tuple[str, onnx.ModelProto, Array, Array]]:
    """Each tensor of these models fits in f16, but the product of their constants does not."""
    node = helper.make_node

    def half(power: int, *sizes: int) -> Array:
        return np.full(sizes, 2.0**power, np.float16)

    def twice(operator: str) -> list[onnx.NodeProto]:
        return [node(operator, ["x", "c"], ["t"]), node(operator, ["t", "c"], ["y"])]

    scaled = [node("MatMul", ["x", "w"], ["t"]), node("Div", ["t", "c"], ["y"])]
    by_alpha = [node("Gemm", ["x", "w"], ["y"], alpha=2.0**-26)]
    for name, nodes, given, expected, constants in (
        ("two divisions", twice("Div"), 15, -11, {"c": half(13)}),
        ("two multiplications", twice("Mul"), -10, 8, {"c": half(9)}),
        ("a divided product", scaled, 10, -13, {"w": half(-10, 4, 4), "c": half(15)}),
        ("a tiny alpha", by_alpha, 12, -12, {"w": half(0, 4, 4)}),
    ):
        values = half(given, 1, 4)
        graph = model(nodes, (F16, F16), values, **constants)
        yield f"{name} in f16", graph, values, half(expected, 1, 4)


def cases() -> Iterator[tuple[str, onnx.ModelProto, Array, Array]]:
    """Yields a name, a model, its input and its exact output."""
    node = helper.make_node
    halves = np.full((1, 64), 1000, np.float16)
    widened = [
        node("Cast", ["x"], ["wide"], to=F32),
        node("MatMul", ["wide", "w"], ["y"]),
    ]
    yield (
        "a sum past f16's range, after a cast to f32",
        model(widened, (F16, F32), halves, w=np.full((64, 2), 2, np.float32)),
        halves,
        np.full((1, 2), 128000, np.float32),
    )

    singles = np.array([[2049, 1e5, 0.1, -3]], np.float32)
    there_and_back = [
        node("Cast", ["x"], ["half"], to=F16),
        node("Cast", ["half"], ["y"], to=F32),
    ]
    with np.errstate(over="ignore"):
        rounded = singles.astype(np.float16).astype(np.float32)
    yield (
        "a cast to f16 and back",
        model(there_and_back, (F32, F32), singles),
        singles,
        rounded,
    )

    pixels = np.arange(250, 256, dtype=np.uint8).reshape(2, 3)
    transposed = [node("Transpose", ["x"], ["t"]), node("Cast", ["t"], ["y"], to=F32)]
    yield (
        "an input that is declared as uint8",
        model(transposed, (TensorProto.UINT8, F32), pixels),
        pixels,
        pixels.T.astype(np.float32),
    )

    yield from folded_cases()

    for dtype, declared in ((np.float32, F32), (np.float16, F16)):
        image = np.ones((1, 8, 1, 1), dtype)
        image[0, 2] = np.inf
        grouped = [node("Conv", ["x", "w"], ["y"], group=4)]
        yield (
            f"one Inf in a grouped convolution of {image.dtype}",
            model(grouped, (declared, declared), image, w=np.ones((8, 2, 1, 1), dtype)),
            image,
            np.array([2, 2, np.inf, np.inf, 2, 2, 2, 2], dtype).reshape(image.shape),
        )


def check_outliers(wavefill: Wavefill) -> Iterator[str]:
    """After a clamp, the error of a "no data" value would show in any output whose window lacks it."""
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["sums"], pads=[1] * 4),
        helper.make_node("Clip", ["sums", "min", "max"], ["y"]),
    ]
    bounds = {"min": np.array(0, np.float32), "max": np.array(6, np.float32)}
    weights = random.uniform(-0.1, 0.1, (32, 32, 3, 3)).astype(np.float32)
    for outlier in (3e4, -1e9, 1e30):
        image = random.standard_normal((1, 32, 14, 14), np.float32)
        image[0, 3, 6, 5] = image[0, 20, 13, 0] = outlier
        path = wavefill.saved(model(nodes, (F32, F32), image, w=weights, **bounds))
        if (error := wavefill.error_against_runtime(path, [image])) > TOLERANCE:
            yield f"an input of {outlier:.0e}: an error of {error:.1e}"


def check(wavefill: Wavefill) -> Iterator[str]:
    yield from check_outliers(wavefill)
    for name, graph, values, expected in cases():
        actual = wavefill.infer(wavefill.saved(graph), [values], 1)[0]
        if actual.dtype != expected.dtype or not np.array_equal(actual, expected):
            yield f"{name}: {actual.ravel()}, and not {expected.ravel()}"
    print(f"precision: {len(list(cases()))} cases")
