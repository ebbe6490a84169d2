"""Turns any Transformers configuration into a small one, by what its keys are called."""

import re
from typing import NamedTuple

VOCABULARY = 384


class Recipe(NamedTuple):
    """Each keeps more of the original than the one before, for models that tie sizes together."""

    narrows: bool
    head_width: int | None = 16
    """None keeps it."""
    keeps_vocabulary: bool = False
    keeps_images: bool = False
    keeps_depth: bool = False
    fills_blanks: bool = False


RECIPES = [
    Recipe(narrows=True),
    Recipe(narrows=True, fills_blanks=True),
    Recipe(narrows=True, head_width=None),
    Recipe(narrows=True, head_width=64, fills_blanks=True),
    Recipe(narrows=True, head_width=128),
    Recipe(narrows=True, keeps_vocabulary=True, keeps_images=True),
    Recipe(narrows=False),
    Recipe(narrows=True, keeps_depth=True),
    Recipe(narrows=False, keeps_vocabulary=True, keeps_images=True),
    Recipe(narrows=False, keeps_vocabulary=True, keeps_images=True, keeps_depth=True),
]


def pattern(text):
    return re.compile(text.replace(" ", "|")).fullmatch


is_depth = pattern(r"(.*_)?(layers|n_layer|depth|blocks) num_.*layers.* n_layers.*")
is_head_count = pattern(r"(.*_)?(heads|n_head|num_attention_head) num_heads.*")
is_key_head_count = pattern(r".*(key_value|kv)_heads n_head_kv")
is_head_width = pattern(r"(.*_)?(head_dim|head_size|d_kv|d_head|kv_channels|dim_head)")
is_width = pattern(
    r"(.*_)?(hidden_size|hidden_dim|d_model|embed_dim|embedding_dim|embedding_size|n_embd|emb_dim)"
    r" dim d_embed .*proj(ection)?_(dim|size) .*output_dim hidden_size_.* lru_width .*_width"
)
is_inner_width = pattern(
    r".*intermediate(_size|_dim).* .*ffn_(dim|hidden_size) d_ff d_inner n_inner dff .*mlp_dim"
    r" .*feedforward.* ff_dim .*_lora_rank"
)
is_expert_count = pattern(r"(.*_)?(num|n)_(local_|routed_)?experts zero_expert_num")
is_chosen_count = pattern(
    r".*experts_per_tok.* moe_top_?k moe_k top_k_experts num_selected_experts"
)
is_group_count = pattern(r"n_group num_expert_groups? topk_group first_k_dense_replace")
is_query_count = pattern(r"num_queries two_stage_num_proposals")
is_vocabulary = pattern(r".*vocab(_size.*)?")
is_token = pattern(r".*token_(id|index) .*(pad|bos|eos|mask|unk)_(index|id)")
is_layer_list = pattern(r".*(layers|layer_ids|layer_indices|indexes|layer_idx|_layer)")


def is_count(value):
    return type(value) is int and value > 0


def kept_layers(config):
    """For each depth: the first layer of each kind, and at least two."""
    kept = {}
    for depth in {v for key, v in config.items() if is_depth(key) and is_count(v) and v > 2}:
        lists = [v for v in config.values() if isinstance(v, list) and len(v) == depth]
        lists = [each for each in lists if len(set(map(str, each))) <= 3]
        kinds = [str([each[layer] for each in lists]) for layer in range(depth)]
        firsts = sorted({kinds.index(kind) for kind in kinds})[:4]
        kept[depth] = firsts if len(firsts) > 1 else [0, 1]
    return kept


def with_fewer_layers(config):
    kept = {} if "depths" in config else kept_layers(config)
    count = min(map(len, kept.values()), default=0)
    for key, value in config.items():
        is_integers = isinstance(value, list) and all(type(item) is int for item in value)
        if is_depth(key) and is_count(value) and value in kept:
            yield key, len(kept[value])
        elif isinstance(value, list) and len(value) in kept:
            yield key, [value[layer] for layer in kept[len(value)]]
        elif is_integers and key in ("depths", "num_blocks", "block_sizes", "num_block_repeats"):
            yield key, [min(depth, 1) for depth in value]
        elif kept and is_integers and is_layer_list(key):
            yield key, sorted({min(layer, count - 1) for layer in value})
        elif kept and key in ("out_features", "out_indices"):
            yield key, None
        elif kept and key == "per_layer_config" and value:
            layers = kept.get(config.get("num_hidden_layers"), [])
            by_layer = {int(layer): each for layer, each in value.items()}
            yield key, {new: by_layer[old] for new, old in enumerate(layers) if old in by_layer}


