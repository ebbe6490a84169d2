"""How exactly the device computes. The settings hold for the whole process, and so for backward."""

import contextlib
import enum
from collections.abc import Iterator

import torch

from torch_tpu import _native
from torch_tpu.tpu import compiler

__all__ = ["Precision", "get_amp_supported_dtype", "is_bf16_supported", "precision"]


class Precision(enum.Enum):
    """Of float32 products and convolutions. The values are those of the core's Precision."""

    HIGHEST = 0
    """Six bfloat16 passes on a TPU, as torch's "highest"."""
    HIGH = 1
    """Three, as torch's "high"."""
    DEFAULT = 2
    """One, as torch's "medium"."""


@contextlib.contextmanager
def precision(mode: Precision) -> Iterator[None]:
    """Overrides torch.set_float32_matmul_precision in a `with` block, on this device alone."""
    if not isinstance(mode, Precision):
        raise TypeError(f"expected a torch.tpu.Precision, not {mode!r}")
    library = _native.library()
    previous = library.torch_tpu_precision()
    library.torch_tpu_set_precision(mode.value)
    try:
        yield
    finally:
        library.torch_tpu_set_precision(previous)


def allows_excess_precision() -> bool:
    return str(compiler.option("xla_allow_excess_precision")).lower() == "true"


def set_excess_precision(allows: bool) -> None:
    if not isinstance(allows, bool):
        raise TypeError(f"allow_excess_precision must be True or False, not {allows!r}")
    compiler.change({"xla_allow_excess_precision": allows or None})


def get_amp_supported_dtype() -> list[torch.dtype]:
    """As on CUDA, float32 widens the products of a 16-bit model."""
    return [torch.bfloat16, torch.float16, torch.float32]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return torch.bfloat16 in get_amp_supported_dtype()
