"""Whole decode steps of a mixture of experts, in each of Transformers' forms."""

import argparse
import copy
import statistics

import torch
import transformers
from timing import median_after, seconds

PROMPT, WARM_UP = 16, 3
# A device, and Transformers' name for the form. The first is what an unchanged program gets.
CONTENDERS = [
    ("tpu", None),
    ("tpu", "batched_mm"),
    ("cpu", "grouped_mm"),
    ("cpu", "batched_mm"),
    ("cpu", "eager"),
]
SIZES = {"hidden_size": 512, "num_hidden_layers": 4, "vocab_size": 4096, "head_dim": 64}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 4, "intermediate_size": 256}
SIZES |= {"num_experts": 128, "moe_intermediate_size": 256}
CONFIGS = {
    "qwen3": lambda: transformers.Qwen3MoeConfig(num_experts_per_tok=8, **SIZES),
    "gemma": lambda: transformers.Gemma4TextConfig(
        enable_moe_block=True, top_k_experts=8, hidden_size_per_layer_input=0, **SIZES
    ),
}


@torch.no_grad()
def step_milliseconds(model: transformers.PreTrainedModel, ids: torch.Tensor) -> float:
    """Every contender is fed the same random tokens, and each step ends by reading its choice."""
    cache = transformers.DynamicCache(config=model.config)

    def step(tokens: torch.Tensor) -> None:
        logits = model(tokens.to(model.device), cache=cache, logits_to_keep=1).logits
        logits.argmax(-1).cpu()

    # The prompt is not timed, and in the batched form it would take gigabytes.
    form = model.config._experts_implementation
    model.set_experts_implementation("grouped_mm")
    step(ids[:, :PROMPT])
    model.set_experts_implementation(form)
    return median_after(WARM_UP, (seconds(step, new) for new in ids[:, PROMPT:].split(1, 1))) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=CONFIGS, default="qwen3")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4, 16, 64])
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.manual_seed(0)
    on_cpu = transformers.AutoModelForCausalLM.from_config(
        CONFIGS[options.model](), dtype=options.dtype
    )
    models = {"cpu": on_cpu.eval(), "tpu": copy.deepcopy(on_cpu).to("tpu")}
    default = on_cpu.config._experts_implementation
    print(
        "| Batch | `tpu`, ms | " + " | ".join(f"`{d}` {form}" for d, form in CONTENDERS[1:]) + " |"
    )
    print("|---" * (len(CONTENDERS) + 1) + "|")
    for batch in options.batches:
        ids = torch.randint(SIZES["vocab_size"], (batch, PROMPT + WARM_UP + options.steps))
        times: list[list[float]] = [[] for _ in CONTENDERS]
        for _ in range(options.rounds):
            for (device, form), own in zip(CONTENDERS, times, strict=True):
                models[device].set_experts_implementation(form or default)
                own.append(step_milliseconds(models[device], ids))
        ours, *others = map(statistics.median, times)
        cells = [f"{other:.1f} ({other / ours:.2f}x)" for other in others]
        print(f"| {batch} | {ours:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
