"""Transformers' and Diffusers' own tensor parallelism, against the whole model on the CPU."""

import diffusers
import torch
import torch.distributed as dist
import transformers
from torch.distributed.tensor import DTensor
from transformers.distributed import DistributedConfig

from ranks import shared
from ranks.shared import assert_close, seeded, values
from ranks.training import whole

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 96}
HEADS = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 8}


def saved(make, folder):
    model = seeded(make)
    if dist.get_rank() == 0:
        model.save_pretrained(folder)
    dist.barrier()
    return model.eval()


def is_split(weight):
    return isinstance(weight, DTensor) and weight.to_local().numel() < weight.numel()


def assert_splits(folder, config, plan="auto"):
    """Returns the names of the weights that it split."""
    language_model = transformers.AutoModelForCausalLM
    reference = saved(lambda: language_model.from_config(config), folder)
    model = language_model.from_pretrained(
        folder, distributed_config=DistributedConfig(tp_plan=plan)
    )
    assert model.device.type == "tpu"
    ids = torch.randint(96, (2, 7), generator=torch.Generator().manual_seed(0))
    got = shared.prepared(model)(ids.to("tpu"), labels=ids.to("tpu"), use_cache=False)
    want = reference(ids, labels=ids)
    got.loss.backward(), want.loss.backward()
    assert_close(got.logits, want.logits)
    assert_close(
        {name: whole(weight.grad) for name, weight in model.named_parameters()},
        {name: weight.grad for name, weight in reference.named_parameters()},
    )
    greedy = {"max_new_tokens": 3, "do_sample": False}
    assert_close(model.generate(ids.to("tpu"), **greedy), reference.generate(ids, **greedy))
    return {name for name, weight in model.named_parameters() if is_split(weight)}


def check_llama(folder):
    split = assert_splits(folder / "llama", transformers.LlamaConfig(**SIZES, **HEADS))
    assert {"model.layers.1.self_attn.k_proj.weight", "lm_head.weight"} <= split


def check_qwen3_with_tied_weights(folder):
    config = transformers.Qwen3Config(**SIZES, **HEADS, tie_word_embeddings=True)
    assert "model.embed_tokens.weight" in assert_splits(folder / "qwen", config)


def check_a_users_plan(folder):
    plan = {
        "model.layers.*.mlp.gate_proj": "colwise_gather_output",
        "model.layers.*.mlp.up_proj": "colwise_gather_output",
        "model.layers.*.mlp.down_proj": "rowwise_split_input",
    }
    split = assert_splits(folder / "own", transformers.LlamaConfig(**SIZES, **HEADS), plan)
    assert "model.layers.0.mlp.down_proj.weight" in split


def check_flux_is_split_as_it_loads(folder):
    flux = diffusers.FluxTransformer2DModel
    settings = {"in_channels": 8, "num_layers": 1, "num_single_layers": 1}
    settings |= {"num_attention_heads": 4, "attention_head_dim": 16, "axes_dims_rope": [4, 4, 8]}
    settings |= {"joint_attention_dim": 8, "pooled_projection_dim": 8}
    reference = saved(lambda: flux(**settings), folder / "flux")
    torch.tpu.synchronize()
    torch.tpu.reset_peak_memory_stats()
    before = torch.tpu.memory_allocated()
    parallel = diffusers.TensorParallelConfig(tp_degree=dist.get_world_size())
    model = flux.from_pretrained(folder / "flux", parallel_config=parallel).to("tpu")
    torch.tpu.synchronize()
    own_bytes = sum((w.to_local() if is_split(w) else w).nbytes for w in model.parameters())
    whole_bytes = sum(weight.nbytes for weight in reference.parameters())
    assert own_bytes <= torch.tpu.max_memory_allocated() - before < (own_bytes + whole_bytes) / 2
    inputs = {
        "hidden_states": values(0, 1, 6, 8),
        "encoder_hidden_states": values(1, 1, 3, 8),
        "pooled_projections": values(2, 1, 8),
        "timestep": torch.tensor([0.01]),
        "img_ids": values(3, 6, 3),
        "txt_ids": values(4, 3, 3),
    }
    with torch.no_grad():
        got = shared.prepared(model)(**{name: x.to("tpu") for name, x in inputs.items()})
        assert_close(got.sample, reference(**inputs).sample)
