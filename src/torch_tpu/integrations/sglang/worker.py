"""The worker that holds one rank's model and cache.

SGLang's scheduler keeps its tables in tensors of ever new sizes, each of which would compile. So it
is told that its device is the CPU, and only the model, the cache and sampling are on tpu.
"""

import logging
import math
from typing import Any

import torch
import torch.distributed as dist
from sglang.srt.configs.model_config import AttentionArch
from sglang.srt.layers.logits_processor import LogitsMetadata
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.managers.tp_worker import TpModelWorker
from sglang.srt.managers.utils import GenerationBatchResult
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.model_executor.forward_context import ForwardContext, forward_context
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_device, get_forward, get_parallel, get_schedule
from sglang.srt.sampling.sampling_params_pool import SamplingParamsPool
from torch import Tensor

from torch_tpu import tpu
from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import memory
from torch_tpu.integrations.serving.batches import Batch
from torch_tpu.integrations.serving.programs import ModelPrograms
from torch_tpu.integrations.serving.runner import Limits, Runner
from torch_tpu.integrations.serving.sampler import Conventions, Sampler
from torch_tpu.integrations.sglang import requests, residuals
from torch_tpu.integrations.sglang.attention import PagedBackend, PagedCache

_CONVENTIONS = Conventions(renormalizes=False, scores_raw_logits=False, biases_first=False)


def _least_among_ranks(number: int) -> int:
    """Each rank has a scheduler of its own, and all must make the same choices."""
    least = torch.tensor([number])
    dist.all_reduce(least, dist.ReduceOp.MIN, get_parallel().tp_group.cpu_group)
    return int(least)


class _DeferredLogits(torch.nn.Module):
    """Takes the place of a model's last step, so that the runner picks the rows of logits."""

    def __init__(self, processor: Any) -> None:  # noqa: ANN401
        super().__init__()
        self._processor = processor
        self._head: tuple[torch.nn.Module, ...] = ()

    def forward(
        self, tokens: Tensor, hidden: Tensor, head: torch.nn.Module, *_: object, **__: object
    ) -> Tensor:
        self._head = (head,)
        return hidden

    def of(self, hidden: Tensor) -> Tensor:
        described = LogitsMetadata(ForwardMode.DECODE)
        return self._processor._get_logits(hidden, *self._head, described).float()


