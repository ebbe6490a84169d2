"""`torch.tpu.pallas`: JAX and Pallas functions as operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch_tpu._pallas.switch import module_that_needs_jax, tuned_kernels, uses_tuned_kernels

__all__ = ["get_pallas_mesh", "jax_op", "tuned_kernels", "uses_tuned_kernels"]


def jax_op(
    name: str,
    fn: Callable[..., object] | None = None,
    /,
    *,
    donate_argnums: int | Sequence[int] | None = None,
    mesh: object = None,
    input_partition_specs: object = None,
    output_partition_specs: object = None,
) -> Any:  # noqa: ANN401
    """Defines the operator `name`, such as "mine::scale", and returns its CustomOpDef.

    Without `fn` it is a decorator. Annotations give the schema, and whatever is no array is static.
    With a `mesh`, each rank passes and gets its parts of the arrays that `fn` sees whole.
    """
    if mesh is None and (input_partition_specs, output_partition_specs) != (None, None):
        raise ValueError("partition specs need a mesh")
    donated = [donate_argnums] if isinstance(donate_argnums, int) else donate_argnums or []

    def define(function: Callable[..., object]) -> object:
        create = module_that_needs_jax("function").Function
        if mesh is not None:
            create = functools.partial(
                module_that_needs_jax("sharded").ShardedFunction,
                mesh=mesh,
                input_specs=input_partition_specs,
                output_specs=output_partition_specs,
            )
        return (
            module_that_needs_jax("operator").Operator(name, function, donated, create).definition
        )

    return define if fn is None else define(fn)


def get_pallas_mesh(
    axis_names: Sequence[str],
    mesh_shape: Sequence[int] | None = None,
    process_group: object = None,
) -> Any:  # noqa: ANN401
    """A JAX mesh of the group's ranks, in row-major order. All of them must call it."""
    return module_that_needs_jax("mesh").create(axis_names, mesh_shape, process_group)
