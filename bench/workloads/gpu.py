"""Qwen3 with random bfloat16 weights, so that nothing is downloaded."""

import torch
from devices import Device
from shapes import QWEN3, TOY_QWEN3, Decoder, qwen3_cases
from timing import Figures, time_calls
from transformers import AutoModelForCausalLM, PreTrainedModel, Qwen3Config

from workloads.common import greedy, time_training


def build(device: Device, shape: Decoder) -> PreTrainedModel:
    config = Qwen3Config(**shape._asdict(), tie_word_embeddings=True)
    return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(device.name)


def decode(device: Device, shape: Decoder, prompt: int, tokens: int) -> Figures:
    model = build(device, shape).eval()
    options = greedy(tokens) | device.generation_options(prompt + tokens)

    def answer(ids: torch.Tensor) -> None:
        ids = ids.to(device.name)
        model.generate(ids, attention_mask=torch.ones_like(ids), **options).tolist()

    prompts = torch.randint(shape.vocab_size, (6, 1, prompt))
    return time_calls(answer, prompts, warm_up=2, unit="token", count=tokens)


def train(device: Device, shape: Decoder, batch: int, length: int) -> Figures:
    model = build(device, shape).train()
    if device.compiles:
        model.compile()

    def loss_of(ids: torch.Tensor) -> torch.Tensor:
        ids = ids.to(device.name)
        return model(ids, labels=ids, use_cache=False).loss

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=device.compiles or None)
    batches = torch.randint(shape.vocab_size, (14, batch, length))
    return time_training(device, optimizer, loss_of, batches, warm_up=4)


FULL_SIZE = qwen3_cases("Qwen3-0.6B", QWEN3, decode, train)
TOY_SIZE = qwen3_cases("Toy Qwen3", TOY_QWEN3, decode, train)
