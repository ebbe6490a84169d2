"""The workloads that every peer runs."""

from collections.abc import Iterable
from functools import partial

import torch
import torch.nn.functional as F
from devices import Device
from timing import Figures, warm_milliseconds
from torch import nn
from transformers import AutoModelForCausalLM

from workloads.common import SMOLLM, greedy, load, story_ids, time_calls, time_training


def generate(
    device: Device,
    name: str = SMOLLM,
    dtype: torch.dtype = torch.float32,
    prompt: int = 8,
    tokens: int = 16,
    batch: int = 1,
) -> Figures:
    """Every prompt has a new length and new words, and its prefill is part of the time."""
    model, story = load(AutoModelForCausalLM, name, device, dtype), story_ids(name)
    model.register_forward_hook(lambda *_: device.end_step())
    options = greedy(tokens) | device.generation_options(prompt + 8 + tokens)

    def answer(index: int) -> None:
        ids = story[:, index : 2 * index + prompt].repeat(batch, 1).to(device.name)
        mask = torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, pad_token_id=0, **options).tolist()

    return time_calls(answer, range(8), warm_up=2, unit="token", count=tokens)


def fine_tune(device: Device, lengths: Iterable[int]) -> Figures:
    model, story = load(AutoModelForCausalLM, SMOLLM, device), story_ids(SMOLLM)
    model = device.prepare(model)

    def loss_of(length: int) -> torch.Tensor:
        ids = story[:, :length].to(device.name)
        return model(ids, labels=ids).loss

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    return time_training(device, optimizer, loss_of, lengths, warm_up=4)


def small_transformer(device: Device) -> Figures:
    steps = 200
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False).to(device.name)
    model = device.prepare(model)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def loss_of(pair: torch.Tensor) -> torch.Tensor:
        return F.mse_loss(model(pair[0].to(device.name)), pair[1].to(device.name))

    pairs = torch.randn(steps, 2, 4, 16, 32)
    return time_training(device, optimizer, loss_of, pairs, 10, schedule.step)


def elementwise(device: Device) -> Figures:
    start, other = torch.rand(2, 2048, 2048)
    start, other = start.to(device.name), other.to(device.name)

    @device.prepare
    def compute(x: torch.Tensor) -> torch.Tensor:
        for _ in range(10):
            x = torch.tanh(x * other + 0.5).abs() * 0.9 - other
        return x

    def apply() -> None:
        x = compute(start)
        device.end_step()
        assert abs(x[0, 0].item()) < 2

    return {"ms": warm_milliseconds(apply, warm_up=3, repeats=20)}


def chain(device: Device) -> Figures:
    length = 5000
    zeros, a = torch.zeros(4).to(device.name), torch.ones(4).to(device.name)

    def add() -> None:
        x = zeros
        for _ in range(length):
            x = x + a
        device.end_step()
        assert x.tolist() == [length] * 4

    return {"µs each": warm_milliseconds(add, warm_up=2, repeats=20) / length * 1e3}


WORKLOADS = {
    "SmolLM2 generate": generate,
    "SmolLM2 generate, bfloat16": partial(generate, dtype=torch.bfloat16),
    "SmolLM2 AdamW step, 1 x 64": partial(fine_tune, lengths=[64] * 11),
    "SmolLM2 AdamW step, lengths 50 to 63": partial(fine_tune, lengths=range(63, 49, -1)),
    "Small transformer step": small_transformer,
    "60 elementwise operators, 2048 x 2048": elementwise,
    "x + a in a chain of 5,000": chain,
}
