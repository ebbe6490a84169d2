"""When the device's result counts as the CPU's."""

from collections.abc import Iterable

import torch

_TOLERANCES = {torch.float64: 1e-7, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
# Masks are filled with such values, which say nothing about the scale of the others.
_HUGE = 1e30


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def magnitude(tensors: Iterable[torch.Tensor]) -> float:
    sizes = [
        tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).abs()
        for tensor in tensors
        if tensor.numel()
    ]
    return max((size.where(size < _HUGE, 0).max().item() for size in sizes), default=0)


def difference(
    got: torch.Tensor, want: torch.Tensor, floor: float = 0, is_coarse: bool = False
) -> str | None:
    """Both are on the CPU. `floor` is the least scale, since a sum near zero keeps its rounding."""
    tolerance = _TOLERANCES.get(want.real.dtype, 0)
    if is_coarse and tolerance:
        tolerance = _TOLERANCES[torch.bfloat16]
    scale = max(magnitude([want]), floor) if tolerance else 0
    try:
        torch.testing.assert_close(
            got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True
        )
    except AssertionError as error:
        return " ".join(str(error).split())
    return None
