"""Once a size bucket has been seen, nothing that changes from step to step compiles again."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import counting, programs
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM, T5Config, T5ForConditionalGeneration

VOCABULARY = 100


def small_llama():
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return LlamaForCausalLM(config).to("tpu")


def small_t5():
    config = T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4,
        decoder_start_token_id=0,
    )  # fmt: skip
    return T5ForConditionalGeneration(config).to("tpu")


def ragged_batch(batch, length):
    """Token ids, and a mask that hides the first one of one row."""
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[-1, 0] = 0
    ids = torch.randint(3, VOCABULARY, (batch, length))
    return {"input_ids": ids.to("tpu"), "attention_mask": mask.to("tpu")}


def assert_settles(step, seen, new):
    for value in seen:
        step(value)
    with counting() as grown:
        for value in new:
            step(value)
    assert (programs(grown), grown["host_fallbacks"]) == (0, 0)


@pytest.mark.slow
def test_few_steps_of_ragged_training_compile():
    model = small_llama()
    optimizer = torch.optim.AdamW(model.parameters())
    lengths = random.Random(0)
    compiling_steps = 0
    for _ in range(300):
        with counting() as grown:
            ids = torch.randint(VOCABULARY, (8, lengths.randint(16, 512))).to("tpu")
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        compiling_steps += programs(grown) > 0
    assert compiling_steps <= 20


@pytest.mark.parametrize(
    "shift", [lambda x: F.pad(x, (0, 1))[:, 1:], lambda x: x[:, 1:]], ids=["padded", "sliced"]
)
def test_a_shifted_length_at_the_edge_of_a_bucket(shift):
    def step(length):
        kept = shift(torch.rand(3, length).to("tpu")).exp()
        kept.cpu()

    assert_settles(step, seen=[140, 141, 142], new=[129, 160])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_on_new_lengths(kind):
    network = kind(5, 6, num_layers=2, bidirectional=True).to("tpu")

    def step(length):
        loss = network(torch.randn(length, 3, 5).to("tpu"))[0].square().mean()
        loss.backward()
        loss.item()

    assert_settles(step, seen=range(40, 44), new=[33, 64, 51])


@pytest.mark.parametrize("read", [torch.Tensor.item, str, id], ids=["item", "print", "no read"])
def test_a_schedule_accumulation_clipping_and_a_smaller_last_batch(read):
    net = nn.Sequential(nn.Linear(10, 24), nn.LayerNorm(24), nn.Dropout(), nn.Linear(24, 5))
    optimizer = torch.optim.AdamW(net.to("tpu").parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=100)

    def epoch(last_batch):
        for batch in 32, last_batch:
            for _ in range(3):
                x, target = torch.randn(batch, 10), torch.randint(5, (batch,))
                loss = F.cross_entropy(net(x.to("tpu")), target.to("tpu")) / 3
                loss.backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            read(loss)
        torch.tpu.synchronize()

    assert_settles(epoch, seen=[20, 21, 22, 23], new=[17, 31, 26])


def test_a_slice_that_moves_and_grows():
    series = torch.randn(4, 200, 6).to("tpu").requires_grad_()

    def step(index):
        window = series[:, 3 * index : 4 * index + 40]
        window.softmax(1).square().mean().backward()
        series.grad[0, index, 0].item()

    assert_settles(step, seen=range(6), new=range(6, 24))


def test_new_counts_from_nonzero_masks_and_unique():
    weights = torch.randn(4, 16).to("tpu").requires_grad_()

    def step(count):
        mask = (torch.randperm(64) < count).view(4, 16).to("tpu")
        rows, columns = mask.nonzero().unbind(1)
        distinct = (rows * 16 + columns).unique()
        loss = weights[mask].exp().mean() + weights[rows, columns].sum() * distinct.sum()
        loss.backward()
        loss.item()

    assert_settles(step, seen=range(33, 41), new=[50, 63, 44])


@pytest.mark.parametrize("build", [small_llama, pytest.param(small_t5, marks=pytest.mark.slow)])
@pytest.mark.parametrize("options", [{}, {"num_beams": 3, "no_repeat_ngram_size": 2}], ids=str)
def test_generating_from_new_prompts(build, options):
    model = build().eval()

    def answer(length):
        inputs = ragged_batch(2, length)
        model.generate(**inputs, max_new_tokens=6, min_new_tokens=6, pad_token_id=0, **options)

    assert_settles(answer, seen=range(17, 22), new=[25, 23])
