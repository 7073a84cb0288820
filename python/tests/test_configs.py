"""`wavefill shapes config.json` against the products that tiny models dispatch in transformers."""

import csv
import io
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers
from conftest import wavefill_command
from torch.utils._python_dispatch import TorchDispatchMode

ROOT = Path(__file__).parents[2]
aten = torch.ops.aten

# The sizes differ from each other, so that one in the wrong place shows.
BODY = dict(
    num_hidden_layers=3, hidden_size=48, num_attention_heads=4, intermediate_size=80
)
TEXT = dict(BODY, vocab_size=101, bos_token_id=0, eos_token_id=0, pad_token_id=0)
GROUPED = dict(TEXT, num_key_value_heads=2)
EXPERTS = dict(num_experts_per_tok=2, moe_intermediate_size=28)
LATENT = dict(
    TEXT,
    **EXPERTS,
    num_key_value_heads=4,
    q_lora_rank=22,
    kv_lora_rank=18,
    qk_nope_head_dim=10,
    qk_rope_head_dim=4,
    v_head_dim=6,
    n_routed_experts=8,
    n_group=2,
    topk_group=1,
    first_k_dense_replace=1,
)
DECODERS = [
    ("LlamaForCausalLM", TEXT),
    ("LlamaForCausalLM", dict(GROUPED, head_dim=8, attention_bias=True, mlp_bias=True)),
    ("MistralForCausalLM", dict(GROUPED, head_dim=8)),
    ("MixtralForCausalLM", dict(GROUPED, num_local_experts=7, num_experts_per_tok=3)),
    ("Qwen2ForCausalLM", dict(GROUPED, tie_word_embeddings=True)),
    ("Qwen3ForCausalLM", dict(GROUPED, attention_bias=True)),
    (
        "Qwen2MoeForCausalLM",
        dict(
            GROUPED,
            **EXPERTS,
            num_experts=7,
            shared_expert_intermediate_size=36,
            decoder_sparse_step=2,
        ),
    ),
    (
        "Qwen3MoeForCausalLM",
        dict(GROUPED, **EXPERTS, num_experts=13, head_dim=8, mlp_only_layers=[1]),
    ),
    ("GPT2LMHeadModel", dict(n_layer=2, n_embd=48, n_head=4, vocab_size=101)),
    ("GPT2LMHeadModel", dict(n_layer=2, n_embd=48, n_head=4, n_inner=80, vocab_size=9)),
]
LATENT_DECODERS = [
    ("DeepseekV3ForCausalLM", dict(LATENT, n_shared_experts=1, attention_bias=True)),
    ("DeepseekV2ForCausalLM", dict(LATENT, q_lora_rank=None, n_shared_experts=3)),
]
LABELLED = dict(TEXT, num_labels=5)
IMAGES = dict(BODY, image_size=[20, 30], patch_size=[4, 10], num_labels=5)


class Products(TorchDispatchMode):
    """Counts products by m, n, k, whether B is transposed, and whether there is a bias."""

    def __init__(self):
        super().__init__()
        self.counts, self.is_paused = Counter(), False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        kind = None if self.is_paused else operator.overloadpacket
        if kind in (aten.mm, aten.addmm, aten.bmm, aten.baddbmm):
            *bias, a, b = args
            sizes = a.shape[-2], b.shape[-1], a.shape[-1]
            self.counts[*sizes, b.stride(-2) == 1, bool(bias)] += a.shape[:-2].numel()
        elif kind is aten.convolution:
            _, filters, bias = args[:3]
            sizes = result[:, 0].numel(), len(filters), filters[0].numel()
            self.counts[*sizes, True, bias is not None] += 1
        return result

    def pause_in(self, function):
        def paused(*args, **kwargs):
            self.is_paused = True
            result = function(*args, **kwargs)
            self.is_paused = False
            return result

        return paused


def tiny(name, settings, folder):
    """A model with random weights, whose config transformers has saved in the folder."""
    model_class = getattr(transformers, name)
    model_class(model_class.config_class(**settings)).save_pretrained(folder)
    return model_class.from_pretrained(folder, experts_implementation="eager")


def route_evenly(experts, args):
    states, chosen, weights = args
    return (
        states,
        torch.arange(chosen.numel()).view_as(chosen) % experts.num_experts,
        weights,
    )


def dispatched(model, *inputs, **options):
    """The products of a forward pass, but for attention's own and the angles of rotary positions."""
    products = Products()
    attend = transformers.AttentionInterface()["sdpa"]
    transformers.AttentionInterface.register("uncounted", products.pause_in(attend))
    model.set_attn_implementation("uncounted")
    for name, module in model.named_modules():
        if name.endswith("rotary_emb"):
            module.forward = products.pause_in(module.forward)
        elif name.endswith(".experts"):
            module.register_forward_pre_hook(route_evenly)
    with torch.no_grad(), products:
        model(*inputs, **options)
    return products.counts


