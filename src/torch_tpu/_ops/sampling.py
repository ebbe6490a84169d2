"""Choosing tokens: the plain form for the CPU, which also raises the errors."""

import torch
from torch import Tensor

__all__ = ["sample_tokens"]


def sample_tokens(
    logits: Tensor,
    temperatures: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    min_p: Tensor,
    seeds: Tensor,
    *,
    renormalizes: bool = True,
) -> Tensor:
    """An int32 token for each row of `logits`. The other tensors have one number a row.

    Args:
        temperatures: Zero takes the likeliest token.
        top_k: int32, and zero for all. Tokens that tie with the last one that is kept stay too.
        top_p: Applies after `min_p` and `top_k`.
        seeds: Random int32. So a row's token depends on no other row, and on no generator.
        renormalizes: Whether `top_p` is a share of what those two left, or of the whole.
    """
    tokens: Tensor = torch.ops.torch_tpu.sample_tokens.default(
        logits, temperatures, top_k, top_p, min_p, seeds, renormalizes
    )
    return tokens


def _checked_result(
    logits: Tensor,
    temperatures: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    min_p: Tensor,
    seeds: Tensor,
    renormalizes: bool = True,
) -> Tensor:
    if logits.dim() != 2 or logits.shape[1] == 0 or not logits.is_floating_point():
        raise ValueError("sample_tokens: logits must be floats, as [rows, tokens]")
    settings = {"temperatures": temperatures, "top_p": top_p, "min_p": min_p}
    for name, setting in {**settings, "top_k": top_k, "seeds": seeds}.items():
        dtype = torch.float32 if name in settings else torch.int32
        if setting.shape != logits.shape[:1] or setting.dtype != dtype:
            raise ValueError(f"sample_tokens: {name} must have one {dtype} for each row")
    return top_k.new_empty(top_k.shape)


def _scrambled(x: Tensor) -> Tensor:
    for bits, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        x = x & 0xFFFFFFFF
        x = (x ^ x >> bits) * factor
    return x


def _waits(seed: Tensor, count: int) -> Tensor:
    bits = _scrambled(_scrambled(torch.arange(count) + seed) ^ seed)
    uniform = ((bits & 0x7FFFFFFF | 1).float() / 2**31).clamp(max=1 - 2**-24)
    return -torch.log1p(-uniform)


def _on_the_host(
    logits: Tensor,
    temperatures: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    min_p: Tensor,
    seeds: Tensor,
    renormalizes: bool = True,
) -> Tensor:
    tokens: Tensor = _checked_result(logits, temperatures, top_k, top_p, min_p, seeds)
    for i, row in enumerate(logits.double()):
        tokens[i] = row.argmax()
        if not (temperatures[i] > 0 and row.max().isfinite()):
            continue
        ranked, order = row.sort(descending=True)
        whole = ((row - ranked[0]) / temperatures[i]).exp()
        weights = whole * (whole >= min_p[i])
        if 0 < top_k[i] < len(row):
            weights *= row >= ranked[top_k[i] - 1]
        mass = top_p[i] * (weights if renormalizes else whole).sum()
        last = torch.searchsorted(weights[order].cumsum(0), mass)
        if top_p[i] < 1 and last < len(row):
            weights *= row >= ranked[last]
        tokens[i] = (weights / _waits(seeds[i], len(row))).argmax()
    return tokens


torch.library.register_fake("torch_tpu::sample_tokens", _checked_result)
torch.library.register_kernel("torch_tpu::sample_tokens", "cpu", _on_the_host)
