"""A JAX function as a PyTorch operator."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch

from torch_tpu._pallas import arrays
from torch_tpu._pallas.function import Function, Tensors, device_of
from torch_tpu._pallas.schema import is_unwritable, schema_of


class _Slot(int):
    """Stands for one of a call's tensors."""

    def __repr__(self) -> str:
        return "array"


def _frozen(value: object, tensors: Tensors) -> object:
    """A static value as JAX code expects it. Tensors move to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return _Slot(len(tensors) - 1)
    if isinstance(value, list | tuple):
        return tuple(_frozen(item, tensors) for item in value)
    if isinstance(value, torch.dtype):
        return arrays.jax_dtype(value)
    return int(value) if isinstance(value, torch.SymInt) else value


def _fits(value: object, declared: Any) -> bool:  # noqa: ANN401
    if declared.kind() == "ListType":
        return isinstance(value, list | tuple) and all(isinstance(x, int) for x in value)
    return isinstance(value, int) or (value is None and declared.kind() == "OptionalType")


class Operator:
    """The kernel and the fake kernel, which share what has been traced."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        donate_argnums: Sequence[int],
        create: Callable[..., Function],
    ) -> None:
        self._name, self._function, self._create = name, function, create
        self._traced: dict[object, Function] = {}
        schema = schema_of(name, function)
        self.definition = torch.library.custom_op(name, self.run, mutates_args=(), schema=schema)
        self.definition.register_fake(self.describe)
        self.definition.__doc__ = inspect.getdoc(function)
        # Tells the compile backend that a call only records, so that it splits no region.
        self.definition._opoverload.records_on_tpu = create is Function
        self._schema = self.definition._opoverload._schema
        self._donated = donate_argnums
        types = [str(parameter.type) for parameter in self._schema.arguments]
        for position in donate_argnums:
            if not (0 <= position < len(types) and "Tensor" in types[position]):
                raise ValueError(f"donate_argnums has {position}, which is no array of {name}")

    def _trace(self, args: Any, kwargs: Any, tensors: Tensors) -> Function:  # noqa: ANN401
        def of_arrays(*given: jax.Array) -> object:
            filled = jax.tree.map(lambda x: given[x] if type(x) is _Slot else x, (args, kwargs))
            call = inspect.signature(self._function).bind(*filled[0], **filled[1])
            for name, parameter in call.signature.parameters.items():
                if is_unwritable(parameter.default) and call.arguments.get(name) is None:
                    call.arguments[name] = parameter.default
            call.apply_defaults()
            return self._function(*call.args, **call.kwargs)

        # The dispatcher leaves out the last arguments if they have their defaults.
        slots = jax.tree.leaves([args[i] for i in self._donated if i < len(args)])
        traced = self._create(self._name, of_arrays, list(map(arrays.placeholder, tensors)), slots)
        self._check_results(traced.tree.unflatten(range(len(traced.results))))
        return traced

    def _check_results(self, results: Any) -> None:  # noqa: ANN401
        declared = [result.type for result in self._schema.returns]
        given = [results] if len(declared) == 1 else results
        is_sequence = isinstance(given, tuple | list)
        if not (is_sequence and len(given) == len(declared) and all(map(_fits, given, declared))):
            raise TypeError(
                f"{self._name} is annotated to return {', '.join(map(str, declared))}, "
                f"but returns {jax.tree.structure(results)}"
            )

    def _find(self, args: Any, kwargs: Any) -> tuple[Function, Tensors]:  # noqa: ANN401
        tensors: Tensors = []
        args = _frozen(args, tensors)
        kwargs = {name: _frozen(value, tensors) for name, value in kwargs.items()}
        # As text, 0.0 differs from -0.0, and NaN equals itself.
        key = (repr((args, kwargs)), *((x.dtype, *map(int, x.shape)) for x in tensors))
        if key not in self._traced:
            self._traced[key] = self._trace(args, kwargs, tensors)
        return self._traced[key], tensors

    def run(self, *args: object, **kwargs: object) -> object:
        traced, tensors = self._find(args, kwargs)
        return traced.tree.unflatten(traced(device_of(self._name, tensors), tensors))

    def describe(self, *args: object, **kwargs: object) -> object:
        traced, tensors = self._find(args, kwargs)
        device = device_of(self._name, tensors)
        empty = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in traced.results]
        return traced.tree.unflatten(empty)
