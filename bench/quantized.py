"""SmolLM2 under torchao's `quantize_`: perplexity, memory and decoding, against the CPU device."""

import argparse
import copy
import gc
from pathlib import Path

import torch
import transformers
from timing import median_after, seconds
from torchao import quantization as ao
from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).parents[1] / "LICENSE"
PROMPT, WARM_UP, STEPS = 16, 4, 8
CONFIGS = {
    "none": None,
    "int8": ao.Int8WeightOnlyConfig(),
    "int8-dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    "float8": ao.Float8WeightOnlyConfig(),
    "int4": ao.Int4WeightOnlyConfig(group_size=64),
}
# The same numbers, packed for the CPU's kernel.
INT4_ON_CPU = PrototypeInt4WeightOnlyConfig(group_size=64)


def quantized(model: torch.nn.Module, name: str, device: str) -> torch.nn.Module:
    """The output layer stays tied to the embedding."""
    model = copy.deepcopy(model).to(device)
    if name == "int4" and device == "cpu":
        ao.quantize_(model.model, INT4_ON_CPU)
    elif CONFIGS[name]:
        ao.quantize_(model.model, CONFIGS[name])
    return model


def token_milliseconds(model: transformers.PreTrainedModel, ids: torch.Tensor) -> float:
    cache = transformers.DynamicCache(config=model.config)

    def step(tokens: torch.Tensor) -> None:
        model(tokens.to(model.device), cache=cache, logits_to_keep=1).logits.argmax(-1).cpu()

    step(ids[:, :PROMPT])
    tokens = ids[:, PROMPT : PROMPT + WARM_UP + STEPS].split(1, 1)
    return median_after(WARM_UP, (seconds(step, token) for token in tokens)) * 1e3


def allocated_megabytes() -> float:
    gc.collect()
    torch.accelerator.synchronize()
    return torch.accelerator.memory_allocated() / 1e6


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    parser.add_argument("--tokens", type=int, default=1024)
    options = parser.parse_args()
    original = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    words = " ".join(TEXT.read_text().split())
    ids = transformers.AutoTokenizer.from_pretrained(MODEL)(words, return_tensors="pt").input_ids
    ids = ids[:, : options.tokens]
    print("| Weights | MB | Perplexity | On `cpu` | ms a token | On `cpu` |\n" + "|---" * 6 + "|")
    for name in options.configs:
        models = [quantized(original, name, device) for device in ("tpu", "cpu")]
        cells = [f"{allocated_megabytes():.0f}"]
        cells += [f"{m(ids.to(m.device), labels=ids.to(m.device)).loss.exp():.3f}" for m in models]
        cells += [f"{token_milliseconds(model, ids):.0f}" for model in models]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
