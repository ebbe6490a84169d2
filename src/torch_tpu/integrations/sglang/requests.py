"""Translating SGLang's batches for the runner, and its results back."""

import itertools
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import torch
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers.schedule_batch import Req, ScheduleBatch
from sglang.srt.sampling.penalties import _stop_token_ids

from torch_tpu.integrations.serving.batches import Chunk
from torch_tpu.integrations.serving.sampler import Choice, Report


def _grammar_mask(request: Req, vocabulary: int) -> npt.NDArray[np.int32] | None:
    grammar = request.grammar
    if not grammar or grammar.finished or grammar.is_terminated():
        return None
    mask = grammar.allocate_vocab_mask(vocab_size=vocabulary, batch_size=1, device="cpu")
    grammar.fill_vocab_mask(mask, 0)
    return mask[0].numpy()


def _report(request: Req) -> Report:
    return Report(request.logprob.top_logprobs_num, request.logprob.token_ids_logprob or ())


def _choice(request: Req, length: int, vocabulary: int) -> Choice:
    params = request.sampling_params
    may_stop = len(request.output_ids) >= params.min_new_tokens
    return Choice(
        0 if params.top_k == 1 else params.temperature,
        params.top_k if params.top_k < vocabulary else 0,
        params.top_p,
        params.min_p,
        params.sampling_seed,
        length,
        output=request.output_ids,
        repetition_penalty=params.repetition_penalty,
        frequency_penalty=params.frequency_penalty,
        presence_penalty=params.presence_penalty,
        biases={int(token): bias for token, bias in (params.logit_bias or {}).items()},
        banned=() if may_stop else _stop_token_ids(request, vocabulary),
        allowed=_grammar_mask(request, vocabulary),
        report=_report(request) if request.return_logprob else None,
    )


def chunks_of(batch: ScheduleBatch, page_size: int) -> list[Chunk]:
    extends = batch.forward_mode.is_extend()
    counts = batch.extend_lens if extends else [1] * len(batch.reqs)
    tokens = iter(batch.input_ids.tolist())
    slots = batch.req_to_token_pool.req_to_token.numpy()
    rows = zip(
        batch.reqs, batch.req_pool_indices.tolist(), batch.seq_lens.tolist(), counts, strict=True
    )
    chunks = [
        Chunk(
            list(itertools.islice(tokens, count)),
            length - count,
            slots[row, :length:page_size] // page_size,
            choice=_choice(request, length, batch.model_config.vocab_size),
        )
        for request, row, length, count in rows
    ]
    if extends and batch.return_logprob:
        targets = iter(batch.extend_input_logprob_token_ids.tolist())
        starts = batch.extend_logprob_start_lens
        for request, chunk, start in zip(batch.reqs, chunks, starts, strict=True):
            chunk.targets = list(itertools.islice(targets, len(chunk.tokens[start:])))
            chunk.targets_from, chunk.targets_report = start, _report(request)
    return chunks


def logprobs_of(chunks: Sequence[Chunk]) -> LogitsProcessorOutput:
    output = LogitsProcessorOutput(next_token_logits=None)
    scores = [chunk.score for chunk in chunks]
    if not any(scores):
        return output
    output.next_token_logprobs = torch.tensor([s.logprob if s else 0 for s in scores])
    output.next_token_top_logprobs_val = [s.top_logprobs if s else [] for s in scores]
    output.next_token_top_logprobs_idx = [s.top_tokens if s else [] for s in scores]
    output.next_token_token_ids_logprobs_val = [s.asked_logprobs if s else [] for s in scores]
    output.next_token_token_ids_logprobs_idx = [
        list(c.choice.report.of_tokens) if c.choice and c.choice.report else [] for c in chunks
    ]
    inputs = [chunk.target_scores for chunk in chunks]
    output.input_token_logprobs = torch.tensor([s.logprob for own in inputs for s in own])
    output.input_top_logprobs_val = [[s.top_logprobs for s in own] for own in inputs]
    output.input_top_logprobs_idx = [[s.top_tokens for s in own] for own in inputs]
    output.input_token_ids_logprobs_val = [[s.asked_logprobs for s in own] for own in inputs]
    output.input_token_ids_logprobs_idx = [
        [list(chunk.targets_report.of_tokens)] * len(chunk.targets) for chunk in chunks
    ]
    return output
