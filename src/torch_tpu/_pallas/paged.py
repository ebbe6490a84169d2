"""JAX's ragged paged attention, in place of our own reading of the cache."""

from typing import cast

import jax
import jax.numpy as jnp
import torch
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ragged_paged_attention
from torch import Tensor

from torch_tpu._ops.paged import check_read
from torch_tpu._pallas.target import LANES, full_precision, is_tpu
from torch_tpu.tpu.pallas import jax_op

# The kernel's own table of these sizes goes by the chip that JAX sees, which is never ours.
_KEYS_A_BLOCK = 512
_QUERIES_A_BLOCK = 32


def _attend(
    cache: jax.Array,
    lengths: jax.Array,
    pages: jax.Array,
    starts: jax.Array,
    query: jax.Array,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> jax.Array:
    # The kernel takes only sequences with new tokens, which must come first.
    counts = jnp.diff(starts)
    order = jnp.argsort(counts == 0, stable=True)
    with full_precision(query):
        attended = ragged_paged_attention(
            query,
            jax.lax.bitcast_convert_type(cache, query.dtype),
            lengths[order].clip(0, pages.shape[1] * cache.shape[1]),
            pages[order].clip(0, len(cache) - 1),
            jnp.cumulative_sum(counts[order], include_initial=True).clip(0, len(query)),
            jnp.count_nonzero(counts)[None].astype(jnp.int32),
            sm_scale=scale,
            sliding_window=window,
            soft_cap=soft_cap,
            num_kv_pages_per_block=min(max(_KEYS_A_BLOCK // cache.shape[1], 1), pages.shape[1]),
            num_queries_per_block=min(_QUERIES_A_BLOCK, len(query)),
        )
    return jnp.where((jnp.arange(len(query)) < starts[-1])[:, None, None], attended, 0)


_read = jax_op("torch_tpu::tuned_paged_attention")(_attend)


def read(
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    starts: Tensor,
    query: Tensor,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> Tensor | None:
    """The kernel's blocks must be whole tiles of a TPU's registers. No interpreter can run it."""
    arguments = cache, lengths, pages, starts, query, scale, window, soft_cap
    check_read(*arguments)
    words = cache.shape[2] * cache.itemsize // 4
    fits = is_tpu() and query.shape[2] % LANES == 0 and (words in (1, 2, 4) or words % 8 == 0)
    has_work = query.numel() and pages.numel()
    if not (fits and has_work and query.dtype in (torch.float32, torch.bfloat16)):
        return None
    return cast(Tensor, _read(*arguments))
