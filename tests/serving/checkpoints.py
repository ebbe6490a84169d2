"""Making the checkpoints that the tests serve."""

import safetensors.torch
import servers
import torch
import transformers
from clients import TOKENIZER, on_cpu

_TINY = {
    "vocab_size": len(TOKENIZER),
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    # So large that every token of the context matters.
    "initializer_range": 0.2,
}
# The weights' type, bits and format, and what shares a scale.
QUANTIZATIONS = {
    "int8": ("int", 8, "int-quantized", "channel"),
    "float8": ("float", 8, "float-quantized", "tensor"),
    "int4": ("int", 4, "pack-quantized", "group"),
    "packed int8": ("int", 8, "pack-quantized", "channel"),
}
_GROUP_SIZE = 64


def tiny_model(folder, model_type, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **_TINY | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            parameter.data += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    return on_cpu(folder)


def quantize(folder, name):
    """Rounds SmolLM2's linear layers. Returns the model with those weights, dequantised."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    kind, bits, layout, strategy = QUANTIZATIONS[name]
    model = on_cpu(servers.MODEL)
    stored = {key: x.clone() for key, x in model.state_dict().items() if key != "lm_head.weight"}
    dtype = torch.int8 if kind == "int" else torch.float8_e4m3fn
    largest = 2 ** (bits - 1) - 1 if kind == "int" else torch.finfo(dtype).max
    for key, layer in model.model.named_modules(prefix="model"):
        if not isinstance(layer, torch.nn.Linear):
            continue
        weight = layer.weight.data
        size = {"tensor": weight.numel(), "channel": weight.shape[1], "group": _GROUP_SIZE}
        groups = weight.view(-1, size[strategy])
        scale = groups.abs().amax(1, keepdim=True) / largest
        small = (groups / scale).round().to(dtype) if kind == "int" else (groups / scale).to(dtype)
        groups.copy_(small.float() * scale)
        stored[f"{key}.weight"] = small.view_as(weight)
        stored[f"{key}.weight_scale"] = (
            scale[0] if strategy == "tensor" else scale.view(len(weight), -1)
        )
        if layout == "pack-quantized":
            stored[f"{key}.weight_packed"] = pack_to_int32(stored.pop(f"{key}.weight"), bits)
            stored[f"{key}.weight_shape"] = torch.tensor(weight.shape)
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, "symmetric": True}
    scheme = {"targets": ["Linear"], "weights": weights}
    if strategy == "group":
        weights["group_size"] = _GROUP_SIZE
    if layout != "pack-quantized":
        scheme["input_activations"] = weights | {"strategy": "token", "dynamic": True}
    config = transformers.AutoConfig.from_pretrained(servers.MODEL)
    config.quantization_config = {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": scheme},
        "ignore": ["lm_head"],
    }
    config.save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    safetensors.torch.save_file(stored, folder / "model.safetensors")
    return model


def lora_adapter(folder, base, rank, targets):
    """Returns the base model with the adapter merged in."""
    import peft

    torch.manual_seed(rank)
    config = peft.LoraConfig(r=rank, lora_alpha=12, target_modules=targets, init_lora_weights=False)
    model = peft.get_peft_model(on_cpu(base), config)
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.merge_and_unload()
