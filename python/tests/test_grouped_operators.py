"""`grouped_mm` as PyTorch's operators: `opcheck`, the compiler, and the other layers of the dispatcher."""

import pytest
import torch
from gpu_cases import DEVICE, FORMS, by_loop, integers, offsets
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from wavefill import grouped_mm

ON_TENSORS = torch.ops.wavefill.grouped_mm.default
ON_LISTS = torch.ops.wavefill.grouped_mm_list.default
BACKENDS = ["aot_eager", "inductor"]
OUT_DTYPES = [torch.float32, pytest.param(None, marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def compiled_afresh():
    # The key of this cache does not cover an operator's backward formula.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield
    torch.compiler.reset()


def leaves(*shapes, dtype=torch.float32, device=DEVICE):
    return [
        integers(*shape, dtype=dtype).to(device).requires_grad_() for shape in shapes
    ]


def assert_same_with_gradients(compiled, function, *arguments):
    def results(function):
        outputs = function(*arguments)
        inputs = [each for each in arguments if each.requires_grad]
        grads = [output.detach() / 1024 for output in outputs]
        return [
            each.cpu()
            for each in (*outputs, *torch.autograd.grad(outputs, inputs, grads))
        ]

    assert_close(results(compiled), results(function), atol=0, rtol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("out_dtype", OUT_DTYPES)
def test_opcheck_on_tensors(form, out_dtype):
    *shapes, ends = FORMS[form]
    operands = *leaves(*shapes, dtype=torch.bfloat16), ends and offsets(*ends)
    torch.library.opcheck(ON_TENSORS, operands, {"out_dtype": out_dtype})


@pytest.mark.parametrize("out_dtype", OUT_DTYPES)
def test_opcheck_on_lists(out_dtype):
    a, b, c, d = leaves((2, 3), (1, 4), (3, 5), (4, 2), dtype=torch.float16)
    torch.library.opcheck(ON_LISTS, ([a, b], [c, d.detach()], out_dtype))


def every_form(x, weights, offs):
    y = grouped_mm(x + 1, weights.mT, offs=offs, out_dtype=torch.float32)
    return (
        y.relu(),
        grouped_mm(weights, x.T, offs),
        grouped_mm(x.T, x, offs),
        grouped_mm(mat_a=weights, mat_b=weights.mT),
        *grouped_mm([x, weights[0]], [weights[1].T, x.T]),
    )


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_graph_serves_any_tokens_and_offsets(backend):
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(every_form, backend=counter, fullgraph=True, dynamic=True)
    for tokens, ends in (7, (1, 6)), (9, (0, 9)):
        operands = leaves((tokens, 3), (2, 4, 3))
        assert_same_with_gradients(compiled, every_form, *operands, offsets(*ends))
    assert counter.frame_count == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_autocast_casts_a_compiled_call_and_not_its_gradients(backend):
    def step(x, weights, offs, wide):
        (narrow,) = grouped_mm([wide], [weights[0]])
        assert narrow.dtype is torch.bfloat16
        return (grouped_mm(x, weights, offs, out_dtype=torch.float32),)

    options = {"device": DEVICE, "dtype": torch.bfloat16, "requires_grad": True}
    x, weights = torch.randn(7, 30, **options), torch.randn(2, 30, 4, **options)
    compiled = torch.compile(step, backend=backend, fullgraph=True)
    # Autocast ends before the backward pass, as PyTorch asks.
    both = map(torch.autocast(DEVICE, torch.bfloat16), (compiled, step))
    assert_same_with_gradients(*both, x, weights, offsets(1, 6), integers(2, 30))


def test_tokens_that_depend_on_data():
    def step(x, weights, offs):
        return (grouped_mm(x[x[:, 0].detach() >= 0], weights, offs),)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_same_with_gradients(
            compiled, step, *leaves((9, 3), (2, 3, 4)), offsets(1, 3)
        )


def test_export_keeps_the_operator():
    class Experts(torch.nn.Module):
        def forward(self, x, weights, offs):
            return grouped_mm(x, weights, offs)

    weights, offs, x = integers(2, 3, 4), offsets(1, 5), integers(9, 3)
    sizes = {0: torch.export.Dim("tokens")}, None, None
    program = torch.export.export(
        Experts(), (integers(6, 3), weights, offs), dynamic_shapes=sizes
    )
    assert ON_TENSORS in [node.target for node in program.graph.nodes]
    assert torch.equal(program.module()(x, weights, offs), by_loop(x, weights, offs))


def test_a_dispatch_mode_sees_the_operators_and_their_gradients():
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **kwargs or {})

    seen, (a, b) = [], leaves((2, 3, 3), (2, 3, 3))
    with Seen():
        grouped_mm([*grouped_mm(a, b)], [*b])[0].sum().backward()
    assert (seen.count(ON_TENSORS), seen.count(ON_LISTS)) == (3, 2)


def test_meta_tensors_get_shapes_and_errors():
    x, weights = leaves((7, 3), (2, 4, 3), dtype=torch.float16)
    real = x, weights, offsets(1, 6)
    meta = [tensor.to("meta") for tensor in real]
    for found, expected in zip(every_form(*meta), every_form(*real), strict=True):
        assert found.is_meta
        assert (found.dtype, found.shape, found.stride()) == (
            expected.dtype,
            expected.shape,
            expected.stride(),
        )
    with pytest.raises(ValueError, match="cannot be multiplied"):
        grouped_mm(*meta)


def test_autocast_keeps_a_16_bit_out_dtype():
    a, b = integers(2, 3, 4), integers(2, 4, 5)
    with torch.autocast(DEVICE, torch.bfloat16):
        for dtype in torch.float16, torch.float32:
            assert_close(grouped_mm(a, b, out_dtype=dtype), by_loop(a, b).to(dtype))


def test_ocl(ocl):
    operands = *leaves((7, 3), (2, 4, 3), device="ocl"), offsets(1, 6).to("ocl")

    def on_the_cpu(*operands):
        return [c.to("ocl") for c in every_form(*(each.cpu() for each in operands))]

    compiled = torch.compile(every_form, backend="aot_eager", fullgraph=True)
    assert_same_with_gradients(compiled, on_the_cpu, *operands)


@pytest.mark.slow
def test_opcheck_on_ocl(ocl):
    a, b = leaves((7, 3), (2, 3, 4), device="ocl")
    # The fourth, of autograd's registration, refuses any device that is not PyTorch's own.
    checks = "test_schema", "test_faketensor", "test_aot_dispatch_dynamic"
    torch.library.opcheck(
        ON_TENSORS, (a, b, offsets(1, 6).to("ocl")), test_utils=checks
    )
    torch.library.opcheck(ON_LISTS, ([a], [b[0].detach()]), test_utils=checks)
