"""LoRA's arithmetic for SGLang, whose own manager loads the adapters into slots."""

from typing import NamedTuple

import numpy as np
import torch
from sglang.srt.lora.backend.base_backend import BaseLoRABackend
from sglang.srt.lora.lora_manager import LoRAManager
from torch import Tensor

from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import layers
from torch_tpu.integrations.serving.sampler import Indices, to_device


class _Pass(NamedTuple):
    slots: Tensor
    """By token. The others are by slot."""
    ranks: Tensor
    scales: Tensor


class Adapters(BaseLoRABackend):
    name = "tpu"
    batch_info: _Pass

    def __init__(self, max_device_loras: int, device: torch.device, **_: object) -> None:
        super().__init__(max_device_loras, device)

    def validate_lora_targets(self, base_model: torch.nn.Module, target_modules: set[str]) -> None:
        serving.refuse(
            {f"LoRA on {name}": name in target_modules for name in ("embed_tokens", "lm_head")}
        )

    def begin_pass(self, manager: LoRAManager, slots: Indices) -> _Pass:
        ranks = np.zeros(self.max_device_loras, np.int64)
        scales = np.zeros(self.max_device_loras, np.float32)
        for name, slot in manager.memory_pool.uid_to_buffer_id.items():
            if adapter := manager.loras.get(name):
                ranks[slot], scales[slot] = adapter.config.r, adapter.scaling
        self.batch_info = _Pass(to_device(slots), to_device(ranks), to_device(scales))
        return self.batch_info

    def run_lora_a_sgemm(self, x: Tensor, weights: Tensor, **_: object) -> Tensor:
        return layers.shrink(x, weights)

    def run_lora_b_sgemm(
        self,
        x: Tensor,
        weights: Tensor,
        output_offset_cpu: Tensor,
        base_output: Tensor,
        **_: object,
    ) -> Tensor:
        """A fused layer's parts follow each other in `x`, each as wide as its adapter's rank."""
        slots, ranks, scales = self.batch_info
        columns = torch.arange(weights.shape[2], device=x.device)
        outputs = []
        for part, matrices in enumerate(torch.split(weights, output_offset_cpu.diff().tolist(), 1)):
            own = x.gather(2, (ranks[:, None] * part + columns).expand(len(x), -1, -1))
            own = torch.where(columns < ranks[:, None], own * scales[:, None], 0)
            outputs.append(layers.expand(own.to(x.dtype), matrices, slots))
        return base_output + torch.cat(outputs, 1)

    def run_qkv_lora(
        self, x: Tensor, qkv_lora_a: Tensor, qkv_lora_b: Tensor, **rest: Tensor
    ) -> Tensor:
        return self.run_lora_b_sgemm(layers.shrink(x, qkv_lora_a), qkv_lora_b, **rest)

    def run_gate_up_lora(
        self, x: Tensor, gate_up_lora_a: Tensor, gate_up_lora_b: Tensor, **rest: Tensor
    ) -> Tensor:
        return self.run_qkv_lora(x, gate_up_lora_a, gate_up_lora_b, **rest)
