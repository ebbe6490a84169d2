"""The parts of SGLang that we replace, through its own registry."""

from collections.abc import Sequence

import torch
from sglang.srt.lora.backend.lora_registry import register_lora_backend
from sglang.srt.managers.io_struct import GenerateReqInput
from sglang.srt.managers.tokenizer_manager import TokenizerManager
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.server_args import add_attention_backend_choices

from torch_tpu.integrations import serving
from torch_tpu.integrations.sglang.adapters import Adapters
from torch_tpu.integrations.sglang.layers import mix_experts
from torch_tpu.integrations.sglang.platform import BACKEND
from torch_tpu.integrations.sglang.worker import TpuWorker

_REFUSED_FIELDS = """
    input_embeds positional_embed_overrides image_data video_data audio_data return_sampling_mask
    token_ids_logprob_rows token_indices_to_pool decision_layout return_flat_raw_top_logprobs
"""


def _check_request(
    manager: TokenizerManager, request: object, tokens: Sequence[int], **_: object
) -> None:
    # SGLang leaves these to the embedding, whose error would end the server.
    size = manager.model_config.vocab_size
    if tokens and not 0 <= min(tokens) <= max(tokens) < size:
        raise ValueError(f"the prompt's token ids must be from 0 to {size - 1}")
    if isinstance(request, GenerateReqInput):
        asked = {name: getattr(request, name) for name in _REFUSED_FIELDS.split()}
        serving.refuse(asked | {"beam_width": (request.sampling_params.get("beam_width") or 1) > 1})


def _cap_in_place(logits: torch.Tensor, cap: float) -> torch.Tensor:
    return logits.div_(cap).tanh_().mul_(cap)


def register() -> None:
    add_attention_backend_choices([BACKEND])
    register_lora_backend(BACKEND)(lambda: Adapters)
    validation = "sglang.srt.managers.tokenizer_manager.TokenizerManager._validate_one_request"
    HookRegistry.register(validation, _check_request, HookType.BEFORE)
    for name, replacement in {
        "managers.tp_worker.TpModelWorker": TpuWorker,
        "layers.moe.fused_moe_native.moe_forward_native": mix_experts,
        "layers.logits_processor.fused_softcap": _cap_in_place,
    }.items():
        HookRegistry.register(f"sglang.srt.{name}", replacement, HookType.REPLACE)
