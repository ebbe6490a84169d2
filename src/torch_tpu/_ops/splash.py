"""JAX's splash attention. It loads JAX at its first call."""

import torch
from torch import Tensor

from torch_tpu import _native
from torch_tpu._pallas.switch import module_that_needs_jax

__all__ = ["splash_sdpa"]

_LAYOUTS = ("HEAD_DIM_MINOR", "SEQ_MINOR")

# As an operator, it keeps Dynamo from tracing the import.
_native.define(
    "splash_sdpa(Tensor q, Tensor k, Tensor v, float? scale, bool is_causal, int? window, "
    "Tensor? segment_ids, bool enable_gqa, int[] blocks, bool fuses_backward, str[] layouts)"
    " -> Tensor",
    lambda *arguments: module_that_needs_jax("splash").attend(*arguments),
    "CompositeImplicitAutograd",
)


def splash_sdpa(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    is_causal: bool = True,
    local_window_size: int | None = None,
    segment_ids: Tensor | None = None,
    enable_gqa: bool = False,
    block_q: int = 512,
    block_kv: int = 512,
    block_kv_compute: int = 512,
    block_dkv: int | None = None,
    block_q_dkv: int | None = None,
    block_kv_dkv: int | None = None,
    block_kv_dkv_compute: int | None = None,
    block_q_dq: int | None = None,
    block_kv_dq: int | None = None,
    use_fused_bwd_kernel: bool = True,
    q_layout: str = _LAYOUTS[0],
    k_layout: str = _LAYOUTS[0],
    v_layout: str = _LAYOUTS[0],
) -> Tensor:
    """Attention over [batch, heads, length, width], as scaled_dot_product_attention computes it.

    A query sees itself and `local_window_size` earlier keys, and only keys with its own id in
    `segment_ids` [batch, length]. The other keywords are those of JAX's BlockSizes, and `block_dkv`
    is the default of the backward pass's blocks.
    """
    layouts = [q_layout, k_layout, v_layout]
    if any(layout not in _LAYOUTS for layout in layouts):
        raise ValueError(f"splash_sdpa: a layout is one of {_LAYOUTS}, but they are {layouts}")
    backward = [block_q_dkv, block_kv_dkv, block_kv_dkv_compute, block_q_dq, block_kv_dq]
    usual = 512 if block_dkv is None else block_dkv
    blocks = [block_q, block_kv, block_kv_compute, *(usual if x is None else x for x in backward)]
    masking = is_causal, local_window_size, segment_ids
    result: Tensor = torch.ops.torch_tpu.splash_sdpa(
        q, k, v, scale, *masking, enable_gqa, blocks, use_fused_bwd_kernel, layouts
    )
    return result
