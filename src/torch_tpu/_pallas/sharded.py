"""A JAX function of arrays that are spread over a mesh, as the steps that one rank takes.

The work between two collectives is one Function. The collectives are the process group's, so they
behave as any other does. Outside jax.shard_map, a rank computes on whole arrays.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import jax
import torch
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, Literal
from jax.sharding import AbstractMesh, PartitionSpec

from torch_tpu._pallas import arrays, target
from torch_tpu._pallas.function import Function, Tensors, has_wide_type
from torch_tpu._pallas.mesh import COLLECTIVES, gather, groups_along, position

# These only tell JAX how a value is spread, or how to differentiate it.
_HINTS = {"pvary", "pbroadcast", "sharding_constraint"}
_CONTROL_FLOW = {"scan", "while", "cond"}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


@dataclasses.dataclass(eq=False)
class _Value:
    """This rank's part of an array."""

    shape: tuple[int, ...]
    dtype: Any
    spec: tuple[Any, ...]  # For each of its axes, those of the mesh that it is spread over.
    constant: Any = None


class _Step(NamedTuple):
    run: Callable[..., Any]
    inputs: Sequence[_Value]
    outputs: Sequence[_Value]
    takes_arrays: bool  # Otherwise it takes a device and tensors.


def _full_spec(spec: PartitionSpec | None, rank: int) -> tuple[Any, ...]:
    given = tuple(spec or ())
    if len(given) > rank:
        raise ValueError(f"{spec} does not suit an array of {rank} dimensions")
    padded = given + (None,) * (rank - len(given))
    return tuple(() if x is None else x if isinstance(x, tuple) else (x,) for x in padded)


def _whole(aval: Any, constant: object = None) -> _Value:  # noqa: ANN401
    return _Value(aval.shape, aval.dtype, ((),) * len(aval.shape), constant)


def _specs(given: object, count: int, what: str) -> list[Any]:
    if given is None or isinstance(given, PartitionSpec):
        return [given] * count
    specs = jax.tree.leaves(given, is_leaf=lambda x: x is None or isinstance(x, PartitionSpec))
    if len(specs) != count:
        raise ValueError(f"there are {len(specs)} {what}_partition_specs for {count} arrays")
    return specs