class TpuModelRunner(ModelRunner):
    def load_model(self) -> None:
        config = self.model_config
        serving.refuse(
            {
                "pooling models": not config.is_generation,
                "multimodal input": config.is_multimodal,
                "encoder-decoder models": config.is_encoder_decoder,
                "latent attention": config.attention_arch == AttentionArch.MLA,
                "chunked local attention": config.attention_chunk_size,
                # SGLang's model would give those layers experts that have no weights.
                "mlp_only_layers": getattr(config.hf_text_config, "mlp_only_layers", None),
                f"{config.quantization} checkpoints": config.quantization
                not in (None, "compressed-tensors"),
            }
        )
        super().load_model()

    def alloc_memory_pool(self, *_: object, **__: object) -> None:
        schedule, config = get_schedule(), self.model_config
        self._layers = [m for m in self.model.modules() if isinstance(m, RadixAttention)]
        serving.refuse(
            {
                "state-space and linear attention layers": len(self._layers)
                < config.num_hidden_layers
            }
        )
        token_bytes = (
            2 * self.dtype.itemsize * sum(x.tp_k_head_num * x.head_dim for x in self._layers)
        )
        budget = memory.cache_budget(self.mem_fraction_static, token_bytes * config.context_len)
        budget = _least_among_ranks(budget)
        size = (
            (schedule.max_total_tokens or budget // token_bytes) // self.page_size * self.page_size
        )
        if size < self.page_size:
            raise ValueError("no room is left for the cache: raise --mem-fraction-static")
        self.max_total_num_tokens = size
        self.max_running_requests = schedule.max_running_requests
        self.token_to_kv_pool = PagedCache(self._layers, size, self.page_size, self.dtype)

        self.device, self.forward_stream = "cpu", torch.cpu.Stream()
        self.req_to_token_pool = ReqToTokenPool(
            size=self.max_running_requests,
            row_width=config.context_len + self.page_size,
            device=self.device,
            enable_memory_saver=False,
        )
        rows = len(self.req_to_token_pool.req_to_token)
        self.sampling_params_pool = SamplingParamsPool(rows, config.vocab_size, self.device)
        self.token_to_kv_pool_allocator = PagedTokenToKVPoolAllocator(
            size, self.page_size, self.dtype, self.device, self.token_to_kv_pool, need_sort=False
        )
        self._init_post_memory_pool_components()

    @property
    def logical_max_total_num_tokens(self) -> int:
        return self.max_total_num_tokens

    def init_attention_backends(self) -> None:
        config = self.model_config.hf_text_config
        self.attn_backend = PagedBackend(self._layers, self.token_to_kv_pool, config)

    def init_cuda_graphs(self, **_: object) -> None:
        """This is where SGLang warms up."""
        self.decode_cuda_graph_runner = self.prefill_cuda_graph_runner = None
        logits = self.model.logits_processor = _DeferredLogits(self.model.logits_processor)
        self._programs = programs = ModelPrograms(self.model, self._layers)
        for layer in programs.layers:
            layer.forward = residuals.as_program(layer, programs)
        for module in programs.others:
            module.forward = programs.of_module(module)
        self._head = programs.of_head(logits.of)
        schedule = get_schedule()
        chunk_size = schedule.chunked_prefill_size
        limits = Limits(
            max(
                chunk_size if chunk_size > 0 else schedule.max_prefill_tokens,
                self.max_running_requests,
            ),
            self.max_running_requests,
            math.ceil(self.req_to_token_pool.row_width / self.page_size),
        )
        sampler = Sampler(_CONVENTIONS, get_device().random_seed)
        log = logging.getLogger("sglang.tpu")
        self.runner = Runner(self._hidden_states, self._logits, sampler, limits, log)
        self.runner.warm_up()

    def _hidden_states(self, batch: Batch) -> Tensor:
        # To the model, each token is a request that decodes. Only attention knows better.
        count = len(batch.tokens)
        described = ForwardBatch(ForwardMode.DECODE, count, batch.tokens, None, None, None, count)
        described.positions = batch.positions
        self.attn_backend.batch = batch
        self._programs.pass_inputs = list(batch.sequences)
        if manager := self.lora_manager:
            self._programs.pass_inputs += manager.lora_backend.begin_pass(manager, batch.adapters)
        with (
            self.model_context(),
            get_forward().scoped(forward_batch=described),
            forward_context(ForwardContext(self.attn_backend), forward_batch=described),
        ):
            return self.model.forward(batch.tokens, batch.positions, described)

    def _logits(self, hidden: Tensor, adapters: object) -> Tensor:
        self._programs.pass_inputs = []
        return self._head(hidden)


class TpuWorker(TpModelWorker):
    def _init_model_runner(self) -> None:
        self._model_runner = TpuModelRunner(
            self.model_config,
            get_schedule().mem_fraction_static,
            self.gpu_id,
            self.nccl_port,
            self.server_args,
            load_group=self.load_group,
        )

    def alloc_memory_pool(self, *arguments: object, **options: object) -> None:
        super().alloc_memory_pool(*arguments, **options)
        self.device = self.model_runner.device

    def forward_batch_generation(self, batch: ScheduleBatch, **_: object) -> GenerationBatchResult:
        chunks = requests.chunks_of(batch, self.model_runner.page_size)
        if manager := self.model_runner.lora_manager:
            manager.fetch_new_loras({request.lora_id for request in batch.reqs})
            # Copies into a slot must not become part of the model's programs.
            tpu.synchronize()
            for chunk, request in zip(chunks, batch.reqs, strict=True):
                chunk.adapter = manager.memory_pool.get_buffer_id(request.lora_id)
        self.model_runner.runner.run(chunks)
        return GenerationBatchResult(
            logits_output=requests.logprobs_of(chunks),
            next_token_ids=torch.tensor([chunk.token for chunk in chunks]),
        )
