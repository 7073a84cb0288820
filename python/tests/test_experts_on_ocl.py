"""Mixtures of experts on `"ocl"`: `torch._grouped_mm`, and whole models from transformers."""

import copy
import functools
import itertools

import pytest
import torch
from processes import run_python
from torch.testing import assert_close

pytestmark = pytest.mark.usefixtures("ocl")


def integers(*shape, dtype=torch.float32):
    """Their products' sums are exact in f32."""
    return torch.randint(-3, 4, shape).to(dtype)


def looped(a, b, ends):
    """What no expert takes is zeros."""
    a, b = a.double(), b.double()
    spans = [slice(*span) for span in itertools.pairwise([0, *ends])]
    if a.dim() == 3:
        return looped(b.mT, a.mT, ends).mT
    if b.dim() == 2:
        return torch.stack([a[:, span] @ b[span] for span in spans])
    parts = [a[span] @ weights for span, weights in zip(spans, b)]
    return torch.cat([*parts, a.new_zeros(len(a) - ends[-1], b.shape[2])])


def grouped(a, b, ends, **options):
    offs = torch.tensor(ends, dtype=torch.int32).to("ocl")
    return torch._grouped_mm(a.to("ocl"), b.to("ocl"), offs, **options).cpu()


# The second shape has so few tiles that the planner splits K.
def check_every_form(
    shapes=((45, 37), (3, 41000)), dtype=torch.float32, out_dtype=None
):
    for (n, k), ends in zip(shapes, ([0, 1, 1, 70, 203], [2, 5])):
        experts, rows = len(ends), ends[-1] + 6
        long_ends = [end * (k // rows + 1) for end in ends]
        for a, b, offsets in (
            (integers(rows, k), integers(experts, n, k).mT, ends),
            (integers(k, rows).mT, integers(experts, k, n + 2)[..., 1:-1], ends),
            (integers(experts, n, k), integers(k, rows), ends),
            (integers(n, long_ends[-1] + 3), integers(long_ends[-1] + 3, 9), long_ends),
        ):
            actual = grouped(a.to(dtype), b.to(dtype), offsets, out_dtype=out_dtype)
            assert_close(
                actual, looped(a, b, offsets).to(out_dtype or dtype), rtol=0, atol=0
            )


@pytest.mark.parametrize("out_dtype", [None, torch.float32])
def test_grouped_mm_takes_every_form(out_dtype):
    check_every_form(dtype=torch.bfloat16, out_dtype=out_dtype)
    a, b = (
        integers(2, 3, 5, dtype=torch.bfloat16),
        integers(2, 5, 7, dtype=torch.bfloat16),
    )
    actual = torch._grouped_mm(a.to("ocl"), b.to("ocl"), out_dtype=out_dtype)
    assert_close(actual.cpu(), (a @ b).to(out_dtype or a.dtype))


def test_grouped_mm_on_the_kernels_for_gpus():
    code = "import wavefill.ocl, test_experts_on_ocl as tests; tests.check_every_form()"
    run_python(code, WAVEFILL_OPENCL_KERNELS="gpu")


def test_grouped_mm_stays_within_its_operands_whatever_the_offsets():
    a, b = integers(9, 5), integers(4, 5, 3)
    assert_close(
        grouped(a, b, [-4, 3, 2, 2**31 - 1]).double(), looped(a, b, [0, 3, 3, 9])
    )
    assert_close(
        grouped(a.mT, a, [-4, 3, 2, 99]).double(), looped(a.mT, a, [0, 3, 3, 9])
    )
    assert_close(grouped(a, b[:0], []), torch.zeros(9, 3))
    assert_close(grouped(a[:, :0], b[:, :0], [1, 2, 3, 4]), torch.zeros(9, 3))
    assert_close(grouped(a.mT[:, :0], a[:0], [0, 0]), torch.zeros(2, 5, 5))
    assert grouped(a[:0], b, [0] * 4).shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_grouped_mm_has_gradients(dtype):
    operands, weights, ends = (
        (integers(9, 5, dtype=dtype), integers(3, 5, 6, dtype=dtype)),
        integers(9, 6),
        [4, 4, 8],
    )
    gradients = []
    for multiply in (functools.partial(grouped, out_dtype=torch.float32), looped):
        leaves = [operand.clone().requires_grad_() for operand in operands]
        gradients.append(
            torch.autograd.grad((multiply(*leaves, ends) * weights).sum(), leaves)
        )
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("b", "options", "text"),
    [
        (torch.ones(2, 4, 3), {}, "cannot multiply"),
        (torch.ones(3, 5, 3), {}, "2 offsets for 3 experts"),
        (torch.ones(2, 5, 3).double(), {}, "not Float and Double"),
        (torch.ones(2, 5, 3), {"out_dtype": torch.half}, "`out_dtype` must be"),
    ],
)
def test_grouped_mm_names_what_is_wrong(b, options, text):
    with pytest.raises(RuntimeError, match=text):
        grouped(torch.ones(4, 5), b, [1, 4], **options)


def test_grouped_mm_refuses_an_out_that_is_not_of_out_dtype():
    a, b = integers(4, 5).half(), integers(2, 5, 3).half()
    out = torch.empty(4, 3, dtype=torch.half, device="ocl")
    has_out = "out" in torch.ops.aten._grouped_mm.overloads()
    text = "`out` is a tensor of Half" if has_out else "keyword argument 'out'"
    with pytest.raises((RuntimeError, TypeError), match=text):
        grouped(a, b, [1, 4], out_dtype=torch.float32, out=out)


SHARED = dict(
    vocab_size=96,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_experts_per_tok=2,
    initializer_range=0.2,
)
FAMILIES = {
    "qwen3_moe": dict(moe_intermediate_size=16, num_experts=8),
    "mixtral": dict(num_local_experts=4),
    "gpt_oss": dict(num_local_experts=4, head_dim=8),
    "deepseek_v3": dict(
        num_key_value_heads=4,
        moe_intermediate_size=16,
        n_routed_experts=8,
        n_group=2,
        topk_group=1,
        first_k_dense_replace=1,
        kv_lora_rank=16,
        q_lora_rank=16,
        qk_rope_head_dim=8,
        qk_nope_head_dim=8,
        v_head_dim=8,
    ),
}


def tiny(family, dtype=torch.float32):
    """The same model on the CPU and on the device, and a prompt."""
    import transformers

    config = transformers.AutoConfig.for_model(family, **SHARED | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    return model, copy.deepcopy(model).to("ocl"), torch.randint(3, 96, (2, 7))


def generated(model, prompt, **options):
    options |= dict(max_new_tokens=6, output_logits=True, return_dict_in_generate=True)
    made = model.generate(prompt.to(model.device), **options)
    return made.sequences.cpu(), torch.stack(made.logits, 1).cpu()


@pytest.mark.parametrize(
    "family",
    [
        "qwen3_moe",
        *(pytest.param(name, marks=pytest.mark.slow) for name in list(FAMILIES)[1:]),
    ],
)
def test_a_model_generates_the_cpus_tokens_with_no_fallback(family):
    model, there, prompt = tiny(family)
    with torch.autograd.profiler.profile() as profile:
        actual = generated(there, prompt)
    assert_close(actual, generated(model, prompt), rtol=1e-4, atol=1e-4)
    assert {"aten::histc", "aten::_grouped_mm"} <= {
        event.name() for event in profile.kineto_results.events()
    }


def test_a_model_samples_by_the_devices_seed():
    model, there, prompt = tiny("qwen3_moe")
    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        runs.append(generated(there, prompt, do_sample=True))
    tokens, logits = runs[0]
    assert torch.equal(tokens, runs[1][0]) and not torch.equal(tokens, runs[2][0])
    assert_close(logits, model(tokens).logits[:, 6:-1], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, pytest.param(torch.float16, marks=pytest.mark.slow)]
)
def test_a_16_bit_model_is_as_near_to_f32_as_on_the_cpu(dtype):
    model, there, prompt = tiny("qwen3_moe", dtype)
    for do_sample in (False, True):
        tokens, logits = generated(there, prompt, do_sample=do_sample)
        on_the_cpu, exact = (
            copy.deepcopy(model).to(kind)(tokens).logits[:, 6:-1]
            for kind in (dtype, torch.float32)
        )
        # Medians, as one rounding can send a token to another expert.
        assert (logits - exact).abs().median() <= 2 * (
            on_the_cpu - exact
        ).abs().median()


@pytest.mark.slow
def test_a_model_has_the_cpus_gradients():
    *models, prompt = tiny("qwen3_moe")
    for model in models:
        model(tokens := prompt.to(model.device), labels=tokens).loss.backward()
    expected, actual = (
        [weight.grad.cpu() for weight in model.parameters()] for model in models
    )
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