def rows(*arguments):
    command = [wavefill_command(), "shapes", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    # A warning would mean that a key was missed.
    assert (done.returncode, done.stderr) == (0, "")
    return list(csv.DictReader(io.StringIO(done.stdout)))


def listed(*arguments):
    counts = Counter()
    for row in rows(*arguments):
        sizes = (int(row[size]) for size in "mnk")
        key = *sizes, row["trans_b"] == "T", row["bias"] == "column"
        counts[key] += int(row["count"]) * int(row["calls"])
    return counts


def tokens(sequences, length):
    return torch.randint(1, 9, (sequences, length))


@pytest.mark.parametrize("name, settings", DECODERS + LATENT_DECODERS)
def test_prefill(name, settings, tmp_path):
    model = tiny(name, settings, tmp_path)
    products = dispatched(model, tokens(1, 257), logits_to_keep=1)
    assert listed(tmp_path, "--tokens", 257) == products


@pytest.mark.parametrize("name, settings", DECODERS)
def test_decode(name, settings, tmp_path):
    model = tiny(name, settings, tmp_path)
    cache = model(tokens(5, 3)).past_key_values
    products = dispatched(model, tokens(5, 1), cache=cache)
    assert listed(tmp_path, "--tokens", 5) == products


@pytest.mark.parametrize("name, settings", LATENT_DECODERS)
def test_latent_decode_differs_only_in_kv_b(name, settings, tmp_path):
    products = dispatched(tiny(name, settings, tmp_path), tokens(5, 1))
    absorbed = listed(tmp_path, "--tokens", 5, "--group", "kv_b")
    expanded = Counter({(5, 4 * (10 + 6), 18, True, False): 3})
    assert listed(tmp_path, "--tokens", 5) + expanded == products + absorbed


@pytest.mark.parametrize("name, settings", LATENT_DECODERS)
@torch.no_grad()
def test_the_absorbed_products_compute_the_models_attention(name, settings, tmp_path):
    one_layer = dict(settings, num_hidden_layers=1, initializer_range=0.3)
    model, seen = tiny(name, one_layer, tmp_path), {}
    attention = model.model.layers[0].self_attn
    cache = model(tokens(5, 6)).past_key_values

    def attend(module, query, key, *args, **kwargs):
        sdpa = transformers.AttentionInterface()["sdpa"]
        output, weights = sdpa(module, query, key, *args, **kwargs)
        seen.update(query=query[:, :, 0], key=key, output=output[:, 0])
        return output, weights

    transformers.AttentionInterface.register("observed", attend)
    model.set_attn_implementation("observed")
    attention.kv_b_proj.register_forward_pre_hook(
        lambda _, args: seen.update(latents=args[0].reshape(5, 7, 18))
    )
    model(tokens(5, 1), cache=cache)

    w_uk, w_uv = attention.kv_b_proj.weight.view(4, 10 + 6, 18).split([10, 6], 1)
    query, rotary_query = seen["query"].transpose(0, 1).split([10, 4], -1)
    with Products() as products:
        query = torch.bmm(query, w_uk)
    scores = torch.einsum("hbl,bsl->hbs", query, seen["latents"])
    scores += torch.einsum("hbr,bsr->hbs", rotary_query, seen["key"][:, 0, :, 10:])
    weights = (scores * attention.scaling).softmax(-1)
    mixed = torch.einsum("hbs,bsl->hbl", weights, seen["latents"])
    with products:
        output = torch.bmm(mixed, w_uv.mT)
    torch.testing.assert_close(output.transpose(0, 1), seen["output"])
    assert listed(tmp_path, "--tokens", 5, "--group", "kv_b") == products.counts


@pytest.mark.parametrize(
    "name, settings",
    [
        ("BertModel", TEXT),
        ("BertForMaskedLM", TEXT),
        ("BertForPreTraining", TEXT),
        ("BertForSequenceClassification", LABELLED),
        ("BertForTokenClassification", LABELLED),
        ("BertForQuestionAnswering", TEXT),
        ("LlamaForSequenceClassification", LABELLED),
        ("LlamaForTokenClassification", LABELLED),
        ("LlamaForQuestionAnswering", TEXT),
        ("DeepseekV3Model", LATENT),
    ],
)
def test_a_model_that_generates_nothing(name, settings, tmp_path):
    model = tiny(name, dict(settings, max_position_embeddings=11), tmp_path)
    assert listed(tmp_path, "--tokens", 33) == dispatched(model, tokens(3, 11))


@pytest.mark.parametrize(
    "name, settings",
    [
        ("ViTModel", dict(BODY, image_size=32, pooler_output_size=20, qkv_bias=False)),
        ("ViTForImageClassification", IMAGES),
    ],
)
def test_vit(name, settings, tmp_path):
    model = tiny(name, settings, tmp_path)
    size = torch.tensor(settings["image_size"]).expand(2)
    assert listed(tmp_path, "--batch", 3) == dispatched(model, torch.rand(3, 3, *size))


@pytest.mark.parametrize(
    "path, billions",
    [("suites/qwen3-30b-a3b.json", 30.5), ("examples/deepseek-v3/config.json", 671.0)],
)
def test_our_own_configs_cover_every_matrix_of_their_models(path, billions):
    config = transformers.AutoConfig.from_pretrained(ROOT / path)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    assert round(model.num_parameters() / 1e9, 1) == billions
    matrices = sum(
        weights.numel() for weights in model.parameters() if weights.ndim > 1
    )
    products = listed(ROOT / path, "--tokens", 4096)
    covered = sum(n * k * count for (_, n, k, _, _), count in products.items())
    assert covered == matrices - model.get_input_embeddings().weight.numel()
