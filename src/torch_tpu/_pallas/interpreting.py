"""Pallas reads its interpreter switch when a kernel is built, which may be long before we trace."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr


def _needs_marking(item: Any, interpreter: object) -> bool:  # noqa: ANN401
    if type(item) is tuple:
        return any(_needs_marking(each, interpreter) for each in item)
    return isinstance(item, core.Jaxpr) and any(
        x.params["interpret"] != interpreter
        if "interpret" in x.params
        else _needs_marking(tuple(x.params.values()), interpreter)
        for x in item.eqns
    )


def _marked(item: Any, interpreter: object) -> Any:  # noqa: ANN401
    if not _needs_marking(item, interpreter):
        return item
    if type(item) is tuple:
        return tuple(_marked(each, interpreter) for each in item)
    equations = [
        x.replace(
            params=x.params | {"interpret": interpreter}
            if "interpret" in x.params
            else {name: _marked(option, interpreter) for name, option in x.params.items()}
        )
        for x in item.eqns
    ]
    # Tracing it again gives it the interpreter's effects.
    return jax.make_jaxpr(core.jaxpr_as_fun(item.replace(eqns=equations)))(*item.in_avals)


def jitted(function: Callable[..., object], interpreter: object) -> Any:  # noqa: ANN401
    """With all of its kernels given to that interpreter, unless it is None."""

    def run(*given: jax.Array) -> object:
        jaxpr, described = jax.make_jaxpr(function, return_shape=True)(*given)
        # JAX drops no dead code from a function that keeps its unused arguments.
        live, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.out_avals), instantiate=True)
        jaxpr = core.Jaxpr(live, jaxpr.consts)
        results = core.jaxpr_as_fun(_marked(jaxpr, interpreter) if interpreter else jaxpr)(*given)
        return jax.tree.unflatten(jax.tree.structure(described), results)

    return jax.jit(run, keep_unused=True)
