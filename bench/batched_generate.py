"""Prints the tokens a second that Transformers' `generate` gives for some requests.

Their lengths, of prompt and of output, come as JSON on the standard input.
"""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM

Lengths = list[tuple[int, int]]


def generate(model: torch.nn.Module, batch: Lengths) -> None:
    prompts, outputs = torch.tensor(batch).T
    width, count = int(prompts.max()), int(outputs.max())
    ids = torch.randint(model.config.vocab_size, (len(batch), width))
    mask = torch.arange(width) >= width - prompts[:, None]
    model.generate(
        ids.to(model.device),
        attention_mask=mask.long().to(model.device),
        min_new_tokens=count,
        max_new_tokens=count,
        do_sample=False,
        pad_token_id=0,
    ).tolist()


def main(name: str, dtype: str, device: str, batch_size: str) -> None:
    requests: Lengths = json.load(sys.stdin)
    size = int(batch_size)
    batches = [requests[start : start + size] for start in range(0, len(requests), size)]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    # On tpu, the second round may still find sizes to pad.
    for batch in batches * 2 if device == "tpu" else [[(2, 2)] * size]:
        generate(model, batch)
    started = time.perf_counter()
    for batch in batches:
        generate(model, batch)
    print(sum(output for _, output in requests) / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
