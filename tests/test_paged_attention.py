import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from support import counting, programs


def ragged_batch(spans, *, tokens, heads=(6, 2), width=16, page_size=8, pages=96, dtype=None):
    """`spans` has each sequence's cached and new tokens. What no sequence owns is NaN.

    Returns the operator's arguments, and each sequence's whole keys and values.
    """
    cache = torch.full((pages, page_size, 2 * heads[1], width), math.nan, dtype=dtype)
    table = torch.full((len(spans), math.ceil(300 / page_size)), -1, dtype=torch.int32)
    free = iter(torch.randperm(pages).tolist())
    histories = [torch.randn(sum(span), heads[1], 2, width, dtype=dtype) for span in spans]
    for row, (cached, _), history in zip(table, spans, histories, strict=True):
        for page in range(math.ceil(len(history) / page_size)):
            row[page] = next(free)
        old = torch.arange(cached)
        cache[row[old // page_size], old % page_size] = history[:cached].flatten(1, 2)
    new = torch.cat([history[span[0] :] for span, history in zip(spans, histories, strict=True)])
    key, value = F.pad(new, (0, 0) * 3 + (0, tokens - len(new)), value=math.nan).unbind(2)
    lengths = torch.tensor([sum(span) for span in spans], dtype=torch.int32)
    starts = torch.tensor([0, *itertools.accumulate(n for _, n in spans)], dtype=torch.int32)
    query = torch.randn(tokens, heads[0], width, dtype=dtype)
    return [query, key, value, cache, lengths, table, starts], histories


def dense_attention(query, starts, histories, window=None, soft_cap=None):
    expected = torch.zeros_like(query)
    for (start, end), history in zip(itertools.pairwise(starts.tolist()), histories, strict=True):
        keys, values = history.double().permute(2, 1, 0, 3)
        queries = query[start:end].double().transpose(0, 1)
        visible = torch.ones(len(history), len(history)).tril().triu(1 - (window or 1000))
        mask = visible[len(history) - (end - start) :].log().double()
        if soft_cap:
            repeated = keys.repeat_interleave(len(queries) // len(keys), 0)
            scores = queries @ repeated.mT / math.sqrt(query.shape[2])
            mask = mask + soft_cap * (scores / soft_cap).tanh() - scores
        attended = F.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)
        expected[start:end] = attended.transpose(0, 1)
    return expected


def on_tpu(arguments):
    return [x.to("tpu") for x in arguments]


MIXED = [(20, 1), (0, 70), (0, 0), (270, 3), (0, 1), (7, 0), (130, 1), (5, 2)]


@pytest.mark.parametrize(
    ("spans", "layout", "options"),
    [
        pytest.param(MIXED, {"tokens": 96}, {}, marks=pytest.mark.sanitized),
        (MIXED, {"tokens": 78, "page_size": 64, "heads": (8, 1)}, {"window": 9, "soft_cap": 2.0}),
        (MIXED, {"tokens": 96, "page_size": 5, "pages": 128, "dtype": torch.bfloat16}, {}),
        ([(100, 1)], {"tokens": 1, "page_size": 1, "pages": 128, "width": 12}, {"window": 70}),
    ],
)
def test_it_equals_dense_attention_and_stores_only_the_new_tokens(spans, layout, options):
    arguments, histories = ragged_batch(spans, **layout)
    moved = on_tpu(arguments)
    if "dtype" in layout:
        moved[3] = arguments[3].view(torch.int16).to("tpu")
    expected = dense_attention(arguments[0], arguments[6], histories, **options)
    tolerances = {"atol": 2e-2, "rtol": 2e-2} if "dtype" in layout else {}
    with counting() as grown:
        attended = torch.tpu.ops.paged_attention(*moved, **options)
    assert grown["host_fallbacks"] == 0
    torch.testing.assert_close(attended.cpu(), expected, **tolerances)
    on_host = torch.tpu.ops.paged_attention(*arguments, **options)
    torch.testing.assert_close(on_host, expected, **tolerances)
    torch.testing.assert_close(moved[3].cpu().view(torch.uint8), arguments[3].view(torch.uint8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_batches_reuse_the_program_and_never_copy_the_cache(dtype):
    batches = [[(3, 4), (0, 2)], [(200, 1), (9, 1)], [(0, 8), (0, 0)]]
    stored = torch.int16 if dtype == torch.bfloat16 else dtype
    cache = torch.zeros(8192, 8, 4, 16, dtype=stored, device="tpu")
    for turn, spans in enumerate(batches):
        arguments = on_tpu(ragged_batch(spans, tokens=8, dtype=dtype)[0])
        arguments[3] = cache
        torch.tpu.reset_peak_memory_stats()
        before = torch.tpu.memory_allocated()
        with counting() as grown:
            attended = torch.tpu.ops.paged_attention(*arguments)
        assert attended.cpu().isfinite().all()
        assert grown["launches"] == grown["donations"] == 1
        assert programs(grown) == 0 or turn == 0
        assert torch.tpu.max_memory_reserved() - before < cache.nbytes / 10


@pytest.mark.parametrize("device", ["cpu", "tpu"])
@pytest.mark.parametrize(
    ("position", "index", "value"),
    [
        (4, 0, 2),
        (4, 1, 2**31 - 1),
        (5, (0, 0), 96),
        (5, (1, 0), -1),
        (6, 0, 1),
        (6, 2, 9),
        (6, 2, 1),
    ],
)
def test_a_bad_index_raises_and_leaves_the_cache(device, position, index, value):
    arguments, _ = ragged_batch([(3, 4), (0, 2)], tokens=8)
    arguments[position][index] = value
    moved = [x.to(device, copy=True) for x in arguments]
    with pytest.raises(IndexError, match="paged_attention"):
        torch.tpu.ops.paged_attention(*moved).cpu()
    torch.testing.assert_close(moved[3].cpu(), arguments[3], equal_nan=True)


@pytest.mark.parametrize(
    ("position", "spoil", "options", "complaint"),
    [
        (0, lambda x: x[:, :5], {}, "must divide"),
        (2, lambda x: x[:4], {}, "alike"),
        (3, lambda x: x[:, :, :2], {}, "twice"),
        (3, torch.Tensor.half, {}, "cannot serve"),
        (5, torch.Tensor.long, {}, "int32"),
        (6, lambda x: x[:2], {}, "one more"),
        (0, torch.clone, {"window": 0}, "window"),
        (0, torch.clone, {"soft_cap": 0.0}, "soft_cap"),
    ],
)
def test_bad_arguments_are_named(position, spoil, options, complaint):
    arguments, _ = ragged_batch([(3, 4), (0, 2)], tokens=8)
    arguments[position] = spoil(arguments[position])
    with pytest.raises(ValueError, match=complaint):
        torch.tpu.ops.paged_attention(*on_tpu(arguments), **options)
