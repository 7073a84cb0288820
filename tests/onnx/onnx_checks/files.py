"""Good and bad files and arguments for `wavefill infer`."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from .random_graphs import Builder
from .running import Wavefill, relative_error

IMAGE = ("x", 3, 6, 5)
ARGUMENTS = "model.onnx --input x.npy --output y.npy"


def small() -> onnx.ModelProto:
    build = Builder(0, opset=17)
    sums = build.node("Conv", "x", build.uniform(20, 3, 3, 3), build.uniform(20))
    return build.model(IMAGE, [build.node("Relu", sums)])


def with_derived_weights() -> onnx.ModelProto:
    """`small`, with the centres of its filters stored separately and padded back, as in RepVGG."""
    weights, bias = map(numpy_helper.to_array, small().graph.initializer)
    centres, rims = weights[:, :, 1:2, 1:2], weights.copy()
    rims[:, :, 1, 1] = 0
    build = Builder(0, opset=17)
    padded = build.node(
        "Pad", build.constant(centres), build.constant(np.array([0, 0, 1, 1] * 2))
    )
    joined = build.node("Add", build.constant(rims), padded)
    sums = build.node("Conv", "x", joined, build.constant(bias))
    return build.model(IMAGE, [build.node("Relu", sums)])


def broken_models() -> Iterator[tuple[bytes, str]]:
    """Yields each model with a part of the error message that it must cause."""
    whole = small().SerializeToString()
    yield b"", "empty"
    yield b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"
    yield from (
        (whole[:length], "cut short")
        for length in (2, 50, len(whole) // 2, len(whole) - 6)
    )

    build = Builder(0, opset=17)
    custom = build.node(
        "Mine", build.node("Cos", build.node("Cos", "x")), domain="org.example"
    )
    lacking = build.model(IMAGE, [build.node("Sin", custom)]).SerializeToString()
    yield lacking, "Cos (2 nodes), Sin (1 node), org.example.Mine (1 node)"

    old, short, unfit, undefined, cyclic, misdeclared = (small() for _ in range(6))
    old.opset_import[0].version = 7
    short.graph.initializer[0].raw_data = b"1234"
    unfit.graph.initializer[0].dims[:] = [20, 1, 9, 3]
    undefined.graph.node[1].input[0] = "nowhere"
    cyclic.graph.node[0].input[0] = cyclic.graph.node[1].output[0]
    misdeclared.graph.output[0].type.tensor_type.shape.dim.add().dim_value = 7
    yield old.SerializeToString(), "its opset is 7"
    yield short.SerializeToString(), "takes 2160 bytes, and it has 4"
    yield unfit.SerializeToString(), 'Conv node "conv0"'
    yield undefined.SerializeToString(), 'nothing defines "nowhere"'
    yield cyclic.SerializeToString(), "depends on itself"
    yield misdeclared.SerializeToString(), "is declared as [7]"


def check(wavefill: Wavefill) -> Iterator[str]:
    folder, cases = wavefill.folder, []
    values = (
        np.random.default_rng(0).integers(-8, 8, (2, *IMAGE[1:])).astype(np.float32)
    )
    expected = wavefill.infer(wavefill.saved(small()), [values], 1)[0]

    def refused(arguments: str, cause: str) -> Iterator[str]:
        cases.append(arguments)
        before = {
            path: path.read_bytes() for path in folder.iterdir() if path.is_file()
        }
        done = wavefill.command("infer", *arguments.split())
        if done.returncode != 2 or cause not in done.stderr:
            yield f"infer {arguments}: status {done.returncode} and {done.stderr!r}, not 2 and {cause!r}"
        if before != {
            path: path.read_bytes() for path in folder.iterdir() if path.is_file()
        }:
            yield f"infer {arguments} was refused, and changed a file"

    def accepted(arguments: str) -> Iterator[str]:
        cases.append(arguments)
        (folder / "y.npy").unlink(missing_ok=True)
        done = wavefill.command("infer", *arguments.split())
        if (
            done.returncode
            or relative_error(np.load(folder / "y.npy"), expected) > 1e-6
        ):
            yield f"infer {arguments} gives another result. {done.stderr}"

    for other in (
        np.asfortranarray(values),
        *(values.astype(dtype) for dtype in ("f2", "f8", ">f4", "i1", "i8", "f4")),
    ):
        np.save(folder / "x.npy", other)
        yield from accepted(ARGUMENTS)
    yield from accepted("model.onnx --input x=x.npy --output relu1=y.npy")

    pixels = np.abs(values * 30)
    as_bytes, as_floats = (
        wavefill.infer(folder / "model.onnx", [given], 1)[0]
        for given in (pixels.astype(np.uint8), pixels)
    )
    if not np.array_equal(as_bytes, as_floats):
        yield "uint8 pixels give another result than float32 ones"
    np.save(folder / "x.npy", values)

    spare_axis = small()
    declared = onnx.helper.make_tensor_type_proto(
        onnx.TensorProto.FLOAT, [2, 1, *expected.shape[1:]]
    )
    spare_axis.graph.output[0].type.CopyFrom(declared)
    onnx.save(spare_axis, folder / "spare.onnx")
    yield from accepted("spare.onnx --input x.npy --output y.npy")
    onnx.save(with_derived_weights(), folder / "derived.onnx")
    yield from accepted("derived.onnx --input x.npy --output y.npy")
    build = Builder(0, opset=17)
    scaled = build.node(
        "Conv", "x", build.constant(np.full((4, 3, 1, 1), 7e4, np.float32))
    )
    onnx.save(build.model(IMAGE, [scaled]), folder / "large.onnx")
    yield from refused(
        "large.onnx --input x.npy --output y.npy --dtype f16", "f16 cannot hold"
    )

    np.save(folder / "nhwc.npy", values.transpose(0, 2, 3, 1))
    np.save(folder / "complex.npy", values.astype(np.complex64))
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-9])
    for arguments, cause in {
        "--input nhwc.npy --output y.npy": "takes [batch, 3, 6, 5], and was given [2, 6, 5, 3]",
        "--input complex.npy --output y.npy": "its type is",
        "--input cut.npy --output y.npy": "cut short",
        "--input model.onnx --output y.npy": "not a .npy file",
        "--output y.npy": "needs an --input",
        "--input z=x.npy --output y.npy": 'no input is named "z"',
        "--input x.npy --input x.npy --output y.npy": "one too many",
        "--input x.npy --output ./x.npy": "already reads or writes",
        "--input x.npy --output absent/y.npy": "cannot write",
        "--input x.npy --output y.npy --dtype f64": "f32, f16 and bf16",
    }.items():
        yield from refused(f"model.onnx {arguments}", cause)

    (folder / "sub").mkdir()
    for path in (folder / "model.onnx", folder / "sub/model.onnx"):
        onnx.save(
            small(),
            path,
            save_as_external_data=True,
            location="weights.bin",
            size_threshold=0,
        )
    yield from refused(
        "model.onnx --input x.npy --output weights.bin", "is not a .npy file"
    )
    (folder / "weights.bin").write_bytes(b"1234")
    yield from refused(ARGUMENTS, "cut short")
    (folder / "weights.bin").unlink()
    yield from refused(ARGUMENTS, "weights.bin")
    yield from accepted(f"sub/{ARGUMENTS}")
    escaping = onnx.load(folder / "model.onnx", load_external_data=False)
    escaping.graph.initializer[0].external_data[0].value = "../sub/weights.bin"
    for contents, cause in [
        (escaping.SerializeToString(), "outside the model's folder"),
        *broken_models(),
    ]:
        (folder / "model.onnx").write_bytes(contents)
        yield from refused(ARGUMENTS, cause)
    print(f"files: {len(cases)} cases")
