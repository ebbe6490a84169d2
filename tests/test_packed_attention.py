"""varlen_attn against plain operators on the CPU, which has no kernel for it."""

import inspect
import itertools

import pytest
import torch
from packed import plain_varlen_attn
from support import assert_like_cpu, counting, programs
from torch.nn.attention.varlen import AuxRequest, varlen_attn

pytestmark = pytest.mark.skipif(
    "seqused_k" not in inspect.signature(varlen_attn).parameters,
    reason="this PyTorch's varlen_attn lacks arguments that the tests use",
)


def attend(device, query_lengths, key_lengths, window=(-1, -1)):
    starts = [
        torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32).to(device)
        for lengths in (query_lengths, key_lengths)
    ]
    shapes = (sum(query_lengths), 4, 8), *[(sum(key_lengths), 2, 8)] * 2
    inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    longest = max(query_lengths), max(key_lengths)
    function = plain_varlen_attn if device == "cpu" else varlen_attn
    output = function(*inputs, *starts, *longest, window_size=window, enable_gqa=True)
    return output, *torch.autograd.grad(output, inputs, torch.randn(output.shape).to(device))


@pytest.mark.parametrize(
    ("query_lengths", "key_lengths", "window"),
    [
        pytest.param([5, 0, 9, 1], [5, 0, 9, 1], (-1, 0), marks=pytest.mark.sanitized),
        ([3, 7, 2], [6, 4, 0], (2, 1)),
        ([700, 30, 370], [700, 130, 370], (-1, -1)),
        ([600, 500], [600, 500], (40, 0)),
    ],
)
def test_values_and_gradients(query_lengths, key_lengths, window):
    grown = assert_like_cpu(
        lambda device: attend(device, query_lengths, key_lengths, window), rtol=1e-4, atol=1e-4
    )
    assert grown["host_fallbacks"] == 0


def test_new_sequences_compile_nothing():
    def check(lengths):
        assert_like_cpu(lambda device: attend(device, lengths, lengths), rtol=1e-4, atol=1e-4)

    for count in range(4, 9):
        check([30 + count] + [1] * count)
    with counting() as grown:
        check([9, 9, 9, 2, 3, 4, 5, 1, 1, 1, 3])
    assert programs(grown) == 0


def test_results_over_parts_of_the_keys_merge_by_their_log_sum_exp():
    """The second sequence has no key in the second part."""
    query, key, value = torch.randn(3, 6, 2, 8).unbind()
    starts = torch.tensor([0, 4, 6], dtype=torch.int32)
    parts = [
        varlen_attn(
            *(x.tpu() for x in (query, key[rows], value[rows], starts, torch.tensor(ends).int())),
            4,
            4,
            return_aux=AuxRequest(lse=True),
        )
        for rows, ends in (([0, 4, 5], [0, 1, 3]), ([1, 2, 3], [0, 3, 3]))
    ]
    outputs, totals = map(torch.stack, zip(*parts, strict=True))
    merged = (outputs * totals.softmax(0).mT[..., None]).sum(0)
    torch.testing.assert_close(merged.cpu(), plain_varlen_attn(query, key, value, starts, starts))


def test_a_paged_cache_is_refused():
    x, starts = torch.ones(4, 1, 8, device="tpu"), torch.tensor([0, 4], device="tpu").int()
    with pytest.raises(RuntimeError, match="seqused_k"):
        varlen_attn(x, x, x, starts, starts, 4, 4, seqused_k=starts[1:])
