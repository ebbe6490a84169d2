"""What vLLM asks of a device, and what we refuse. vLLM imports this while it is half loaded."""

from typing import TYPE_CHECKING, ClassVar

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from torch_tpu import tpu
from torch_tpu.integrations import serving

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.sampling_params import SamplingParams
    from vllm.v1.attention.selector import AttentionSelectorConfig


def _unsupported(config: "VllmConfig") -> dict[str, object]:
    model, parallel, cache = config.model_config, config.parallel_config, config.cache_config
    return {
        "speculative decoding": config.speculative_config,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "data parallelism": parallel.data_parallel_size > 1,
        "expert parallelism": parallel.enable_expert_parallel or parallel.enable_eplb,
        "context parallelism": parallel.decode_context_parallel_size > 1
        or parallel.prefill_context_parallel_size > 1,
        "the Ray executor": parallel.distributed_executor_backend == "ray",
        "cache transfer and offloading": config.kv_transfer_config or config.ec_transfer_config,
        "weight transfer": config.weight_transfer_config,
        "--cpu-offload-gb": config.offload_config.uva.cpu_offload_gb,
        "--kv-cache-dtype": cache.cache_dtype != "auto",
        "--prefix-match-unit": cache.prefix_match_unit,
        "LoRA for a mixture of experts": config.lora_config and model.is_moe,
        "--fully-sharded-loras": config.lora_config and config.lora_config.fully_sharded_loras,
        "watermarking": config.watermark_config,
        "--enable-return-routed-experts": config.aux_output_config.enabled,
        "--profiler-config": config.profiler_config.profiler,
        "pooling models": model.runner_type != "generate",
        "diffusion models": config.diffusion_config,
        "multimodal input (try --language-model-only)": model.is_multimodal_model
        and not model.multimodal_config.language_model_only,
        "multimodal positions": model.uses_mrope,
        "encoder-decoder models": model.is_encoder_decoder,
        "state-space and linear attention layers": model.is_hybrid or model.is_attention_free,
        "latent attention": model.use_mla,
        "chunked local attention": model.attention_chunk_size,
        "--enable-prompt-embeds": model.enable_prompt_embeds,
        "--enable-sleep-mode": model.enable_sleep_mode,
        "--logits-processors": model.logits_processors,
        "--logprobs-mode": model.logprobs_mode != "raw_logprobs",
        "--return-sampling-mask": model.return_sampling_mask,
    }


class TpuPlatform(Platform):
    # PlatformEnum.TPU would select the code for Google's own plugin.
    _enum = PlatformEnum.OOT
    device_name = device_type = "tpu"
    dispatch_key = "PrivateUse1"
    dist_backend = "tpu_dist"
    simple_compile_backend = "eager"
    supported_quantization: ClassVar[list[str]] = ["compressed-tensors"]

    @classmethod
    def import_kernels(cls) -> None:
        """vLLM's own are for other devices."""

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: object, attn_selector_config: "AttentionSelectorConfig", **_: object
    ) -> str:
        serving.refuse({f"the attention backend {selected_backend}": selected_backend})
        return f"{__package__}.attention.PagedBackend"

    @classmethod
    def get_punica_wrapper(cls) -> str:
        return f"{__package__}.adapters.Adapters"

    @classmethod
    def apply_config_platform_defaults(cls, vllm_config: "VllmConfig") -> None:
        from vllm.config import CompilationMode, CUDAGraphMode

        # The device fuses eager code by itself.
        vllm_config.compilation_config.mode = CompilationMode.NONE
        vllm_config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        if vllm_config.model_config:
            serving.refuse(_unsupported(vllm_config))
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = f"{__package__}.worker.TpuWorker"

    @classmethod
    def validate_request(cls, processed_inputs: object, params: "SamplingParams") -> None:
        from vllm.exceptions import VLLMValidationError

        names = "thinking_token_budget", "trace_decode_token_ids", "prompt_logprob_token_ids"
        if message := serving.refusal({name: getattr(params, name) is not None for name in names}):
            raise VLLMValidationError(message)

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        tpu.manual_seed_all(seed)

    @classmethod
    def set_device(cls, device: torch.device) -> None:
        tpu.set_device(device)

    @classmethod
    def get_current_memory_usage(cls, device: torch.device | None = None) -> float:
        return tpu.memory_allocated(device)
