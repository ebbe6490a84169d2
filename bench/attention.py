"""Causal attention and its gradient, against PyTorch's plain form in the same plugin."""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import torch
import torch.nn.functional as F
from timing import median_after, peak_megabytes, seconds
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

HEADS, WIDTH = 4, 64
CONTENDERS = [("tpu", "fused"), ("tpu", "flex"), ("tpu", "plain"), ("cpu", "fused")]


def step_of(device: str, form: str, length: int) -> Callable[[], None]:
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

    return work


def milliseconds(length: int) -> list[float]:
    """The contenders take turns."""
    steps = [step_of(*each, length) for each in CONTENDERS]
    rounds = [list(map(seconds, steps)) for _ in range(2 + max(1, min(30, 2**24 // length**2)))]
    return [median_after(2, times) * 1e3 for times in zip(*rounds, strict=True)]


def megabytes(device: str, form: str, length: int) -> float:
    """What the process's peak grows by, from a short sequence to this one."""
    step_of(device, form, 1024)()
    before = peak_megabytes()
    step_of(device, form, length)()
    return peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--lengths", type=int, nargs="*", default=[128, 600, 1024, 1100, 2048, 8192]
    )
    parser.add_argument("--memory-at", type=int, nargs="*", default=[8192])
    options = parser.parse_args()
    print("| Tokens | " + " | ".join(f"`{device}` {form}" for device, form in CONTENDERS) + " |")
    print("|---" * (len(CONTENDERS) + 1) + "|")
    for length in options.lengths:
        cells = [f"{each:.1f} ms" for each in milliseconds(length)]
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
