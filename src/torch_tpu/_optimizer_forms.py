"""Chooses among an optimizer's plain, foreach and fused forms, where the user has not.

PyTorch has no switch for either choice.
"""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch

# Importing `torch.optim` deletes these attributes of it.
_optimizer: Any = sys.modules["torch.optim.optimizer"]
_adam: Any = sys.modules["torch.optim.adam"]

_CHOICES = ("foreach", "fused")
_NUMBERS = ("lr", "beta1", "beta2", "eps", "weight_decay")
# In 16 bits, the fused form would skip roundings that the CPU's plain loop does.
_WIDE_FLOATS = (torch.float32, torch.float64)


def prefer_plain_loops() -> None:
    """Optimizers default to foreach operators on any new device.

    Their plain loop finishes one parameter at a time, so it fuses into one pass over its memory.
    """
    original = _optimizer._get_foreach_kernels_supported_devices
    _optimizer._get_foreach_kernels_supported_devices = lambda: [
        name for name in original() if name != "tpu"
    ]


def _can_fuse(tensors: list[list[torch.Tensor]], options: dict[str, Any]) -> bool:
    return (
        all(options.get(name, False) is None for name in _CHOICES)
        and not options.get("capturable")
        and all(isinstance(options.get(name), float | int) for name in _NUMBERS)
        and all(
            type(parameter) in (torch.nn.Parameter, torch.Tensor)
            and parameter.is_tpu
            and parameter.dtype in _WIDE_FLOATS
            and parameter.dtype == gradient.dtype == mean.dtype
            for parameter, gradient, mean in zip(*tensors[:3], strict=True)
        )
    )


def _own_shards(tensors: Sequence[list[Any]]) -> list[list[torch.Tensor]] | None:
    """Adam is elementwise, so DTensors that are split alike can skip their slow dispatch."""
    *arrays, steps = tensors
    if not (arrays[0] and hasattr(arrays[0][0], "placements")):
        return None
    splits = [[getattr(x, "placements", None) for x in each] for each in arrays if each]
    if any(split != splits[0] for split in splits):
        return None
    if not all(x and not any(axis.is_partial() for axis in x) for x in splits[0]):
        return None
    shards = [[x._local_tensor for x in each] for each in arrays]
    return [*shards, steps] if all(x.is_tpu for x in shards[0]) else None


def prefer_fused_adam() -> None:
    """One call then takes all parameters. The state keeps its form, with its steps on the host."""
    original = _adam.adam

    @functools.wraps(original)
    def adam(*tensors: list[torch.Tensor], **options: object) -> None:
        if len(tensors) != 6 or torch.compiler.is_compiling() or options.get("differentiable"):
            original(*tensors, **options)
            return
        shards = _own_shards(tensors)
        fuses = _can_fuse(shards or list(tensors), options)
        original(*(shards or tensors), **(options | {"fused": True} if fuses else options))
        if fuses or shards:
            # Both ways leave this out, and autograd would miss a stale weight.
            torch.autograd.graph.increment_version(tensors[0])

    _adam.adam = adam