def narrowed(config, head_width):
    if any(is_head_count(key) and isinstance(value, list) for key, value in config.items()):
        return
    counts = {key: value for key, value in config.items() if is_count(value)}
    heads = next((v for k, v in counts.items() if is_head_count(k) and not is_key_head_count(k)), 0)
    width = next((value for key, value in counts.items() if is_width(key)), 0)
    keeps_head_width = head_width is None
    if keeps_head_width:
        head_width = counts.get("head_dim", width // heads) if heads and width else 16
    for key, value in counts.items():
        if is_key_head_count(key):
            yield key, 4 if value == heads else min(value, 2)
        elif is_head_count(key):
            yield key, min(value, 4)
        elif is_head_width(key):
            is_plain = key in ("head_dim", "d_kv", "d_head", "kv_channels", "head_size")
            yield key, head_width if is_plain and not keeps_head_width else value
        elif is_inner_width(key):
            yield key, min(value, 96)
        elif is_width(key) and value > 4 * head_width:
            yield key, 4 * head_width
        elif key in ("upsample_groups", "codebook_dim") and value == width:
            yield key, min(value, 4 * head_width)


def with_fewer_choices(config):
    limits = ((is_expert_count, 4), (is_chosen_count, 2), (is_group_count, 1), (is_query_count, 4))
    for key, value in config.items():
        for applies, most in limits:
            if applies(key) and is_count(value):
                yield key, min(value, most)


def with_fewer_words(config):
    def moved(token):
        return token if token < VOCABULARY else VOCABULARY // 2 + token % (VOCABULARY // 2 - 1)

    for key, value in config.items():
        if is_vocabulary(key) and is_count(value):
            yield key, min(value, VOCABULARY)
        elif is_token(key) and is_count(value):
            yield key, moved(value)
        elif is_token(key) and isinstance(value, list):
            yield key, [moved(token) for token in value]
        elif "suppress_tokens" in key:
            yield key, None


def with_smaller_images(config):
    size, patch = config.get("image_size"), config.get("patch_size")
    if is_count(size):
        yield "image_size", min(size, 4 * patch if is_count(patch) and patch > 7 else 64)
    if is_count(config.get("max_source_positions")):
        yield "max_source_positions", min(config["max_source_positions"], 32)


def with_fitting_state_spaces(config):
    """Mamba's heads must fill its expanded width."""
    for heads, head_width, expand in (
        ("mamba_n_heads", "mamba_d_head", "mamba_expand"),
        ("num_heads", "head_dim", "expand"),
    ):
        if {heads, head_width, expand} <= config.keys():
            inner = config[expand] * config["hidden_size"]
            yield from {heads: 4, head_width: inner // 4}.items()
            yield from ((key, inner) for key in config if key == "mamba_d_ssm")
    for key in config:
        if re.fullmatch(
            r"(mamba_)?(chunk_size|d_state|state_size|ssm_state_size)", key
        ) and is_count(config[key]):
            yield key, min(config[key], 8)
        elif key in ("n_groups", "mamba_n_groups"):
            yield key, 1


# Some configurations have no default for these.
REQUIRED = {
    "prediction_length": 4,
    "vocab_size": VOCABULARY,
    "num_experts_per_tok": 2,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts": 4,
    "pad_token_id": 0,
    "head_dim": 16,
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "moe_intermediate_size": 32,
    "top_k_experts": 2,
    "attn_layer_indices": [1],
    "vocabulary_map": {"<image>": 100},
}
# In place of timm's, which cannot be shrunk.
BACKBONE = {
    "model_type": "resnet",
    "embedding_size": 16,
    "hidden_sizes": [16, 32, 48, 64],
    "depths": [1] * 4,
}


def shrunken(config, recipe):
    """Takes and returns a dict, in which configurations may nest."""
    if config.get("model_type") == "timm_backbone" and config["backbone"]:
        return BACKBONE | {"out_indices": config.get("out_indices")}
    if recipe.fills_blanks:
        config = config | {"use_cache": False}
        config = config | {
            key: each for key, each in REQUIRED.items() if config.get(key, 0) is None
        }
    inner = {
        key: shrunken(value, recipe)
        for key, value in config.items()
        if isinstance(value, dict)
        and ("config" in key or "model_type" in value)
        and key != "per_layer_config"
    }
    config = {key: value for key, value in config.items() if isinstance(key, str)}
    changes = dict(with_fewer_choices(config))
    changes.update(narrowed(config, recipe.head_width) if recipe.narrows else {})
    changes.update({} if recipe.keeps_depth else with_fewer_layers(config))
    changes.update({} if recipe.keeps_vocabulary else with_fewer_words(config))
    changes.update({} if recipe.keeps_images else with_smaller_images(config))
    config |= changes | inner
    return config | dict(with_fitting_state_spaces(config))
