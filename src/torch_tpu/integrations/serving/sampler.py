"""From logits to tokens and their log-probabilities, on the device.

Each stage is a program of its own, at fixed sizes. So no mix of requests needs a new one, and a
stage that no request asks for is skipped.
"""

import dataclasses
import functools
import math
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from torch_tpu._ops.sampling import sample_tokens
from torch_tpu.integrations.serving.programs import Program

Indices = npt.NDArray[np.int32]

TOP_ON_DEVICE = 20
"""The most alternatives that OpenAI's interface gives. For more, the logits go to the host."""
_EDITS_A_LAUNCH = 4096
_MASK_BITS = 32
_SEED_BITS = 31


class Report(NamedTuple):
    """Which log-probabilities to give beside a token's own."""

    top: int = 0
    of_tokens: Sequence[int] = ()


class Score(NamedTuple):
    logprob: float
    rank: int
    top_tokens: list[int]
    top_logprobs: list[float]
    asked_logprobs: list[float]


@dataclasses.dataclass
class Choice:
    """How to choose one token."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    seed: int | None = None
    position: int = 0
    """In the sequence. With the seed, it alone decides the draw."""
    prompt: Sequence[int] = ()
    """What only the repetition penalty counts."""
    output: Sequence[int] = ()
    repetition_penalty: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    biases: Mapping[int, float] = dataclasses.field(default_factory=dict)
    banned: Collection[int] = ()
    allowed: Indices | None = None
    """One bit a token, as grammars give them."""
    report: Report | None = None


class Conventions(NamedTuple):
    """Where the engines differ."""

    renormalizes: bool
    """Whether top-p is a share of what the other filters left."""
    scores_raw_logits: bool
    """Or else as they are after the penalties, the masks and the temperature."""
    biases_first: bool
    """Whether they come before the repetition penalty, and the other penalties after it."""


def to_device(array: npt.NDArray[Any]) -> Tensor:
    return torch.from_numpy(array).to("tpu")


def bit_mask(tokens: Collection[int], vocabulary: int) -> Indices:
    bits = np.zeros(math.ceil(vocabulary / _MASK_BITS) * _MASK_BITS, np.bool_)
    bits[list(tokens)] = True
    return np.packbits(bits, bitorder="little").view(np.int32)


def _edited(logits: Tensor, places: Tensor, changes: Tensor) -> Tensor:
    rows, tokens = places
    before, penalty, after = changes
    x = logits[rows, tokens] + before
    return logits.index_put((rows, tokens), torch.where(x > 0, x / penalty, x * penalty) + after)


def _masked(logits: Tensor, words: Tensor) -> Tensor:
    bits = words[:, :, None] >> torch.arange(_MASK_BITS, dtype=words.dtype, device=words.device)
    return logits.masked_fill(bits.flatten(1)[:, : logits.shape[1]] & 1 == 0, -math.inf)


def _scored(top: int, logits: Tensor, tokens: Tensor, temperatures: Tensor) -> list[Tensor]:
    logprobs = (logits / temperatures[:, None]).log_softmax(1)
    own = logprobs.gather(1, tokens[:, None].long())
    best = logprobs.topk(min(top, logits.shape[1]))
    return [own[:, 0], (logprobs >= own).sum(1), best.indices, best.values]


def _edits_for(choice: Choice, biases_first: bool) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The tokens whose logits change, and for each the three numbers that `_edited` takes."""
    repeats = choice.repetition_penalty != 1
    counts = repeats or choice.frequency_penalty or choice.presence_penalty
    groups = [
        np.fromiter(group, np.int32)
        for group in (
            choice.prompt if repeats else (),
            choice.output if counts else (),
            choice.biases,
            choice.banned,
        )
    ]
    tokens = np.unique(np.concatenate(groups))
    prompt, output, biased, banned = (tokens.searchsorted(group) for group in groups)
    before, penalty, after = changes = np.zeros((3, len(tokens)), np.float32)
    penalty[:] = 1
    penalty[prompt] = penalty[output] = choice.repetition_penalty
    uses = np.bincount(output, minlength=len(tokens))
    biases, penalties = (before, after) if biases_first else (after, before)
    biases[biased] += list(choice.biases.values())
    penalties -= uses * choice.frequency_penalty + (uses > 0) * choice.presence_penalty
    after[banned] = -math.inf
    return tokens, changes


def _needs_edits(c: Choice) -> bool:
    penalizes = c.repetition_penalty != 1 or c.frequency_penalty or c.presence_penalty
    return bool(penalizes or c.biases or c.banned)


