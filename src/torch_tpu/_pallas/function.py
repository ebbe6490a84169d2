"""A JAX function of arrays at one signature: traced once, and then a call in our programs."""

import functools
import itertools
import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import torch
from jax.experimental.pallas import tpu as pltpu

from torch_tpu import _native
from torch_tpu._pallas import arrays, stablehlo, target
from torch_tpu._pallas.interpreting import jitted

Tensors = list[torch.Tensor]

# XLA itself rewrites these. JAX's other custom calls are in jaxlib, or in libtpu.
_PORTABLE_CALLS = {"ApproxTopK", "Eigh", "Qr", "mhlo.erf", "mhlo.tan", "mhlo.topk"}
_NO_REUSE = -1

_numbers = itertools.count()
_functions: "weakref.WeakValueDictionary[int, Function]" = weakref.WeakValueDictionary()

target.keep_jax_on_the_host()
# It has no tpu kernel, so the binding's fallback moves the tensors and counts the call.
_native.define(
    "jax_function(int number, Tensor marker, Tensor[] inputs) -> Tensor[]",
    lambda number, _marker, inputs: _functions[number].run_in_jax(inputs),
    "CPU",
)


def has_wide_type(inputs: Sequence[jax.ShapeDtypeStruct]) -> bool:
    return any(str(x.dtype) in ("int64", "uint64", "float64", "complex128") for x in inputs)


class Function:
    """Creating it raises whatever tracing does.

    A result may take the buffer of an input that is `donated`, and `aliases` says which.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        inputs: Sequence[jax.ShapeDtypeStruct],
        donated: Sequence[int] = (),
        aliases: Mapping[int, int] | None = None,
    ) -> None:
        self._name, self._inputs = name, inputs
        self._function = function
        self._on_host = jitted(function, True)
        self._jitted = jitted(function, None) if target.is_tpu() else self._on_host
        self._has_wide_inputs = has_wide_type(inputs)
        self._host_interpreter: object = True
        self._number = next(_numbers)
        _functions[self._number] = self
        with self._tracing():
            described, tree = jax.tree.flatten(self._jitted.trace(*inputs).out_info)
        self.tree: Any = tree
        if not described:
            raise TypeError(f"{name} returns no array")
        self.results = [(tuple(x.shape), arrays.torch_dtype(x.dtype)) for x in described]
        self._reuses = [_NO_REUSE] * len(described)
        for position, result in (aliases or {}).items():
            self._reuses[result] = position
        for position in donated:
            self._donate(position, described)

    def _donate(self, position: int, results: Sequence[jax.ShapeDtypeStruct]) -> None:
        given = self._inputs[position]
        for index, result in enumerate(results):
            fits = (result.shape, result.dtype) == (given.shape, given.dtype)
            if fits and self._reuses[index] == _NO_REUSE:
                self._reuses[index] = position
                return

    def _tracing(self) -> Any:  # noqa: ANN401
        return target.tracing(target.interpreter(), self._has_wide_inputs)

    def _export(self) -> stablehlo.Functions:
        export = jax.export.export(
            self._jitted,
            platforms=["tpu" if target.is_tpu() else "cpu"],
            disabled_checks=[jax.export.DisabledSafetyCheck.custom_call("ALL")],
        )
        with self._tracing():
            functions = stablehlo.functions_of(export(*self._inputs))
        if not target.is_tpu() and (missing := functions.custom_calls - _PORTABLE_CALLS):
            raise NotImplementedError(f"only JAX has {', '.join(sorted(missing))}")
        return functions

    @functools.cached_property
    def _module(self) -> int | None:
        try:
            text, entry, _ = self._export()
        except Exception as error:
            # What the TPU's compiler lacks is a fault in the kernel, which its author must see.
            if target.is_tpu() and "host_callbacks" not in str(error):
                raise
            reason = str(error).partition("\n")[0]
            logging.getLogger("torch_tpu").warning(
                f"torch_tpu: {self._name} cannot be exported, so JAX runs it on the host: {reason}"
            )
            return None
        results = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in self.results]
        number: int | None = _native.call("define_module", text, entry, results)
        return number

    def _interpret(self, inputs: Tensors) -> Tensors:
        with target.tracing(self._host_interpreter, self._has_wide_inputs):
            results = self._on_host(*map(arrays.to_numpy, inputs))
        return [arrays.to_tensor(result) for result in jax.tree.leaves(results)]

    def run_in_jax(self, inputs: Tensors) -> Tensors:
        try:
            return self._interpret(inputs)
        except Exception:
            if self._host_interpreter is not True:
                raise
            # Pallas's slower interpreter has more of a TPU. The other fails with any kind of error.
            self._host_interpreter = pltpu.InterpretParams()
            self._on_host = jitted(self._function, self._host_interpreter)
            return self._interpret(inputs)

    def __call__(self, device: torch.device, inputs: Tensors) -> Tensors:
        if device.type == "cpu":
            return self.run_in_jax(inputs)
        results: Tensors = []
        if self._module is not None:
            results = _native.call("call_module", device.index, self._module, inputs, self._reuses)
        return results or _native.call(
            "jax_function", self._number, torch.empty(0, device=device), inputs
        )


def device_of(name: str, tensors: Sequence[torch.Tensor]) -> torch.device:
    """As for any operator, a 0-d tensor may stay on the CPU."""
    devices = {x.device for x in tensors if x.dim() or x.device.type != "cpu"}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {found}")
    if not tensors:
        return torch.device("tpu", torch.accelerator.current_device_index())
    return devices.pop() if devices else torch.device("cpu")
