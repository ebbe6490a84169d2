"""The loss of TorchTitan's language models on the CPU device, where its trainer does not run."""

from unittest import mock

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, create_mask
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.models.common.attention.attention import FlexInnerAttention


def _dense_attention(
    q: Tensor, k: Tensor, v: Tensor, *, block_mask: BlockMask, scale: float, **_: object
) -> tuple[Tensor, None]:
    """PyTorch's flex attention has no backward pass on the CPU."""
    mask = create_mask(block_mask.mask_mod, len(q), 1, q.shape[2], k.shape[2], device="cpu")
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True), None


def next_token_loss(model: torch.nn.Module, batch: TokenizedTrainingMicrobatch) -> Tensor:
    in_all_ranks = batch.routing_token_counts * dist.get_world_size()
    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(FlexInnerAttention, "_compiled_flex_attn", _dense_attention),
    ):
        masks = model._get_attention_metadata(positions=batch.positions)
        logits = model(batch.input, batch.positions, masks, aux_loss_denominators=in_all_ranks)
    return F.cross_entropy(logits, batch.labels)
