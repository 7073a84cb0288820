"""The onnx package's own node tests, for every operator that docs/reference/networks.md claims."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from .running import Array, Refused, Wavefill

MANUAL = Path(__file__).parents[3] / "docs/reference/networks.md"
INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
FLOATS = (
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.BFLOAT16,
    TensorProto.DOUBLE,
)


def claimed() -> set[str]:
    table = MANUAL.read_text().split("\n## Operators\n")[1].split("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE))
    return set(re.findall(r"`(\w+)`", first_cells))


def as_array(value: object) -> Array:
    array = (
        numpy_helper.to_array(value)
        if isinstance(value, TensorProto)
        else np.asarray(value)
    )
    # NumPy's files have no bfloat16.
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def why_left_out(case: TestCase) -> str | None:
    """The reason depends only on the case, never on wavefill's result for it."""
    assert case.model and case.data_sets
    graph = case.model.graph
    types = {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]}
    if not types <= {*INTEGERS, *FLOATS}:
        return "other types, sequences and optionals"
    inputs, outputs = (list(map(as_array, side)) for side in case.data_sets[0])
    operators = {node.op_type for node in graph.node}
    reasons = {
        "training mode": "training" in case.name
        and not case.name.endswith("zero_ratio"),
        "a second output": any(len(node.output) > 1 for node in graph.node)
        and not operators
        & {"LSTM", "GRU", "RNN", "TopK", "Split", "LayerNormalization"},
        "windows of three dimensions": bool(
            operators & {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}
        )
        and inputs[0].ndim > 4,
        "empty tensors": any(array.size == 0 for array in outputs)
        or any(array.size == 0 and array.dtype.kind != "i" for array in inputs),
        "a logarithm of a sum that f32 rounds to 1": "small_log_probability"
        in case.name
        and "Log" in operators,
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def with_float_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """wavefill has no integer outputs, so each one is cast to float."""
    for port in model.graph.output:
        if port.type.tensor_type.elem_type in INTEGERS:
            cast = helper.make_node(
                "Cast", [port.name], [port.name + ".cast"], to=TensorProto.FLOAT
            )
            model.graph.node.append(cast)
            port.name, port.type.tensor_type.elem_type = (
                cast.output[0],
                TensorProto.FLOAT,
            )
    return model


def run(wavefill: Wavefill, case: TestCase) -> None:
    assert case.model and case.data_sets
    # A case has the opset of its operator's last change, and any later one means the same.
    opset = case.model.opset_import[0]
    opset.version = max(opset.version, 9)
    path = wavefill.saved(with_float_outputs(case.model))
    # A cast to bfloat16 rounds only where the network computes in it.
    is_bf16 = (
        case.model.graph.output[0].type.tensor_type.elem_type == TensorProto.BFLOAT16
    )
    flags = ("--dtype", "bf16" if is_bf16 else "f32")
    for inputs, outputs in case.data_sets:
        results = wavefill.infer(
            path, list(map(as_array, inputs)), len(outputs), *flags
        )
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert actual.shape == expected.shape, (
                f"{actual.shape} is not {expected.shape}"
            )
            np.testing.assert_allclose(
                actual, expected.astype(actual.dtype), case.rtol, case.atol
            )


def check(wavefill: Wavefill) -> Iterator[str]:
    operators, tested, passed = claimed(), set[str](), 0
    left_out = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        used = {node.op_type for node in case.model.graph.node} if case.model else {""}
        if not used <= operators:
            continue
        if reason := why_left_out(case):
            left_out[reason].append(case.name.removeprefix("test_"))
            continue
        try:
            run(wavefill, case)
            tested, passed = tested | used, passed + 1
        except (Refused, AssertionError) as failure:
            yield f"{case.name}: {failure}"
    print(
        f"nodes: {passed} tests of {len(tested)} operators pass, from onnx {onnx.__version__}"
    )
    for reason, names in left_out.items():
        print(f"  left out, for {reason}: {len(names)} ({' '.join(names)})")
    yield from (f"no test of {name} passes" for name in operators - tested)
