"""Cutting a step's work into passes through the model, which have a few fixed sizes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torch_tpu import tpu
from torch_tpu._ops.paged import paged_attention
from torch_tpu.integrations.serving.sampler import Choice, Indices, Report, Score, to_device


class Buckets(NamedTuple):
    tokens: tuple[int, ...]
    rows: tuple[int, ...]
    """Of logits."""
    spare_tokens: int
    """So many cost as much as one more pass, which reads the weights again."""


# The CPU plugin's products are slower a token with more.
_CPU_BUCKETS = Buckets((1, 4, 8, 16, 32, 64, 128), (1, 8, 32), 12)
_CHIP_BUCKETS = Buckets((16, 64, 256, 512, 1024, 2048), (8, 64, 256), 256)


def buckets_for(most_tokens: int) -> Buckets:
    """Without those that a step of `most_tokens` never needs."""
    buckets = _CPU_BUCKETS if tpu.platform() == "cpu" else _CHIP_BUCKETS
    largest = fitting(buckets.tokens, min(most_tokens, buckets.tokens[-1]))
    return buckets._replace(tokens=tuple(size for size in buckets.tokens if size <= largest))


def fitting(sizes: Sequence[int], count: int) -> int:
    return next(size for size in sizes if size >= count)


@dataclasses.dataclass
class Chunk:
    """One sequence's part in a step. The runner fills in the last three fields."""

    tokens: Sequence[int]
    cached: int
    """How many earlier tokens the cache holds."""
    pages: Sequence[int] | Indices
    adapter: int = -1
    """The slot of its LoRA adapter."""
    choice: Choice | None = None
    """How to choose the token after its last."""
    targets: Sequence[int] = ()
    """The tokens to score, which follow its own from `targets_from` on."""
    targets_from: int = 0
    targets_report: Report = dataclasses.field(default_factory=Report)

    token: int | None = None
    score: Score | None = None
    target_scores: list[Score] = dataclasses.field(default_factory=list)


class Piece(NamedTuple):
    """The tokens of a chunk, from `start` up to `end`, that one pass takes."""

    chunk: Chunk
    start: int
    end: int


def passes(chunks: Sequence[Chunk], buckets: Buckets) -> Iterator[tuple[int, list[Piece]]]:
    """Each pass's size and pieces. They keep their order, since a sequence may share pages that an
    earlier one fills in the same step."""
    waiting = [Piece(chunk, 0, len(chunk.tokens)) for chunk in reversed(chunks) if chunk.tokens]
    left = sum(piece.end for piece in waiting)
    while left > 0:
        affordable = [size for size in buckets.tokens if size <= left + buckets.spare_tokens]
        size = room = fitting(buckets.tokens, min(left, max(affordable, default=left)))
        pieces = []
        while room and waiting:
            piece = waiting.pop()
            if piece.end - piece.start > room:
                waiting.append(piece._replace(start=piece.start + room))
                piece = piece._replace(end=piece.start + room)
            pieces.append(piece)
            room -= piece.end - piece.start
        left -= size
        yield size, pieces


class Batch(NamedTuple):
    """A pass's inputs. The first three have an item a token, and the rest are paged attention's."""

    tokens: Tensor
    positions: Tensor
    adapters: Indices
    lengths: Tensor
    pages: Tensor
    starts: Tensor

    @property
    def sequences(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.lengths, self.pages, self.starts

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        cache: Tensor,
        scale: float,
        window: int | None,
        soft_cap: float | None,
    ) -> Tensor:
        return paged_attention(
            query, key, value, cache, *self.sequences, scale=scale, window=window, soft_cap=soft_cap
        )


def batch_of(pieces: Sequence[Piece], size: int, most_sequences: int, most_pages: int) -> Batch:
    tokens, positions = np.zeros((2, size), np.int32)
    adapters = np.full(size, -1, np.int32)
    lengths = np.zeros(min(size, most_sequences), np.int32)
    pages = np.zeros((len(lengths), most_pages), np.int32)
    starts = np.zeros(len(lengths) + 1, np.int32)
    for index, (chunk, start, end) in enumerate(pieces):
        starts[index + 1 :] += end - start
        own = slice(starts[index], starts[index + 1])
        tokens[own] = chunk.tokens[start:end]
        positions[own] = range(chunk.cached + start, chunk.cached + end)
        adapters[own] = chunk.adapter
        lengths[index] = chunk.cached + end
        pages[index, : len(chunk.pages)] = chunk.pages
    return Batch(
        to_device(tokens), to_device(positions), adapters, *map(to_device, (lengths, pages, starts))
    )
