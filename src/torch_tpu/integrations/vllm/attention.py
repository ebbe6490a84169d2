"""vLLM's attention layers, on paged attention."""

from typing import ClassVar

import torch
from torch import Tensor
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
)

from torch_tpu.integrations import serving
from torch_tpu.integrations.serving.batches import Batch


class PagedAttention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None,
        attn_type: str,
        kv_sharing_target_layer_name: str | None,
        **extras: object,
    ) -> None:
        serving.refuse(
            {
                "ALiBi": alibi_slopes is not None,
                f"{attn_type} attention": attn_type != AttentionType.DECODER,
                "a quantised cache": kv_cache_dtype != "auto",
                "layers that share a cache": kv_sharing_target_layer_name,
                **{f"attention with {name}": value is not None for name, value in extras.items()},
            }
        )
        self.num_heads, self.num_kv_heads = num_heads, num_kv_heads
        self.head_size, self.scale = head_size, scale
        self._options = scale, sliding_window, logits_soft_cap or None

    def forward(
        self,
        layer: torch.nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Batch,
        output: Tensor,
        **_: object,
    ) -> Tensor:
        return output.copy_(attn_metadata.attend(query, key, value, kv_cache, *self._options))


class PagedBackend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[PagedAttention]:
        return PagedAttention

    @staticmethod
    def get_builder_cls() -> type:
        """vLLM reads its defaults. The runner makes the batches."""
        return AttentionMetadataBuilder
