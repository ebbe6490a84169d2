"""JAX's grouped matrix product, for any number of rows."""

from typing import cast

import jax
import jax.numpy as jnp
import torch.nn.functional as F
from jax.experimental.pallas.ops.tpu.megablox.gmm import gmm, tgmm
from torch import Tensor

from torch_tpu._pallas.target import LANES, full_precision
from torch_tpu.tpu.pallas import jax_op

_LARGEST_TILE = 512


def _tile(size: int) -> int:
    return min(_LARGEST_TILE, size + -size % LANES)


def _row_tile(rows: int, groups: int) -> int:
    """A group costs at least one whole tile."""
    return _LARGEST_TILE if rows >= groups * _LARGEST_TILE else LANES


def _sizes(ends: jax.Array) -> jax.Array:
    return jnp.diff(jax.lax.cummax(ends), prepend=0)


def _routed_only(x: jax.Array, ends: jax.Array) -> jax.Array:
    return jnp.where(jnp.arange(len(x))[:, None] < ends.max(), x, 0)


@jax_op("torch_tpu::megablox_gmm")  # type: ignore[untyped-decorator]
def _product(
    x: jax.Array, matrices: jax.Array, ends: jax.Array, is_turned: bool, tile: int
) -> jax.Array:
    tiling = (tile, _tile(x.shape[1]), _tile(matrices.shape[2 - is_turned]))
    with full_precision(x):
        y = gmm(x, matrices, _sizes(ends), x.dtype, tiling, transpose_rhs=is_turned)
    return _routed_only(y, ends)


@jax_op("torch_tpu::megablox_tgmm")  # type: ignore[untyped-decorator]
def _outer_products(x: jax.Array, y: jax.Array, ends: jax.Array, tile: int) -> jax.Array:
    tiling = (tile, _tile(x.shape[1]), _tile(y.shape[1]))
    with full_precision(x):
        sums: jax.Array = tgmm(x.T, y, _sizes(ends), x.dtype, tiling)
    return sums


def multiply(left: Tensor, right: Tensor, ends: Tensor) -> Tensor:
    """As ragged_dot, or for a `right` of two dimensions as its weight gradient.

    It pads outside the kernel, so that nearby counts of rows share one export.
    """
    rows = len(left)
    tile = _row_tile(rows, len(ends))
    padding = (0, 0, 0, -rows % tile)
    left, ends = F.pad(left, padding), ends.clamp(0, rows).int()
    if right.dim() == 2:
        return cast(Tensor, _outer_products(left, F.pad(right, padding), ends, tile))
    is_turned = right.stride(1) < right.stride(2)
    result = _product(left, right.mT if is_turned else right, ends, is_turned, tile)
    return cast(Tensor, result)[:rows].clone()
