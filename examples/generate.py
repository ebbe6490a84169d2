"""Streams a language model's answer from the tpu device, then prints its speed."""

import argparse
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a Hugging Face name or a folder",
    )
    parser.add_argument("--prompt", default="Explain in two sentences what a compiler does.")
    parser.add_argument("--max-new-tokens", type=int, default=128)
    options = parser.parse_args()
    if not options.prompt.strip():
        parser.error("the prompt is empty")

    try:
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForCausalLM.from_pretrained(options.model, device_map="tpu")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot load the model {options.model!r}: {error}")
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": options.prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
    else:
        inputs = tokenizer(options.prompt, return_tensors="pt")
    prompt_length = inputs.input_ids.shape[1]
    limit = getattr(model.config, "max_position_embeddings", sys.maxsize)
    if prompt_length >= limit:
        sys.exit(f"The prompt has {prompt_length} tokens, and must have fewer than {limit}.")

    began = time.perf_counter()
    answer = model.generate(
        **inputs.to("tpu"),
        max_new_tokens=min(options.max_new_tokens, limit - prompt_length),
        streamer=TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
    )
    seconds = time.perf_counter() - began
    tokens = answer.shape[1] - prompt_length
    stats = torch.tpu.stats()
    print(
        f"\n{tokens} tokens in {seconds:.1f} s on the {torch.tpu.platform()} platform: "
        f"{tokens / seconds:.1f} tokens a second"
    )
    if stats["compiles"]:
        print(f"That included compiling {stats['compiles']} programs, which are now cached.")


if __name__ == "__main__":
    main()
