"""SGLang's attention layers and cache, on paged attention."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.memory_pool import KVCache
from torch import Tensor

from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import memory
from torch_tpu.integrations.serving.batches import Batch


class PagedCache(KVCache):
    """Page 0 is extra, since SGLang never gives it out."""

    def __init__(
        self, layers: Sequence[RadixAttention], size: int, page_size: int, dtype: torch.dtype
    ) -> None:
        super().__init__(size, page_size, dtype, len(layers), "cpu", enable_memory_saver=False)
        shape = size // page_size + 1, page_size
        for layer in layers:
            layer.kv_cache = memory.new_cache(*shape, layer.tp_k_head_num, layer.head_dim, dtype)
        self._bytes = sum(layer.kv_cache.nbytes for layer in layers)
        self.mem_usage = self._bytes / 2**30

    def get_kv_size_bytes(self) -> tuple[int, int]:
        return self._bytes // 2, self._bytes // 2

    def get_kv_buffer(self, *_: object) -> NoReturn:
        raise NotImplementedError("on tpu, only paged attention reads and writes the cache")

    get_key_buffer = get_value_buffer = set_kv_buffer = get_kv_buffer


def _window_of(layer: RadixAttention, config: Any) -> int | None:  # noqa: ANN401
    if layer.sliding_window_size > 0:
        return layer.sliding_window_size + 1
    # SGLang's own Mistral and Qwen ignore the window that the checkpoint was trained with.
    kinds = getattr(config, "layer_types", None)
    slides = not kinds or kinds[layer.layer_id] == "sliding_attention"
    return getattr(config, "sliding_window", None) if slides else None


class PagedBackend(AttentionBackend):
    batch: Batch

    def __init__(self, layers: Sequence[RadixAttention], cache: PagedCache, config: object) -> None:
        for layer in layers:
            serving.refuse(
                {
                    "attention that is not causal": layer.attn_type != AttentionType.DECODER,
                    "cross-attention": layer.is_cross_attention,
                    "values of another width than the keys": layer.v_head_dim != layer.head_dim,
                    "attention with a temperature": layer.xai_temperature_len > 0,
                }
            )
        self.token_to_kv_pool = cache
        self._options = {
            layer.layer_id: (layer.scaling, _window_of(layer, config), layer.logit_cap or None)
            for layer in layers
        }

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        layer: RadixAttention,
        forward_batch: object,
        save_kv_cache: bool = True,
        **extras: object,
    ) -> Tensor:
        serving.refuse({f"attention with {name}": x is not None for name, x in extras.items()})
        query = q.reshape(-1, layer.tp_q_head_num, layer.head_dim)
        options = self._options[layer.layer_id]
        return self.batch.attend(query, k, v, layer.kv_cache, *options).flatten(1)
