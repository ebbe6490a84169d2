"""XLA's optimisation barrier."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_tpu import _native

__all__ = ["optimization_barrier"]

# As in csrc/ir/module.h.
_BARRIER_MODULE = -1


@torch.library.custom_op("torch_tpu::optimization_barrier", mutates_args=())
def _barrier(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [x.clone(memory_format=torch.contiguous_format) for x in inputs]


@_barrier.register_kernel("tpu")
def _on_tpu(inputs: Sequence[Tensor]) -> list[Tensor]:
    call = inputs[0].device.index, _BARRIER_MODULE, inputs, range(len(inputs))
    return _native.call("call_module", *call) or _barrier._init_fn(inputs)  # type: ignore[no-any-return]


def _backward(_ctx: Any, incoming: list[Tensor]) -> list[Tensor]:  # noqa: ANN401
    return optimization_barrier(incoming)


_barrier.register_fake(_barrier._init_fn)
_barrier.register_autograd(_backward)


def optimization_barrier(inputs: Sequence[Tensor]) -> list[Tensor]:
    """Copies of `inputs`. XLA computes them all before it uses any, and merges nothing across."""
    if isinstance(inputs, Tensor):
        raise TypeError("optimization_barrier takes a list of tensors")
    if len({x.device for x in inputs}) > 1:
        raise RuntimeError("optimization_barrier: expected all tensors to be on the same device")
    return _barrier(inputs) if inputs else []
