"""Paged attention: its plain form for the CPU, which also raises the errors."""

import itertools
import math

import torch
from torch import Tensor

__all__ = ["paged_attention"]


def paged_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    starts: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    soft_cap: float | None = None,
) -> Tensor:
    """Stores new tokens' keys and values in `cache`, and lets each attend to its sequence so far.

    Args:
        query: [tokens, heads, width]. Tokens past the last start are padding, and give zeros.
        key, value: [tokens, key heads, width].
        cache: [pages, page size, key heads x 2, width], with each head's key before its value.
            For bfloat16 it may hold the bits as int16, which the CPU plugin never copies.
        lengths: int32 [sequences], with the new tokens.
        pages: int32 [sequences, any]: each sequence's pages, in order.
        starts: int32 [sequences + 1], from 0. Sequence i has the tokens from `starts[i]` up to
            `starts[i + 1]`, which may be none.
        window: How many of the latest tokens each one sees, with itself.
        soft_cap: Bounds the scores, by a tanh.
    """
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    attended: Tensor = _paged_attention(
        query, key, value, cache, lengths, pages, starts, scale, window, soft_cap
    )
    return attended


def _store_and_read(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    starts: Tensor,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> Tensor:
    _require(query.shape[:1] == key.shape[:1], "query and key must have the same tokens")
    batch = cache, lengths, pages, starts
    _store(*batch, key, value)
    attended: Tensor = _read(*batch, query, scale, window, soft_cap)
    return attended


_library = torch.library.Library("torch_tpu", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define(  # type: ignore[no-untyped-call]
    torch.library.infer_schema(_store_and_read, mutates_args=["cache"], op_name="paged_attention")
)
_library.impl("paged_attention", _store_and_read, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
_paged_attention = torch.ops.torch_tpu.paged_attention.default
_store = torch.ops.torch_tpu.paged_attention_store.default
_read = torch.ops.torch_tpu.paged_attention_read.default


def _require(condition: bool, complaint: str) -> None:
    if not condition:
        raise ValueError(f"paged_attention: {complaint}")


def _check_batch(cache: Tensor, lengths: Tensor, pages: Tensor, starts: Tensor, x: Tensor) -> None:
    _require(x.dim() == 3, f"query and key must be [tokens, heads, width], not {list(x.shape)}")
    _require(
        cache.shape[3:] == x.shape[2:] and cache.numel() > 0 and cache.shape[2] % 2 == 0,
        f"cache must be [pages, page size, key heads x 2, {x.shape[2]}], not {list(cache.shape)}",
    )
    _require(
        x.is_floating_point()
        and (cache.dtype == x.dtype or (cache.dtype, x.dtype) == (torch.int16, torch.bfloat16)),
        f"a cache of {cache.dtype} cannot serve {x.dtype}",
    )
    _require(
        lengths.dtype == pages.dtype == starts.dtype == torch.int32,
        "lengths, pages and starts must be int32",
    )
    _require(
        pages.dim() == 2 and lengths.shape == (len(pages),) and starts.shape == (len(pages) + 1,),
        "lengths and pages must have a row a sequence, and starts one more",
    )


def _check_store(
    cache: Tensor, lengths: Tensor, pages: Tensor, starts: Tensor, key: Tensor, value: Tensor
) -> None:
    _check_batch(cache, lengths, pages, starts, key)
    _require((key.shape, key.dtype) == (value.shape, value.dtype), "key and value must be alike")
    _require(2 * key.shape[1] == cache.shape[2], "cache must have twice the key's heads")


def check_read(
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    starts: Tensor,
    query: Tensor,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> Tensor:
    _check_batch(cache, lengths, pages, starts, query)
    _require(2 * query.shape[1] % cache.shape[2] == 0, "the key heads must divide the query's")
    _require(window is None or window > 0, "window must be positive")
    _require(soft_cap is None or 0 < soft_cap < math.inf, "soft_cap must be positive and finite")
    return query.new_empty(query.shape)


def _sequences(
    cache: Tensor, lengths: Tensor, pages: Tensor, starts: Tensor, token_count: int
) -> list[tuple[slice, Tensor, Tensor]]:
    """For each: which tokens are its new ones, their positions, and its pages."""
    page_size = cache.shape[1]
    sequences = []
    bounds = itertools.pairwise(starts.tolist())
    for (start, end), length, table in zip(bounds, lengths.tolist(), pages, strict=True):
        used = table[: -(-length // page_size)]
        if not (
            starts[0] == 0
            and start <= end <= min(token_count, start + length)
            and length <= len(table) * page_size
            and ((used >= 0) & (used < len(cache))).all()
        ):
            raise IndexError(f"paged_attention: index out of range in the tokens from {start}")
        if end > start:
            sequences.append((slice(start, end), torch.arange(length - end + start, length), table))
    return sequences


def _store_on_the_host(
    cache: Tensor, lengths: Tensor, pages: Tensor, starts: Tensor, key: Tensor, value: Tensor
) -> None:
    _check_store(cache, lengths, pages, starts, key, value)
    page_size = cache.shape[1]
    pairs = torch.stack([key, value], 2).flatten(1, 2).view(cache.dtype)
    for tokens, positions, table in _sequences(cache, lengths, pages, starts, len(key)):
        cache[table[positions // page_size], positions % page_size] = pairs[tokens]


def _read_on_the_host(
    cache: Tensor,
    lengths: Tensor,
    pages: Tensor,
    starts: Tensor,
    query: Tensor,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> Tensor:
    result: Tensor = check_read(cache, lengths, pages, starts, query, scale, window, soft_cap)
    result.zero_()
    page_size = cache.shape[1]
    window = window or pages.shape[1] * page_size
    wide = torch.promote_types(query.dtype, torch.float32)
    for tokens, positions, table in _sequences(cache, lengths, pages, starts, len(query)):
        seen = torch.arange(max(int(positions[0]) - window + 1, 0), int(positions[-1]) + 1)
        both = cache[table[seen // page_size], seen % page_size].view(query.dtype).to(wide)
        group = 2 * query.shape[1] // cache.shape[2]
        keys, values = torch.unflatten(both, 1, (-1, 2)).repeat_interleave(group, 1).unbind(2)
        scores = torch.einsum("qhd,khd->hqk", query[tokens].to(wide), keys) * scale
        scores = soft_cap * torch.tanh(scores / soft_cap) if soft_cap else scores
        distance = positions[:, None] - seen
        scores.masked_fill_((distance < 0) | (distance >= window), -math.inf)
        result[tokens] = torch.einsum("hqk,khd->qhd", scores.softmax(-1), values)
    return result


torch.library.register_fake(_store, _check_store)
torch.library.register_fake(_read, check_read)
torch.library.register_kernel(_store, "cpu", _store_on_the_host)
torch.library.register_kernel(_read, "cpu", _read_on_the_host)
