"""Running an engine's steps with programs that were all compiled before the first request."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_tpu import tpu
from torch_tpu.integrations.serving import batches
from torch_tpu.integrations.serving.batches import Batch, Chunk, Piece
from torch_tpu.integrations.serving.programs import Program
from torch_tpu.integrations.serving.sampler import Choice, Indices, Report, Sampler, to_device
from torch_tpu.tpu.distributed import spmd_safe


class Limits(NamedTuple):
    """Of one step."""

    tokens: int
    sequences: int
    pages: int
    """Of one sequence."""


def _program_count() -> float:
    stats = tpu.stats()
    return stats["compiles"] + stats["disk_cache_hits"]


@contextlib.contextmanager
def _inference() -> Iterator[None]:
    # The engines compile some small functions, which here become part of their layer's program.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        yield


class _Hidden(NamedTuple):
    states: Tensor
    adapters: Indices


class Runner:
    """`logits` takes some tokens' hidden states and their adapters' slots, and gives float32."""

    def __init__(
        self,
        hidden_states: Callable[[Batch], Tensor],
        logits: Callable[[Tensor, Indices], Tensor],
        sampler: Sampler,
        limits: Limits,
        log: logging.Logger,
    ) -> None:
        if torch.distributed.get_world_size() > 1:
            # The layers are then eager code, which would be cut and padded by what ran before it.
            hidden_states, logits = spmd_safe(hidden_states), spmd_safe(logits)
        self._hidden_states = hidden_states
        self._logits = logits
        self._sampler = sampler
        self._limits = limits
        self._log = log
        self._buckets = batches.buckets_for(limits.tokens)
        self._pick = Program(lambda hidden, rows: hidden[rows])

    def run(self, chunks: Sequence[Chunk]) -> None:
        """Fills in the chunks' results."""
        known = _program_count()
        with _inference():
            for size, pieces in batches.passes(chunks, self._buckets):
                hidden = self._forward(size, pieces)
                self._score_targets(hidden, pieces)
                self._choose(hidden, pieces)
        if count := _program_count() - known:
            self._log.warning(f"A step compiled {count:.0f} new programs")

    def probe(self) -> None:
        """Waits for one token. It writes only page 0, which both engines set aside."""
        self.run([Chunk([0], 0, [0], choice=Choice())])

    def warm_up(self) -> float:
        """Returns the seconds that it took."""
        started = time.perf_counter()
        variants = [
            Choice(temperature, biases=biases, allowed=allowed, report=report)
            for temperature, biases, allowed, report in itertools.product(
                (0, 1), ({}, {0: 1.0}), (None, np.ones(1, np.int32)), (None, Report())
            )
        ]
        warm_rows = set()
        with _inference():
            # Eager code, as between ranks, may be cut differently the first time.
            for size in self._buckets.tokens * 2:
                hidden = self._forward(size, [Piece(Chunk([0], 0, [0]), 0, 1)])
                most = batches.fitting(self._buckets.rows, min(size, self._buckets.rows[-1]))
                for rows in (rows for rows in self._buckets.rows if rows <= most):
                    for choice in variants[:1] if rows in warm_rows else variants:
                        self._sampler.choose(self._logits_at(hidden, [0] * rows), [choice])
                    warm_rows.add(rows)
        seconds = time.perf_counter() - started
        self._log.info(f"Warmed up in {seconds:.1f} s, for {self._buckets.tokens} tokens a pass")
        return seconds

    def _forward(self, size: int, pieces: Sequence[Piece]) -> _Hidden:
        batch = batches.batch_of(pieces, size, self._limits.sequences, self._limits.pages)
        return _Hidden(self._hidden_states(batch), batch.adapters)

    def _logits_at(self, hidden: _Hidden, rows: Sequence[int]) -> Tensor:
        padded = np.zeros(batches.fitting(self._buckets.rows, len(rows)), np.int32)
        padded[: len(rows)] = rows
        return self._logits(self._pick(hidden.states, to_device(padded)), hidden.adapters[padded])

    def _groups(self, count: int) -> Iterator[slice]:
        most = self._buckets.rows[-1]
        return (slice(start, start + most) for start in range(0, count, most))

    def _choose(self, hidden: _Hidden, pieces: Sequence[Piece]) -> None:
        ends = itertools.accumulate(piece.end - piece.start for piece in pieces)
        wanted = [
            (end - 1, piece.chunk, piece.chunk.choice)
            for piece, end in zip(pieces, ends, strict=True)
            if piece.chunk.choice and piece.end == len(piece.chunk.tokens)
        ]
        for group in self._groups(len(wanted)):
            rows, chunks, choices = zip(*wanted[group], strict=True)
            chosen = self._sampler.choose(self._logits_at(hidden, rows), choices)
            for chunk, token, score in zip(chunks, *chosen, strict=True):
                chunk.token, chunk.score = token, score

    def _score_targets(self, hidden: _Hidden, pieces: Sequence[Piece]) -> None:
        wanted, first_row = [], 0
        for chunk, start, end in pieces:
            offsets = range(max(start, chunk.targets_from), end)
            targets = chunk.targets[offsets.start - chunk.targets_from :]
            for offset, target in zip(offsets, targets, strict=False):
                wanted.append((first_row + offset - start, chunk, target, chunk.targets_report))
            first_row += end - start
        for group in self._groups(len(wanted)):
            rows, chunks, targets, reports = zip(*wanted[group], strict=True)
            scores = self._sampler.score(self._logits_at(hidden, rows), targets, reports)
            for chunk, score in zip(chunks, scores, strict=True):
                chunk.target_scores.append(score)
