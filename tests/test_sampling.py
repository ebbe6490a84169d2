import math

import pytest
import torch
from support import counting

ROWS, VOCABULARY = 2000, 50


def sample(device, logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0, **options):
    settings = [
        torch.as_tensor(setting).expand(ROWS).contiguous()
        for setting in (temperature, torch.as_tensor(top_k).int(), top_p, min_p)
    ]
    arguments = logits.expand(ROWS, -1).contiguous(), *settings, torch.arange(ROWS).int()
    with counting() as grown:
        tokens = torch.tpu.ops.sample_tokens(*(x.to(device) for x in arguments), **options)
    assert grown["host_fallbacks"] == 0
    return tokens.cpu().long()


@pytest.mark.parametrize("device", ["cpu", "tpu"])
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [
        pytest.param(0.7, 12, 0.8, 0.02, marks=pytest.mark.sanitized),
        (1.0, 0, 1.0, 0.0),
        (1e6, 3, 1.0, 0.0),
        (1.5, 1000, 0.6, 0.0),
        (1.0, 0, 1.0, 0.3),
        (1.0, 0, 1e-9, 0.0),
    ],
)
def test_tokens_follow_the_distribution_of_transformers(device, temperature, top_k, top_p, min_p):
    from transformers.generation import logits_process as warpers

    logits = torch.randn(1, VOCABULARY) * 2
    logits[0, [0, 7, -1]] = -math.inf
    warped = logits.double() / temperature
    for warper in (
        warpers.MinPLogitsWarper(min_p),
        warpers.TopKLogitsWarper(top_k or VOCABULARY),
        warpers.TopPLogitsWarper(top_p),
    ):
        warped = warper(None, warped)
    counts = sample(device, logits, temperature, top_k, top_p, min_p).bincount(minlength=VOCABULARY)
    expected = warped[0].softmax(0) * ROWS
    assert ((counts - expected).abs() <= 4 * expected.sqrt() + 1).all()
    assert counts[warped[0] == -math.inf].sum() == 0


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_each_row_has_its_own_settings_and_a_spoiled_one_gives_a_token(device):
    logits = torch.randn(ROWS, VOCABULARY)
    logits[3], logits[5], logits[7, 9] = math.nan, -math.inf, math.inf
    rows = torch.arange(ROWS)
    tokens = sample(device, logits, (rows % 2).float(), top_k=(rows < 100).int())
    is_greedy = (rows % 2 == 0) | (rows < 100)
    assert tokens[is_greedy].equal(logits.argmax(1)[is_greedy])
    assert (tokens != logits.argmax(1)).sum() > 100


@pytest.mark.parametrize("device", ["cpu", "tpu"])
def test_top_p_may_be_a_share_of_the_whole(device):
    logits = torch.tensor([[0.4, 0.3, 0.2, 0.1]]).log()
    assert sample(device, logits, top_k=2, top_p=0.5).unique().tolist() == [0]
    assert sample(device, logits, top_k=2, top_p=0.5, renormalizes=False).max() == 1


def test_a_seed_gives_the_same_token_on_both_devices_and_after_rounding():
    logits = torch.randn(1, 1000)
    tokens = sample("tpu", logits)
    assert tokens.equal(sample("cpu", logits))
    assert (tokens != sample("tpu", logits + torch.linspace(0, 1e-3, 1000))).sum() < 4


def test_a_bad_setting_is_named():
    with pytest.raises(ValueError, match="top_p must have one"):
        sample("tpu", torch.randn(1, VOCABULARY), top_p=1)
