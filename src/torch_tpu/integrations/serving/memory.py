"""The cache of keys and values, and how large it may be."""

import torch

from torch_tpu import tpu

# The CPU plugin's memory is the host's, which other programs need too.
_CPU_CACHE_BYTES = 2 << 30


def new_cache(
    pages: int, page_size: int, key_heads: int, width: int, dtype: torch.dtype
) -> torch.Tensor:
    """One layer's, as paged attention takes it."""
    shape = pages, page_size, 2 * key_heads, width
    if tpu.platform() == "cpu":
        # What comes from the host lies in huge pages, which attention reads faster.
        stored = torch.int16 if dtype == torch.bfloat16 else dtype
        cache = torch.zeros(shape, dtype=stored).to("tpu")
    else:
        cache = torch.zeros(shape, dtype=dtype, device="tpu")
    tpu.synchronize()
    return cache


def cache_budget(fraction: float, context_bytes: int) -> int:
    """The bytes that are left when `fraction` of the device is in use, after loading the model."""
    free, total = tpu.mem_get_info()
    left = int(free - (1 - fraction) * total)
    is_host = tpu.platform() == "cpu"
    return min(left, max(_CPU_CACHE_BYTES, 2 * context_bytes)) if is_host else left
