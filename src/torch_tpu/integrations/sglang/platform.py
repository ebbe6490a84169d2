"""What SGLang asks of a device, and what we refuse. SGLang imports this while it is half loaded."""

from typing import TYPE_CHECKING, ClassVar

import torch
from sglang.srt.platforms.device_mixin import PlatformEnum
from sglang.srt.platforms.interface import SRTPlatform

from torch_tpu import tpu
from torch_tpu.integrations import serving

if TYPE_CHECKING:
    from sglang.srt.server_args import ServerArgs

BACKEND = "tpu"
_PAGE_SIZE = 64
_MOST_REQUESTS = 256
_CHUNK_SIZE = 2048
_MEMORY_FRACTION = 0.88
_REFUSED_OPTIONS = """
    speculative_algorithm dllm_algorithm is_embedding cpu_offload_gb enable_torch_compile
    enable_hierarchical_cache enable_lmcache enable_flexkv enable_hisparse enable_unified_memory
    enable_kv_cache_sharding enable_memory_saver enable_custom_logit_processor enable_watermark
    enable_return_hidden_states enable_return_aux_hidden_states enable_return_routed_experts
    enable_mis enable_deterministic_inference enable_eplb enable_paged_experts enable_prefill_cp
    enable_two_batch_overlap enable_lora_overlap_loading prefill_attention_backend
    decode_attention_backend
"""
_REFUSED_DEGREES = "pp_size dp_size ep_size dcp_size attn_dp_size attn_cp_size nnodes"


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _unsupported(given: "ServerArgs") -> dict[str, object]:
    return {
        **{_flag(name): getattr(given, name) for name in _REFUSED_OPTIONS.split()},
        **{_flag(name): (getattr(given, name) or 1) > 1 for name in _REFUSED_DEGREES.split()},
        "--disaggregation-mode": given.disaggregation_mode != "null",
        "--kv-cache-dtype": given.kv_cache_dtype != "auto",
        f"--device {given.device}": given.device != "tpu",
        f"--attention-backend {given.attention_backend}": given.attention_backend
        not in (None, BACKEND),
    }


class TpuPlatform(SRTPlatform):
    _enum = PlatformEnum.OOT
    device_name = device_type = "tpu"
    supported_quantization: ClassVar[list[str]] = ["compressed-tensors"]

    def apply_server_args_defaults(self, server_args: "ServerArgs") -> None:
        serving.refuse(_unsupported(server_args))
        serving.share_host(server_args.tp_size)
        server_args.attention_backend = BACKEND
        server_args.lora_backend = BACKEND
        server_args.sampling_backend = "pytorch"
        server_args.page_size = server_args.page_size or _PAGE_SIZE
        server_args.max_running_requests = server_args.max_running_requests or _MOST_REQUESTS
        server_args.chunked_prefill_size = server_args.chunked_prefill_size or _CHUNK_SIZE
        server_args.mem_fraction_static = server_args.mem_fraction_static or _MEMORY_FRACTION
        server_args.disable_overlap_schedule = True
        server_args.disable_custom_all_reduce = True
        # Layers with a window keep all their pages, so one table serves every layer.
        server_args.disable_hybrid_swa_memory = True

    def get_default_attention_backend(self) -> str:
        return BACKEND

    def get_quantization_config(self, quantization: str) -> type | None:
        from torch_tpu.integrations.sglang.layers import QuantizedConfig

        return QuantizedConfig if quantization in self.supported_quantization else None

    def get_torch_distributed_backend_str(self) -> str:
        return "tpu_dist"

    def get_compile_backend(self, mode: str | None = None) -> str:
        return "eager"

    def get_device(self, device_id: int | None = None) -> str:
        return "tpu" if device_id is None else f"tpu:{device_id}"

    def set_device(self, device: torch.device) -> None:
        tpu.set_device(device)

    def get_device_name(self, device_id: int = 0) -> str:
        return tpu.get_device_name(device_id)

    def get_device_capability(self, device_id: int = 0) -> None:
        return None

    def get_device_total_memory(self, device_id: int = 0) -> int:
        """Unknown to the process of the HTTP server, which would take the chip by asking."""
        return tpu.mem_get_info(device_id)[1] if tpu.is_initialized() else 0

    def get_available_memory(self, device_id: int = 0) -> tuple[int, int]:
        return tpu.mem_get_info(device_id)

    def get_current_memory_usage(self, device: torch.device | None = None) -> float:
        return tpu.memory_allocated(device)

    def synchronize(self) -> None:
        tpu.synchronize()