class Sampler:
    """Logits are float32, and may have more rows than there are requests."""

    def __init__(self, conventions: Conventions, seed: int) -> None:
        self._conventions = conventions
        self._random = random.Random(seed)
        self._edit = Program(_edited)
        self._mask = Program(_masked)
        self._likeliest = Program(lambda logits: logits.argmax(1))
        self._sample = Program(self._sampled)
        self._score = Program(functools.partial(_scored, TOP_ON_DEVICE))

    def choose(
        self, logits: Tensor, choices: Sequence[Choice]
    ) -> tuple[list[int], list[Score | None]]:
        changed = self._with_masks(self._with_edits(logits, choices), choices)
        is_random = any(choice.temperature for choice in choices)
        drawn = self._draw(changed, choices) if is_random else self._likeliest(changed)
        tokens = drawn.tolist()[: len(choices)]
        reports = [choice.report for choice in choices]
        if all(report is None for report in reports):
            return tokens, [None] * len(choices)
        if self._conventions.scores_raw_logits:
            scores = self.score(logits, tokens, reports)
        else:
            scores = self.score(changed, tokens, reports, [c.temperature or 1 for c in choices])
        return tokens, [s if r is not None else None for s, r in zip(scores, reports, strict=True)]

    def score(
        self,
        logits: Tensor,
        tokens: Sequence[int],
        reports: Sequence[Report | None],
        temperatures: Sequence[float] = (),
    ) -> list[Score]:
        wanted = [report or Report() for report in reports]
        padded, divisors = np.zeros(len(logits), np.int32), np.ones(len(logits), np.float32)
        padded[: len(tokens)], divisors[: len(temperatures)] = tokens, temperatures
        top = max(report.top for report in wanted)
        asked: list[list[float]] = [[] for _ in wanted]
        if top <= TOP_ON_DEVICE and not any(report.of_tokens for report in wanted):
            columns = self._score(logits, to_device(padded), to_device(divisors))
        else:
            logits = logits.cpu()
            columns = _scored(top, logits, torch.from_numpy(padded), torch.from_numpy(divisors))
            for row, report in enumerate(wanted):
                logprobs = (logits[row] / float(divisors[row])).log_softmax(0)
                asked[row] = logprobs[list(report.of_tokens)].tolist()
        rows = zip(wanted, asked, *(column.tolist() for column in columns), strict=False)
        return [
            Score(logprob, rank, best[: report.top], best_logprobs[: report.top], more)
            for report, more, logprob, rank, best, best_logprobs in rows
        ]

    def _draw(self, logits: Tensor, choices: Sequence[Choice]) -> Tensor:
        reals = np.zeros((3, len(logits)), np.float32)
        integers = np.zeros((2, len(logits)), np.int32)
        for row, c in enumerate(choices):
            reals[:, row] = c.temperature, c.top_p, c.min_p
            integers[:, row] = min(max(c.top_k, 0), logits.shape[1]), self._seed_for(c)
        drawn: Tensor = self._sample(logits, to_device(reals), to_device(integers))
        return drawn

    def _seed_for(self, choice: Choice) -> int:
        if choice.seed is None:
            return self._random.getrandbits(_SEED_BITS)
        return random.Random(f"{choice.seed} {choice.position}").getrandbits(_SEED_BITS)

    def _sampled(self, logits: Tensor, reals: Tensor, integers: Tensor) -> Tensor:
        (temperatures, top_p, min_p), (top_k, seeds) = reals, integers
        arguments = logits, temperatures, top_k, top_p, min_p, seeds
        return sample_tokens(*arguments, renormalizes=self._conventions.renormalizes)

    def _with_edits(self, logits: Tensor, choices: Sequence[Choice]) -> Tensor:
        places, changes = [], []
        for row, choice in enumerate(choices):
            if _needs_edits(choice):
                tokens, numbers = _edits_for(choice, self._conventions.biases_first)
                is_known = (tokens >= 0) & (tokens < logits.shape[1])
                places.append(np.stack([np.full_like(tokens, row), tokens])[:, is_known])
                changes.append(numbers[:, is_known])
        if not places:
            return logits
        arrays = np.concatenate(places, 1), np.concatenate(changes, 1)
        count = arrays[0].shape[1]
        for start in range(0, count, _EDITS_A_LAUNCH):
            # Repeating the last edit writes the same value again.
            taken = np.arange(start, start + _EDITS_A_LAUNCH).clip(max=count - 1)
            logits = self._edit(logits, *(to_device(array.take(taken, 1)) for array in arrays))
        return logits

    def _with_masks(self, logits: Tensor, choices: Sequence[Choice]) -> Tensor:
        if all(choice.allowed is None for choice in choices):
            return logits
        words = np.full((len(logits), math.ceil(logits.shape[1] / _MASK_BITS)), -1, np.int32)
        for row, choice in zip(words, choices, strict=False):
            if choice.allowed is not None:
                row[:] = 0
                row[: len(choice.allowed)] = choice.allowed[: len(row)]
        masked: Tensor = self._mask(logits, to_device(words))
        return masked
