"""flex_attention against plain operators on the CPU, whose own flex has no backward pass."""

import pytest
import torch
from support import assert_like_cpu, counting, programs
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile"),
    pytest.mark.filterwarnings("error:flex_attention holds"),
]

TOLERANCES = {"rtol": 2e-4, "atol": 2e-4}
# TorchTitan's.
INDUCTOR_OPTIONS = {
    "max_autotune": True,
    "coordinate_descent_tuning": True,
    "triton.cudagraphs": False,
}


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def leaves(device, *shapes):
    return [torch.randn(shape).to(device).requires_grad_() for shape in shapes]


def plain(query, key, value, score_mod=None, mask_mod=None):
    """The output, and each row's logsumexp and largest score."""
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query @ key.mT / query.size(-1) ** 0.5
    where = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *where) if score_mod else scores
    scores = scores.masked_fill(~mask_mod(*where), -torch.inf) if mask_mod else scores
    is_blind = scores.isneginf().all(-1)
    log_total = scores.masked_fill(is_blind[..., None], 0).logsumexp(-1)
    output = torch._safe_softmax(scores, -1) @ value
    return output, log_total.masked_fill(is_blind, -torch.inf), scores.detach().amax(-1)


def attend(flex, query, key, value, score_mod=None, mask_mod=None):
    if query.is_cpu:
        return plain(query, key, value, score_mod, mask_mod)
    sizes = query.size(0), None, query.size(2), key.size(2)
    blocks = mask_mod and create_block_mask(mask_mod, *sizes, device="tpu")
    wanted = AuxRequest(lse=True, max_scores=True)
    output, more = flex(query, key, value, score_mod, blocks, enable_gqa=True, return_aux=wanted)
    return output, more.lse, more.max_scores


def with_gradients(results, inputs):
    incoming = [torch.randn(x.shape).to(x.device) for x in results[:2]]
    return *results, *torch.autograd.grad(results[:2], inputs, incoming)


@pytest.mark.parametrize(
    ("length", "compiles"),
    [pytest.param(1100, False, marks=pytest.mark.sanitized), (40, False), (1100, True)],
)
def test_documents_with_trained_biases(length, compiles):
    flex = torch.compile(flex_attention, options=INDUCTOR_OPTIONS) if compiles else flex_attention

    def program(device):
        shapes = (2, 4, length, 8), (2, 2, length + 30, 8), (2, 2, length + 30, 4)
        *inputs, slopes, by_distance, heat = leaves(device, *shapes, 4, 2 * length + 30, ())
        documents = (torch.rand(2, length + 30) < 3 / length).cumsum(1).to(device)

        def score_mod(score, batch, head, row, column):
            return 5 * (score * heat / 5).tanh() + slopes[head] * by_distance[column - row + length]

        def mask_mod(batch, head, row, column):
            return (documents[batch, row] == documents[batch, column]) & (column < row)

        results = attend(flex, *inputs, score_mod, mask_mod)
        return with_gradients(results, [*inputs, slopes, by_distance, heat])

    assert assert_like_cpu(program, rtol=1e-3, atol=1e-3)["host_fallbacks"] == 0


def test_keys_that_a_batch_shares_and_the_layout_of_queries():
    def program(device):
        inputs = leaves(device, (3, 20, 2, 8), *[(1, 2, 9, 8)] * 2)
        queries = inputs[0].transpose(1, 2)
        results = attend(
            flex_attention, queries, *inputs[1:], None, lambda b, h, row, column: b != column
        )
        assert device == "cpu" or results[0].transpose(1, 2).is_contiguous()
        return with_gradients(results, inputs)

    assert_like_cpu(program, **TOLERANCES)


def test_the_lists_of_blocks_decide_and_full_blocks_skip_the_function():
    inputs = torch.randn(3, 1, 1, 256, 8)
    partial = torch.tensor([[[1, 0]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    full = torch.tensor([[[0, 1]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    lists = (each.int().to("tpu") for each in partial + full)
    blocks = BlockMask.from_kv_blocks(*lists, mask_mod=lambda b, h, row, column: column % 2 == 0)

    def seen(batch, head, row, column):
        return torch.where(row < 128, (column >= 128) & (column % 2 == 0), column < 128)

    got = flex_attention(*inputs.to("tpu"), block_mask=blocks)
    torch.testing.assert_close(got.cpu(), plain(*inputs, mask_mod=seen)[0], **TOLERANCES)


def test_an_index_out_of_range_raises():
    x, table = torch.randn(1, 1, 1100, 8, device="tpu"), torch.ones(1099, device="tpu")
    with pytest.raises(IndexError):
        flex_attention(x, x, x, lambda score, b, h, row, column: score + table[column]).cpu()


def test_autocast():
    x = torch.randn(1, 2, 16, 8)
    with torch.autocast("tpu", torch.bfloat16):
        got = flex_attention(*[x.to("tpu")] * 3)
    torch.testing.assert_close(got.cpu(), plain(x, x, x)[0].bfloat16(), rtol=3e-2, atol=3e-2)


def test_a_function_that_cannot_be_captured_says_so_and_is_right():
    def score_mod(score, batch, head, row, column):
        return score + sum(table[head] for table in tables)

    x, tables = torch.randn(1, 2, 6, 8), list(torch.randn(41, 2))
    want = plain(x, x, x, score_mod)[0]
    tables = [table.to("tpu") for table in tables]
    with pytest.warns(UserWarning, match="holds all of its scores"):
        got = flex_attention(*[x.to("tpu")] * 3, score_mod)
    torch.testing.assert_close(got.cpu(), want, **TOLERANCES)


def test_new_lengths_and_masks_compile_nothing():
    flex = torch.compile(flex_attention, dynamic=True)

    def run(length):
        x, reach = torch.randn(1, 2, length, 8), torch.tensor(length % 200)

        def window(batch, head, row, column):
            return (row - column).abs() <= reach

        want = plain(x, x, x, mask_mod=window)[0]
        blocks = create_block_mask(window, None, None, length, length, device="cpu").to("tpu")
        reach = reach.to("tpu")
        got = flex(*[x.to("tpu") for _ in range(3)], block_mask=blocks)
        torch.testing.assert_close(got.cpu(), want, **TOLERANCES)

    for length in 1030, 1040, 1160, 1170:
        run(length)
    with counting() as grown:
        run(1100), run(1277)
    assert programs(grown) == 0


def test_transformers_flex_attention():
    from transformers import Gemma2Config, Gemma2ForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 8, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}

    def program(device):
        name = "eager" if device == "cpu" else "flex_attention"
        config = Gemma2Config(
            **sizes, **heads, num_hidden_layers=2, sliding_window=5, attn_implementation=name
        )
        model = Gemma2ForCausalLM(config).to(device)
        ids = torch.randint(1, 50, (2, 12)).to(device)
        mask = (torch.arange(12) < torch.tensor([[12], [9]])).to(device)
        loss = model(ids, mask, labels=ids.where(mask, -100)).loss
        loss.backward()
        return loss, [each.grad for each in model.parameters()]

    assert assert_like_cpu(program, **TOLERANCES)["host_fallbacks"] == 0


def test_the_bridge_for_transformers_is_still_needed():
    from transformers.utils import is_torch_flex_attn_available

    assert is_torch_flex_attn_available() and not is_torch_flex_attn_available.__wrapped__()
