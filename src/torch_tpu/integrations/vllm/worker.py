"""The worker that holds one rank's model and cache."""

import math

import torch
from torch import Tensor
from vllm.config import get_layers_from_vllm_config, set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.forward_context import set_forward_context
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.model_loader import get_model
from vllm.model_executor.models.interfaces import supports_lora
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheLayerConfig
from vllm.v1.outputs import EMPTY_MODEL_RUNNER_OUTPUT, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from torch_tpu import tpu
from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import memory
from torch_tpu.integrations.serving.batches import Batch
from torch_tpu.integrations.serving.programs import ModelPrograms
from torch_tpu.integrations.serving.runner import Limits, Runner
from torch_tpu.integrations.serving.sampler import Conventions, Indices, Sampler, to_device
from torch_tpu.integrations.vllm import layers
from torch_tpu.integrations.vllm.requests import Requests

_CONVENTIONS = Conventions(renormalizes=True, scores_raw_logits=True, biases_first=True)


class TpuWorker(WorkerBase):
    def init_device(self) -> None:
        parallel = self.parallel_config
        self.device = torch.device("tpu", tpu.current_device())
        init_distributed_environment(
            parallel.world_size,
            self.rank,
            self.distributed_init_method,
            self.local_rank,
            self.current_platform.dist_backend,
        )
        ensure_model_parallel_initialized(parallel.tensor_parallel_size, 1)
        set_random_seed(self.model_config.seed)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        config = self.vllm_config
        if config.quant_config:
            config.quant_config.__class__ = layers.QuantizedConfig
        with set_current_vllm_config(config):
            self._model = get_model(vllm_config=config)
            if self.lora_config:
                serving.refuse({"LoRA for this model": not supports_lora(self._model)})
                embeddings = self._model.embedding_modules
                self._loras = LRUCacheWorkerLoRAManager(config, self.device, embeddings)
                self._model = self._loras.create_lora_manager(self._model, config)
        self._requests = Requests(self.vocab_size)

    def get_model(self) -> torch.nn.Module:
        return self._model

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def get_kv_cache_layer_configs(self) -> dict[str, KVCacheLayerConfig]:
        named = self._attention_layers().items()
        return {name: layer.get_kv_cache_config(self.vllm_config) for name, layer in named}

    def determine_available_memory(self) -> int:
        caches = self.get_kv_cache_layer_configs().values()
        context = self._pages_a_sequence() * sum(cache.spec.page_size_bytes for cache in caches)
        return self.cache_config.kv_cache_memory_bytes or memory.cache_budget(
            self.cache_config.resolved_gpu_memory_utilization, context
        )

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def initialize_from_config(self, kv_cache_config: KVCacheConfig) -> None:
        groups = kv_cache_config.kv_cache_groups
        serving.refuse({"layers with different kinds of cache": len(groups) != 1})
        self.cache_config.block_size = groups[0].block_size
        size = kv_cache_config.num_blocks, self.cache_config.block_size
        for layer in self._attention_layers().values():
            layer.kv_cache = memory.new_cache(
                *size, layer.num_kv_heads, layer.head_size, layer.kv_cache_torch_dtype
            )

    def compile_or_warm_up_model(self) -> CompilationTimes:
        self._programs = programs = ModelPrograms(self._model, self._attention_layers().values())
        for module in programs.layers + programs.others:
            module.forward = programs.of_module(module)
        self._head = programs.of_head(lambda hidden: self._model.compute_logits(hidden).float())
        scheduler = self.scheduler_config
        self._runner = Runner(
            self._hidden_states,
            self._logits,
            Sampler(_CONVENTIONS, self.model_config.seed),
            Limits(
                scheduler.max_num_batched_tokens, scheduler.max_num_seqs, self._pages_a_sequence()
            ),
            init_logger("vllm.tpu"),
        )
        return CompilationTimes(self._runner.warm_up(), encoder=0)

    def execute_model(self, scheduler_output: SchedulerOutput) -> ModelRunnerOutput | None:
        """The model runs in `sample_tokens`, which brings the grammars."""
        self._requests.follow(scheduler_output)
        return None if scheduler_output.total_num_scheduled_tokens else EMPTY_MODEL_RUNNER_OUTPUT

    def sample_tokens(self, grammar_output: GrammarOutput | None) -> ModelRunnerOutput:
        if adapters := self._requests.adapters():
            self._loras.set_active_adapters(adapters, None)
            # Copies into a slot must not become part of the model's programs.
            tpu.synchronize()
        chunks = self._requests.chunks(grammar_output, self._slot_of)
        self._runner.run(chunks)
        return self._requests.finish(chunks)

    def probe_forward(self) -> None:
        self._runner.probe()

    def reset_encoder_cache(self) -> None:
        """There is no encoder."""

    def add_lora(self, lora_request: LoRARequest) -> bool:
        is_new = self._loras.add_adapter(lora_request)
        tpu.synchronize()
        return is_new

    def remove_lora(self, lora_id: int) -> bool:
        return self._loras.remove_adapter(lora_id)

    def pin_lora(self, lora_id: int) -> bool:
        return self._loras.pin_adapter(lora_id)

    def list_loras(self) -> set[int]:
        return self._loras.list_adapters()

    def _slot_of(self, adapter: LoRARequest) -> int:
        return self._model.lora_manager.lora_index_to_id.index(adapter.lora_int_id)

    def _use_adapters(self, slots: Indices) -> list[Tensor]:
        if not self.lora_config:
            return []
        on_device = to_device(slots)
        for adapters in self._model.lora_manager.punica_wrapper_mapping.values():
            adapters.slots = on_device
        return [on_device]

    def _attention_layers(self) -> dict[str, Attention]:
        return get_layers_from_vllm_config(self.vllm_config, Attention)

    def _pages_a_sequence(self) -> int:
        return math.ceil(self.model_config.max_model_len / self.cache_config.block_size)

    def _hidden_states(self, batch: Batch) -> Tensor:
        self._programs.pass_inputs = [*batch.sequences, *self._use_adapters(batch.adapters)]
        with set_forward_context(batch, self.vllm_config, len(batch.tokens)):
            return self._model(input_ids=batch.tokens, positions=batch.positions)

    def _logits(self, hidden: Tensor, adapters: Indices) -> Tensor:
        self._programs.pass_inputs = self._use_adapters(adapters)
        return self._head(hidden)
