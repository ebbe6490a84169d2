"""What Helion launches its kernels with."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from torch_tpu._pallas.arrays import placeholder as jax_placeholder
from torch_tpu._pallas.function import Function, device_of

__all__ = ["JaxCallable", "jax_placeholder"]


class JaxCallable:
    """A JAX function of tensors, which overwrites each aliased input with its result."""

    def __init__(
        self,
        name: str,
        jit_fn: Callable[..., object],
        trace_key: str,
        mesh: object = None,
        input_partition_specs: object = None,
        input_output_aliases: Mapping[int, int] | None = None,
    ) -> None:
        if mesh is not None:
            raise NotImplementedError(f"{name} copies between chips, which a kernel cannot do yet")
        self.name, self._function = name, jit_fn
        self.input_output_aliases = dict(input_output_aliases or {})
        # While it is empty, Helion makes every call through this object.
        self.output_shapes: dict[object, object] = {}
        self._traced: dict[object, Function] = {}

    def __call__(self, *tensors: torch.Tensor) -> Any:  # noqa: ANN401
        key = tuple((x.dtype, x.shape) for x in tensors)
        if key not in self._traced:
            inputs, aliases = list(map(jax_placeholder, tensors)), self.input_output_aliases
            self._traced[key] = Function(self.name, self._function, inputs, aliases=aliases)
        traced = self._traced[key]
        with torch.no_grad():
            results = traced(device_of(self.name, tensors), list(tensors))
            for position, result in self.input_output_aliases.items():
                tensors[position].copy_(results[result])
        return traced.tree.unflatten(results)