class ShardedFunction:
    """It is called as a Function is, with this rank's parts."""

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        inputs: Sequence[jax.ShapeDtypeStruct],
        donated: Sequence[int],
        *,
        mesh: AbstractMesh,
        input_specs: object,
        output_specs: object,
    ) -> None:
        self._name, self._mesh = name, mesh
        self._steps: list[_Step] = []
        self._inputs = [
            _Value(x.shape, x.dtype, _full_spec(spec, x.ndim))
            for x, spec in zip(inputs, _specs(input_specs, len(inputs), "input"), strict=True)
        ]
        wholes = [
            jax.ShapeDtypeStruct(  # type: ignore[no-untyped-call]
                dtype=x.dtype,
                shape=[n * self._size(axes) for n, axes in zip(x.shape, part.spec, strict=True)],
            )
            for x, part in zip(inputs, self._inputs, strict=True)
        ]
        with target.tracing(target.interpreter(), has_wide_type(inputs)):
            jaxpr, described = jax.make_jaxpr(function, return_shape=True)(*wholes)
            outputs = self._add(jaxpr, self._inputs)
        self.tree: Any = jax.tree.structure(described)
        specs = _specs(output_specs, len(outputs), "output")
        self._outputs = [
            self._copied(x if spec is None else self._spread(x, spec))
            for x, spec in zip(outputs, specs, strict=True)
        ]
        self.results = [(x.shape, arrays.torch_dtype(x.dtype)) for x in self._outputs]
        self._steps = self._joined([self._inputs[index] for index in donated])

    def _size(self, axes: Sequence[str]) -> int:
        if unknown := set(axes) - set(self._mesh.axis_names):
            raise ValueError(f"the mesh of {self._name} has no axis {unknown.pop()!r}")
        return math.prod(self._mesh.shape[axis] for axis in axes)

    def _step(
        self, run: Callable[..., Any], inputs: Sequence[_Value], output: _Value, takes_arrays: bool
    ) -> _Value:
        self._steps.append(_Step(lambda *x: [run(*x)], inputs, [output], takes_arrays))
        return output

    def _copied(self, x: _Value) -> _Value:
        """A tensor of its own, even of a constant or an input."""
        return self._step(lambda x: x, [x], dataclasses.replace(x, constant=None), True)

    def _position(self, axes: object) -> _Value:
        """It is no constant, so that all ranks run the same programs."""

        def run(device: torch.device) -> torch.Tensor:
            own = position(groups_along(self._mesh, axes))
            return torch.full((), own, dtype=torch.int32, device=device)

        return self._step(run, [], _Value((), jax.numpy.dtype("int32"), ()), False)

    def _respread_axis(self, x: _Value, axis: int, axes: tuple[str, ...]) -> _Value:
        """Gathers that axis if `axes` is empty, and otherwise takes this rank's part of it."""
        before = x.spec[axis]
        size, rest = divmod(x.shape[axis] * self._size(before), self._size(axes))
        if rest:
            raise ValueError(f"{self._name} cannot spread a size of {x.shape[axis]} over {axes}")
        shape, spec = list(x.shape), list(x.spec)
        shape[axis], spec[axis] = size, axes
        result = _Value(tuple(shape), x.dtype, tuple(spec))
        if not axes:
            return self._step(
                lambda _, x: gather(x, groups_along(self._mesh, before), axis), [x], result, False
            )
        return self._step(
            lambda x, index: jax.lax.dynamic_slice_in_dim(x, index * size, size, axis),
            [x, self._position(axes)],
            result,
            True,
        )

    def _spread(self, x: _Value, spec: PartitionSpec | None) -> _Value:
        wanted = _full_spec(spec, len(x.shape))
        changed = [axis for axis, axes in enumerate(wanted) if axes != x.spec[axis]]
        for axis in changed:
            x = self._respread_axis(x, axis, ()) if x.spec[axis] else x
        for axis in changed:
            x = self._respread_axis(x, axis, wanted[axis]) if wanted[axis] else x
        return x

    def _relabelled(self, x: _Value, spec: PartitionSpec | None) -> _Value:
        labelled = _Value(x.shape, x.dtype, _full_spec(spec, len(x.shape)))
        return self._step(lambda x: x, [x], labelled, True)

    def _add(self, jaxpr: Any, inputs: Sequence[_Value]) -> list[_Value]:  # noqa: ANN401
        constants = zip(jaxpr.constvars, jaxpr.consts, strict=True)
        values = {name: _whole(name.aval, constant) for name, constant in constants}
        values |= zip(jaxpr.invars, inputs, strict=True)

        def read(atoms: Sequence[Any]) -> list[_Value]:
            return [_whole(x.aval, x.val) if isinstance(x, Literal) else values[x] for x in atoms]

        for equation in jaxpr.eqns:
            results = self._add_equation(equation, read(equation.invars))
            values |= zip(equation.outvars, results, strict=True)
        return read(jaxpr.outvars)

    def _add_equation(self, equation: Any, inputs: list[_Value]) -> list[_Value]:  # noqa: ANN401
        primitive, options = equation.primitive, equation.params
        kind = primitive.name.removesuffix("_invariant")
        if kind in _HINTS:
            return inputs
        if kind in _CALLS:
            return self._add(options[_CALLS[kind]], inputs)
        if kind == "shard_map":
            if options["mesh"].shape != self._mesh.shape:
                raise ValueError(f"{self._name} maps over another mesh than its own")
            parts = map(self._spread, inputs, options["in_specs"])
            results = self._add(options["jaxpr"], [self._relabelled(x, None) for x in parts])
            return list(map(self._relabelled, results, options["out_specs"]))
        axes = options.get("axis_name", options.get("axes"))
        if kind == "axis_index":
            return [self._position(axes)]
        outputs = [_whole(name.aval) for name in equation.outvars]
        if kind in COLLECTIVES and options.get("axis_index_groups") is None:

            def exchange(_: torch.device, x: torch.Tensor) -> torch.Tensor:
                return COLLECTIVES[kind](x, groups_along(self._mesh, axes), options)

            return [
                self._step(exchange, [self._copied(x)], y, False)
                for x, y in zip(inputs, outputs, strict=True)
            ]
        if any(getattr(effect, "name", None) in self._mesh.shape for effect in equation.effects):
            raise self._refusal(primitive.name)
        if kind in _CONTROL_FLOW:
            options = {name: self._retraced(option, kind) for name, option in options.items()}
        inputs = [self._spread(x, None) for x in inputs]

        def compute(*given: jax.Array) -> Any:  # noqa: ANN401
            results = primitive.bind(*given, **primitive.get_bind_params(options))
            return results if primitive.multiple_results else [results]

        self._steps.append(_Step(compute, inputs, outputs, True))
        return outputs

    def _refusal(self, primitive: str) -> Exception:
        return NotImplementedError(
            f"{self._name} uses an axis of the mesh in {primitive}. Only axis_index and "
            f"{', '.join(COLLECTIVES)} may, and not within a loop, a branch or a Pallas kernel"
        )

    def _retraced(self, option: Any, primitive: str) -> Any:  # noqa: ANN401
        """The types in a loop's body name the mesh, which its arguments here know nothing of."""
        if type(option) is tuple:
            return tuple(self._retraced(each, primitive) for each in option)
        if not isinstance(option, Jaxpr):
            return option
        outer, self._steps = self._steps, []
        inputs = list(map(_whole, option.in_avals))
        outputs = [self._spread(x, None) for x in self._add(option, inputs)]
        steps, self._steps = self._steps, outer
        if not all(step.takes_arrays for step in steps):
            raise self._refusal(primitive)
        plain = [ShapedArray(x.shape, x.dtype, x.weak_type) for x in option.in_avals]
        return jax.make_jaxpr(lambda *given: _take(steps, inputs, given, outputs))(*plain)

    def _joined(self, donated: Sequence[_Value]) -> list[_Step]:
        """The steps with each run of JAX's as one Function, which gives what later ones need."""
        joined: list[_Step] = []
        needed = dict.fromkeys(self._outputs)
        for takes_arrays, group in itertools.groupby(
            reversed(self._steps), lambda x: x.takes_arrays
        ):
            steps = list(group)[::-1]
            if takes_arrays:
                steps = self._as_function(steps, needed, donated)
            needed |= dict.fromkeys(x for step in steps for x in step.inputs)
            joined[:0] = steps
        return joined

    def _as_function(
        self, steps: list[_Step], needed: Container[_Value], donated: Sequence[_Value]
    ) -> list[_Step]:
        made = dict.fromkeys(x for step in steps for x in step.outputs)
        used = dict.fromkeys(x for step in steps for x in step.inputs if x.constant is None)
        inputs, outputs = [x for x in used if x not in made], [x for x in made if x in needed]

        def function(*given: jax.Array) -> list[jax.Array]:
            return _take(steps, inputs, given, outputs)

        if not outputs:
            return []
        described = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]  # type: ignore[no-untyped-call]
        traced = Function(
            self._name, function, described, [i for i, x in enumerate(inputs) if x in donated]
        )
        return [_Step(lambda device, *x: traced(device, list(x)), inputs, outputs, False)]

    def __call__(self, device: torch.device, inputs: Tensors) -> Tensors:
        return _take(self._steps, self._inputs, inputs, self._outputs, device)


def _take(
    steps: Sequence[_Step],
    inputs: Sequence[_Value],
    given: Sequence[Any],
    outputs: Sequence[_Value],
    *first: object,
) -> list[Any]:
    known = dict(zip(inputs, given, strict=True))
    for step in steps:
        results = step.run(*first, *(known.get(x, x.constant) for x in step.inputs))
        known |= zip(step.outputs, results, strict=True)
    return [known[x] for x in outputs]
