"""Causal attention and its gradient, against PyTorch's plain form in the same plugin."""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from timing import peak_megabytes, seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

HEADS, WIDTH = 4, 64
CONTENDERS = [("tpu", "fused"), ("tpu", "flex"), ("tpu", "plain"), ("cpu", "fused")]


def step(device: str, form: str, length: int) -> float:
    """The seconds that a warm one takes."""
    inputs = [torch.randn(1, HEADS, length, WIDTH).to(device).requires_grad_() for _ in range(3)]
    if form == "flex":
        sizes = None, None, length, length
        blocks = create_block_mask(lambda b, h, row, column: column <= row, *sizes, device)
        flex = torch.compile(flex_attention, dynamic=False)

    def attend() -> torch.Tensor:
        if form == "flex":
            return flex(*inputs, block_mask=blocks)
        with sdpa_kernel(SDPBackend.MATH if form == "plain" else SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(*inputs, is_causal=True)

    def work() -> None:
        _kept = torch.autograd.grad(attend().sum(), inputs)
        torch.accelerator.synchronize()

    repeats = max(2, min(100, 2**25 // length**2))
    return statistics.median([seconds(work) for _ in range(2 + repeats)][2:])


def megabytes(device: str, form: str, length: int) -> float:
    """What the process's peak grows by, from a short sequence to this one."""
    step(device, form, 1024)
    before = peak_megabytes()
    step(device, form, length)
    return peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="*", default=[128, 512, 600, 1024, 2048, 8192])
    parser.add_argument("--memory-at", type=int, nargs="*", default=[8192])
    options = parser.parse_args()
    print("| Tokens | " + " | ".join(f"`{device}` {form}" for device, form in CONTENDERS) + " |")
    print("|---" * (len(CONTENDERS) + 1) + "|")
    for length in options.lengths:
        cells = [f"{step(*each, length) * 1e3:.1f} ms" for each in CONTENDERS]
        print(f"| {length} | {' | '.join(cells)} |", flush=True)
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with ProcessPoolExecutor(1, **fresh) as pool:
        for length in options.memory_at:
            cells = [
                f"{pool.submit(megabytes, *each, length).result():.0f} MB" for each in CONTENDERS
            ]
            print(f"| {length} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
