"""FBGEMM's batched embedding tables, at a cost that follows the rows that a batch touches.

A module keeps its tables end to end in one flat tensor. Here that is a matrix of *chunks*, as wide
as the tables' widths allow, so one gather serves every feature. A narrow table's rows are read as
wide as the widest, and the excess is dropped from the result, so its gradient is zero.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (  # type: ignore[import-not-found]
    BoundsCheckMode,
    OptimType,
    PoolingMode,
    SparseType,
)
from torch import Tensor

Module = Any
_OPTIMIZERS = (
    OptimType.EXACT_SGD,
    OptimType.EXACT_ADAGRAD,
    OptimType.EXACT_ROWWISE_ADAGRAD,
)


class _Ids(NamedTuple):
    """What each of a batch's ids refers to."""

    bags: Tensor
    features: Tensor
    rows: Tensor
    chunks: Tensor


def _refuse(**uses: object) -> None:
    if used := [name for name, value in uses.items() if value]:
        raise NotImplementedError(f"TorchRec's tables on the tpu device do not take {used[0]}")


def _in_chunks(module: Module, flat: Tensor) -> Tensor:
    return flat.view(-1, math.gcd(*(spec[1] for spec in module.embedding_specs)))


def _find_bags(module: Module, indices: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    places = torch.arange(len(indices), device=indices.device)
    bags = torch.searchsorted(offsets[1:], places, right=True)
    return bags, bags // ((len(offsets) - 1) // len(module.weights_offsets))


def _locate(module: Module, store: Tensor, bags: Tensor, features: Tensor, rows: Tensor) -> _Ids:
    chunk = store.shape[1]
    starts = module.weights_offsets[features] + rows * module.D_offsets.diff()[features]
    chunks = (starts // chunk)[:, None] + torch.arange(module.max_D // chunk, device=rows.device)
    return _Ids(bags, features, rows, chunks.clamp(max=len(store) - 1))


def _pool(
    module: Module, ids: _Ids, vectors: Tensor, offsets: Tensor, scales: Tensor | None
) -> Tensor:
    dtype = SparseType.from_int(module.output_dtype).as_dtype()
    if module.pooling_mode == PoolingMode.NONE:
        return vectors.to(dtype)
    terms = vectors.float() if scales is None else vectors.float() * scales.float()[:, None]
    sums = terms.new_zeros(len(offsets) - 1, module.max_D).index_add(0, ids.bags, terms)
    if module.pooling_mode == PoolingMode.MEAN:
        sums = sums / offsets.diff().clamp(min=1)[:, None]
    widths = module.feature_widths
    by_feature = sums.view(len(widths), -1, module.max_D)
    return torch.cat([x[:, :width] for x, width in zip(by_feature, widths, strict=True)], 1).to(
        dtype
    )


def _prepare(module: Module, options: dict[str, object]) -> None:
    _refuse(**{name: value is not None for name, value in options.items()})
    if not hasattr(module, "feature_widths"):
        module.feature_widths = module.feature_dims.tolist()


def look_up(
    module: Module,
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None = None,
    **options: object,
) -> Tensor:
    """For replicated tables, which get an ordinary gradient."""
    _prepare(module, options)
    store = _in_chunks(module, module.weights)
    bags, features = _find_bags(module, indices, offsets)
    heights = module.hash_size_cumsum
    ends = heights[torch.searchsorted(heights, heights[:-1], right=True)]
    _check_range((indices >= 0) & (indices < (ends - heights[:-1])[features]))
    ids = _locate(module, store, bags, features, indices)
    return _pool(module, ids, store[ids.chunks].flatten(1), offsets, per_sample_weights)


def _check_range(is_in_range: Tensor) -> None:
    torch._assert_async(is_in_range.all(), "an id is out of its table's range")


def _adagrad_step(module: Module, ids: _Ids, gradient: Tensor) -> Tensor:
    """The first of a row's occurrences takes its whole gradient, so no size depends on values."""
    keys = module.hash_size_cumsum[ids.features] + ids.rows
    ordered, order = keys.sort()
    firsts = order[torch.searchsorted(ordered, keys)]
    gradient = torch.zeros_like(gradient).index_add_(0, firsts, gradient)
    squares = gradient.square()
    if module.optimizer == OptimType.EXACT_ROWWISE_ADAGRAD:
        sums, places = module.momentum1_host, module.momentum1_offsets[ids.features] + ids.rows
        sums.index_add_(0, places, squares.sum(1) / module.D_offsets.diff()[ids.features])
        seen = sums[places][:, None]
    else:
        sums = _in_chunks(module, module.momentum1_host)
        _add_rows(sums, ids, squares)
        seen = sums[ids.chunks].flatten(1)
    return torch.where(gradient != 0, gradient / (seen.sqrt() + module.optimizer_args.eps), 0)


def _add_rows(store: Tensor, ids: _Ids, amounts: Tensor) -> None:
    store.index_add_(0, ids.chunks.flatten(), amounts.reshape(-1, store.shape[1]))


@torch.no_grad()
def _train(module: Module, ids: _Ids, gradient: Tensor) -> None:
    is_plain = module.optimizer == OptimType.EXACT_SGD
    step = gradient if is_plain else _adagrad_step(module, ids, gradient)
    _add_rows(_in_chunks(module, module.weights_host), ids, step * -module.get_learning_rate())


def look_up_and_train(
    module: Module,
    indices: Tensor,
    offsets: Tensor,
    per_sample_weights: Tensor | None = None,
    **options: object,
) -> Tensor:
    """For sharded tables, whose rows the backward pass updates."""
    _prepare(module, options)
    settings = module.optimizer_args
    _refuse(
        **{str(module.optimizer): module.optimizer not in _OPTIMIZERS},
        **{f"{module.weights_precision} weights": module.weights_precision != SparseType.FP32},
        gradient_clipping=settings.gradient_clipping,
        max_norm=settings.max_norm,
        weight_decay_mode=settings.regularization_mode,
    )
    store = _in_chunks(module, module.weights_host.detach())
    bags, features = _find_bags(module, indices, offsets)
    is_in_range = (indices >= 0) & (indices < module.rows_per_table[features])
    if module.bounds_check_mode_int == BoundsCheckMode.FATAL.value:
        _check_range(is_in_range)
    module.bounds_check_warning.copy_((~is_in_range).sum())
    ids = _locate(module, store, bags, features, indices.where(is_in_range, 0))
    vectors = store[ids.chunks].flatten(1).requires_grad_()
    vectors.register_hook(functools.partial(_train, module, ids))  # type: ignore[no-untyped-call]
    return _pool(module, ids, vectors, offsets, per_sample_weights)
