"""How a function becomes an operator's decomposition, and what those functions share."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import get_computation_dtype

FUNCTIONS: dict[str, Callable[..., Any]] = {}


def decomposes[Function: Callable[..., Any]](names: str) -> Callable[[Function], Function]:
    """Takes ATen overloads, separated by spaces. Their `out=` forms are derived.

    The dispatcher leaves out trailing arguments that have their default, so the function repeats
    the schema's defaults.
    """

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def require(condition: object) -> None:
    """Declines the call unless the condition holds."""
    if not condition:
        raise NotImplementedError


def in_wide_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes 16-bit floats in float32. Every inexact tensor must have the first one's dtype."""

    def is_inexact(value: object) -> bool:
        return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())

    def recast(values: Any, old: torch.dtype, new: torch.dtype) -> list[Any]:  # noqa: ANN401
        require(all(value.dtype == old for value in values if is_inexact(value)))
        return [value.to(new) if is_inexact(value) else value for value in values]

    @functools.wraps(function)
    def widened(*args: Any) -> list[Any]:  # noqa: ANN401
        require(is_inexact(args[0]))
        dtype = args[0].dtype
        wide = get_computation_dtype(dtype)
        results = function(*recast(args, dtype, wide))
        return recast([results] if isinstance(results, Tensor) else results, wide, dtype)

    return widened
