"""Following vLLM's requests from step to step, and translating each step for the runner."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt
import torch
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import GrammarOutput, NewRequestData, SchedulerOutput
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput

from torch_tpu.integrations.serving.batches import Chunk
from torch_tpu.integrations.serving.sampler import Choice, Report, Score, bit_mask


class Request:
    """One that was preempted comes back as new, with the tokens that it had."""

    def __init__(self, new: NewRequestData, vocabulary: int) -> None:
        self.params = params = new.sampling_params
        self.adapter: LoRARequest | None = new.lora_request
        self.prompt: list[int] = new.prompt_token_ids
        self.tokens = list(new.prefill_token_ids)
        self.cached: int = new.num_computed_tokens
        (pages,) = new.block_ids
        self.pages = list(pages)
        self.prompt_scores: list[Score] = []
        self._vocabulary = vocabulary
        allowed = params.allowed_token_ids
        self._allowed = bit_mask(allowed, vocabulary) if allowed else None
        self.scores_prompt = params.prompt_logprobs is not None and self.tokens == self.prompt

    def chunk(self, count: int, grammar: npt.NDArray[np.int32] | None, adapter: int) -> Chunk:
        end = self.cached + count
        chunk = Chunk(self.tokens[self.cached : end], self.cached, self.pages, adapter)
        if end == len(self.tokens):
            chunk.choice = self._choice(grammar)
        if self.scores_prompt:
            chunk.targets_from = max((self.params.prompt_logprob_start or 0) - self.cached, 0)
            chunk.targets = self.prompt[self.cached + chunk.targets_from + 1 : end + 1]
            chunk.targets_report = self._report(self.params.prompt_logprobs)
        return chunk

    def _report(self, top: int) -> Report:
        return Report(self._vocabulary if top == -1 else top)

    def _choice(self, grammar: npt.NDArray[np.int32] | None) -> Choice:
        params = self.params
        output = self.tokens[len(self.prompt) :]
        banned = set(params.all_stop_token_ids if len(output) < params.min_tokens else ())
        for *start, last in params.bad_words_token_ids or ():
            if not start or output[-len(start) :] == start:
                banned.add(last)
        masks = [mask for mask in (grammar, self._allowed) if mask is not None]
        report = None if params.logprobs is None else self._report(params.logprobs)
        return Choice(
            params.temperature,
            params.top_k,
            params.top_p,
            params.min_p,
            params.seed,
            len(self.tokens),
            self.prompt,
            output,
            params.repetition_penalty,
            params.frequency_penalty,
            params.presence_penalty,
            params.logit_bias or {},
            banned,
            np.bitwise_and.reduce(masks) if masks else None,
            Report(of_tokens=params.logprob_token_ids) if params.logprob_token_ids else report,
        )


def _table(
    tokens: Sequence[int], scores: Sequence[Score | None], reports: Sequence[Report | None]
) -> list[npt.NDArray[np.generic]]:
    """vLLM's tokens, log-probabilities and ranks. A row's own token comes first."""
    width = 1 + max(len(s.top_logprobs + s.asked_logprobs) for s in scores if s)
    ids = np.zeros((len(scores), width), np.int32)
    logprobs = np.full(ids.shape, -np.inf, np.float32)
    ranks = np.zeros(len(scores), np.int32)
    for row, (token, score, report) in enumerate(zip(tokens, scores, reports, strict=True)):
        if score and report:
            listed = [token, *score.top_tokens, *report.of_tokens]
            ids[row, : len(listed)] = listed
            logprobs[row, : len(listed)] = score.logprob, *score.top_logprobs, *score.asked_logprobs
            ranks[row] = score.rank
    return [ids, logprobs, ranks]


class Requests:
    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary
        self._by_id: dict[str, Request] = {}
        self._scheduled: dict[str, int] = {}

    def follow(self, step: SchedulerOutput) -> None:
        for name in step.finished_req_ids | (step.preempted_req_ids or set()):
            self._by_id.pop(name, None)
        for new in step.scheduled_new_reqs:
            self._by_id[new.req_id] = Request(new, self._vocabulary)
        running = step.scheduled_cached_reqs
        for name, pages, cached in zip(
            running.req_ids, running.new_block_ids, running.num_computed_tokens, strict=True
        ):
            self._by_id[name].pages += pages[0] if pages else []
            self._by_id[name].cached = cached
        self._scheduled = step.num_scheduled_tokens

    def adapters(self) -> set[LoRARequest]:
        return {self._by_id[name].adapter for name in self._scheduled} - {None}

    def chunks(
        self, grammars: GrammarOutput | None, slot_of: Callable[[LoRARequest], int]
    ) -> list[Chunk]:
        masks = {}
        if grammars:
            names = grammars.structured_output_request_ids
            masks = dict(zip(names, grammars.grammar_bitmask, strict=False))
        chunks = []
        for name, count in self._scheduled.items():
            request = self._by_id[name]
            slot = slot_of(request.adapter) if request.adapter else -1
            chunks.append(request.chunk(count, masks.get(name), slot))
        return chunks

    def finish(self, chunks: Sequence[Chunk]) -> ModelRunnerOutput:
        output = ModelRunnerOutput(list(self._scheduled))
        for name, chunk in zip(self._scheduled, chunks, strict=True):
            request = self._by_id[name]
            output.sampled_token_ids.append([] if chunk.token is None else [chunk.token])
            request.tokens += output.sampled_token_ids[-1]
            request.prompt_scores += chunk.target_scores
            if chunk.choice and (scores := request.prompt_scores):
                reports = [chunk.targets_report] * len(scores)
                table = _table(request.prompt[-len(scores) :], scores, reports)
                output.prompt_logprobs_dict[name] = LogprobsTensors(*map(torch.from_numpy, table))
                request.prompt_scores = []
        if any(chunk.score for chunk in chunks):
            rows = [(c.token or 0, c.score, c.choice and c.choice.report) for c in chunks]
            output.logprobs = LogprobsLists(*_table(*zip(*rows, strict=True)))
        return output
