"""`torch.tpu.pallas`: JAX and Pallas functions as operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch_tpu._pallas.switch import module_that_needs_jax, tuned_kernels, uses_tuned_kernels

__all__ = ["jax_op", "tuned_kernels", "uses_tuned_kernels"]


def jax_op(
    name: str,
    fn: Callable[..., object] | None = None,
    /,
    *,
    donate_argnums: int | Sequence[int] | None = None,
) -> Any:  # noqa: ANN401
    """Defines the operator `name`, such as "mine::scale", and returns its CustomOpDef.

    Without `fn` it is a decorator. Annotations give the schema, and whatever is no array is static.
    """
    if fn is None:
        return functools.partial(jax_op, name, donate_argnums=donate_argnums)
    donated = [donate_argnums] if isinstance(donate_argnums, int) else donate_argnums or []
    return module_that_needs_jax("operator").Operator(name, fn, donated).definition
