"""scaled_dot_product_attention on sequences that are long enough to go tile by tile."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_like_cpu, counting, programs, run_python

# No multiple of a tile, so the last tiles overlap.
QUERIES, KEYS = 1100, 1200


def leaves(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def with_gradients(output, inputs):
    incoming = torch.randn(output.shape).to(output)
    return output, *torch.autograd.grad(output, inputs, incoming)


def window_with_sinks_and_blind_rows():
    rows, columns = torch.arange(QUERIES)[:, None], torch.arange(KEYS)
    return ((columns < 4) | ((rows - columns).abs() < 90)) & ((rows < 250) | (rows > 800))


MASKS = {
    "none": lambda: None,
    "causal": lambda: None,
    "sparse": window_with_sinks_and_blind_rows,
    "padding": lambda: torch.arange(KEYS) < torch.tensor([[[[700]]], [[[5]]]]),
    "by row": lambda: torch.randn(4, QUERIES, 1)[None],
}


@pytest.mark.sanitized
@pytest.mark.parametrize("kind", MASKS)
def test_masks_and_grouped_queries(kind):
    def program(device):
        inputs = leaves(device, (2, 4, QUERIES, 8), *[(2, 2, KEYS, 8)] * 2)
        mask = MASKS[kind]()
        mask = mask if mask is None else mask.to(device)
        output = F.scaled_dot_product_attention(
            *inputs, mask, is_causal=kind == "causal", enable_gqa=True
        )
        return with_gradients(output, inputs)

    assert assert_like_cpu(program, rtol=1e-4, atol=1e-4)["host_fallbacks"] == 0


@pytest.mark.parametrize("shape", [(1, 2, QUERIES, KEYS), (2, 1, 1, KEYS)])
def test_a_trained_bias_and_values_of_another_width(shape):
    def program(device):
        inputs = leaves(device, (2, 2, QUERIES, 8), (2, 2, KEYS, 8), (2, 2, KEYS, 4), shape)
        output = F.scaled_dot_product_attention(*inputs, scale=0.2)
        assert device == "cpu" or "Overrideable" in output.grad_fn.name()
        return with_gradients(output, inputs), output.stride()

    assert_like_cpu(program, rtol=1e-4, atol=1e-4)


def test_bfloat16_heads_that_lie_within_their_tokens():
    def program(device):
        inputs = leaves(device, *[(1, QUERIES, 2, 16)] * 3, dtype=torch.bfloat16)
        output = F.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in inputs), is_causal=True
        )
        return with_gradients(output, inputs), output.stride()

    assert_like_cpu(program, rtol=3e-2, atol=3e-2)


def test_dropout_is_fair_repeatable_and_the_same_in_the_backward_pass():
    """With the identity as values, the output shows which weights were kept."""
    query, key = leaves("tpu", (1, 2, QUERIES, 8), (1, 2, KEYS, 8))
    value = torch.eye(KEYS, device="tpu").repeat(1, 2, 1, 1).requires_grad_()
    inputs = query, key, value

    def dropped(seed):
        torch.manual_seed(seed)
        return F.scaled_dot_product_attention(*inputs, dropout_p=0.25)

    kept = dropped(1).cpu() != 0
    assert torch.equal(kept, dropped(1).cpu() != 0)
    other = dropped(2).cpu() != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=2e-3)
    pairs = [(kept, other), *((kept, kept.roll(1, axis)) for axis in (1, 2, 3))]
    for first, second in pairs:
        assert (first & second).float().mean().item() == pytest.approx(0.75**2, abs=3e-3)
    for axis, count in (2, QUERIES), (3, KEYS):
        spread = kept.float().mean(axis).std().item()
        assert spread == pytest.approx((0.25 * 0.75 / count) ** 0.5, rel=0.1)

    got = with_gradients(dropped(1), inputs)
    on_cpu = [x.detach().cpu().requires_grad_() for x in inputs]
    weights = (on_cpu[0] @ on_cpu[1].mT / 8**0.5).softmax(-1) * kept / 0.75
    torch.manual_seed(1)
    want = with_gradients(weights @ on_cpu[2], on_cpu)
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-4, atol=1e-4)


def test_attention_without_dropout_draws_nothing():
    before = torch.tpu.get_rng_state()
    F.scaled_dot_product_attention(*leaves("tpu", *[(1, 1, 4, 8)] * 3))
    assert torch.equal(torch.tpu.get_rng_state(), before)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_new_lengths_in_a_bucket_compile_nothing(dropout):
    def program(device, length):
        inputs = leaves(device, *[(1, 2, length, 8)] * 3)
        output = F.scaled_dot_product_attention(*inputs, dropout_p=dropout, is_causal=True)
        return [x.cpu() for x in with_gradients(output, inputs)]

    torch.manual_seed(0)
    exact = program("tpu", 1030)
    for length in range(1031, 1035):
        program("tpu", length)
    with counting() as grown:
        torch.manual_seed(0)
        torch.testing.assert_close(program("tpu", 1030), exact)
        if dropout:
            program("tpu", 1277)
        else:
            assert_like_cpu(lambda device: program(device, 1277), rtol=1e-4, atol=1e-4)
    assert programs(grown) == 0


def test_a_long_sequence_needs_far_less_memory_than_its_scores():
    grown = run_python("""
        import resource, torch
        def peak(length):
            x = torch.randn(1, 4, length, 8).to("tpu").requires_grad_()
            y = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
            y.sum().backward()
            assert x.grad.isfinite().all()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        before = peak(1100)
        print(peak(6144) - before)
    """)
    assert int(grown) < 4 * 6144**2 * 4 / 8
