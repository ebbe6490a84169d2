"""Architectures, number formats, adapters and ranks. Each test starts a server of its own."""

import checkpoints
import pytest
import servers
import torch
from clients import (
    SMALL,
    TOKENIZER,
    assert_answers_like,
    at_once,
    by_engine,
    on_cpu,
    prompt_logprobs,
    random_prompt,
    reference_logprobs,
    serving,
)

PROMPTS = [random_prompt(length) for length in (50, 1, 17)]
PASSAGE = TOKENIZER.encode(
    "The river rises in the hills to the north of the town and flows south for about forty miles "
    "before it reaches the sea. In winter it often floods the fields on either side, which is why "
    "the oldest houses stand on higher ground. A stone bridge was built in the eighteenth century, "
    "and the market that grew up beside it is still held every Saturday morning."
)
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LAYER_TYPES = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 20}
SOFT_CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0}
ARCHITECTURES = {
    "qwen2": {},
    "qwen3_moe": EXPERTS | {"norm_topk_prob": True},
    "mistral": {"sliding_window": 20},
    # SGLang reads the activation under the name that Google's checkpoints also have.
    "gemma2": LAYER_TYPES | SOFT_CAPS | {"hidden_act": "gelu_pytorch_tanh"},
    "gemma3_text": LAYER_TYPES,
}
PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]


def assert_perplexity_like(server, reference, tolerance):
    logprobs = prompt_logprobs(server, PASSAGE), reference_logprobs(reference, PASSAGE)
    served, expected = (float(x.mean().neg().exp()) for x in logprobs)
    print(f"perplexity {served:.4f}, and {expected:.4f} on the CPU")
    assert served == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_an_architecture(tmp_path, model_type):
    reference = checkpoints.tiny_model(tmp_path, model_type, **ARCHITECTURES[model_type])
    # Transformers' default attention ignores a soft cap.
    reference.set_attn_implementation("eager")
    with serving(tmp_path, **SMALL) as server:
        assert_answers_like(server, reference, PROMPTS)


@pytest.mark.parametrize("name", checkpoints.QUANTIZATIONS)
def test_quantised_weights(tmp_path, name):
    reference = checkpoints.quantize(tmp_path, name)
    with serving(tmp_path, **SMALL) as server:
        assert_perplexity_like(server, reference, 0.01)
        assert_answers_like(server, reference, [PASSAGE[:5]], 3)


def test_bfloat16():
    with serving(servers.MODEL, **SMALL | {"dtype": "bfloat16"}) as server:
        assert_perplexity_like(server, on_cpu(servers.MODEL, torch.float32), 0.02)


def test_adapters_share_a_batch_with_the_base_model(tmp_path):
    base = tmp_path / "base"
    references = {str(base): checkpoints.tiny_model(base, "llama")}
    ends = by_engine(["embed_tokens", "lm_head"], [])
    adapters = {"wide": (8, PROJECTIONS + ends), "narrow": (3, ["q_proj", "v_proj"])}
    for name, (rank, targets) in adapters.items():
        merged = checkpoints.lora_adapter(tmp_path / name, base, rank, targets)
        references[by_engine(name, f"{base}:{name}")] = merged
    flags = by_engine(
        ["--max-loras", 2, "--enable-lora-embedding-modules", "--lora-modules"], ["--lora-paths"]
    )
    flags += [f"{name}={tmp_path / name}" for name in adapters]
    with serving(base, "--enable-lora", *flags, **SMALL) as server:
        at_once(
            lambda name: assert_answers_like(server, references[name], PROMPTS, model=name),
            references,
        )


def test_two_ranks(tmp_path):
    # SGLang's model has experts in every layer.
    changes = ARCHITECTURES["qwen3_moe"] | {"mlp_only_layers": by_engine([0], [])}
    reference = checkpoints.tiny_model(tmp_path, "qwen3_moe", **changes)
    with serving(tmp_path, ranks=2, **SMALL) as server:
        assert_answers_like(server, reference, PROMPTS)
