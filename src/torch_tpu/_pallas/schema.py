"""An operator's schema, from a JAX function's annotations."""

import collections.abc
import inspect
import json
import math
import types
import typing
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

_TYPES = {
    jax.Array: "Tensor",
    torch.Tensor: "Tensor",
    bool: "bool",
    int: "SymInt",
    float: "float",
    str: "str",
    np.dtype: "ScalarType",
    torch.dtype: "ScalarType",
}
_SEQUENCES = (tuple, list, collections.abc.Sequence)


def _type_of(annotation: Any) -> str:  # noqa: ANN401
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    kinds = set(parts) - {Ellipsis, type(None)}
    if origin in (typing.Union, types.UnionType) and len(kinds) == 1:
        return f"{_type_of(kinds.pop())}?"
    if origin in _SEQUENCES and len(kinds) == 1:
        return f"{_type_of(kinds.pop())}[]"
    if annotation not in _TYPES:
        raise TypeError(
            f"{annotation} is none of jax.Array, bool, int, float, str and jnp.dtype, "
            "nor a sequence of one of those, nor optional"
        )
    return _TYPES[annotation]


def _literal(value: Any, type_name: str) -> str:  # noqa: ANN401
    if isinstance(value, tuple | list):
        return f"[{', '.join(_literal(item, type_name) for item in value)}]"
    if value is not None and type_name.startswith("ScalarType"):
        return str(value if isinstance(value, torch.dtype) else np.dtype(value)).split(".")[-1]
    return json.dumps(value) if isinstance(value, str) else repr(value)


def is_unwritable(default: object) -> bool:
    """A schema cannot spell such a default, and has None in its place."""
    if isinstance(default, tuple | list):
        return any(isinstance(item, str) or is_unwritable(item) for item in default)
    if isinstance(default, str):
        return not (default.isascii() and default.isprintable())
    return isinstance(default, float) and not math.isfinite(default)


def _parameter(parameter: inspect.Parameter, annotation: object) -> str:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise TypeError("an operator has a fixed number of parameters")
    if annotation is None:
        raise TypeError("it needs a type annotation")
    type_name = _type_of(annotation)
    if is_unwritable(parameter.default):
        if type_name.endswith("?"):
            raise TypeError(f"an optional parameter cannot default to {parameter.default!r}")
        return f"{type_name}? {parameter.name}=None"
    has_default = parameter.default is not parameter.empty
    default = f"={_literal(parameter.default, type_name)}" if has_default else ""
    return f"{type_name} {parameter.name}{default}"


def _results(annotation: Any) -> str:  # noqa: ANN401
    if annotation is None:
        raise TypeError("it needs a type annotation")
    parts = typing.get_args(annotation)
    is_tuple = typing.get_origin(annotation) is tuple and Ellipsis not in parts
    names = [_type_of(part) for part in parts] if is_tuple else [_type_of(annotation)]
    if not set(names) <= {"Tensor", "Tensor?", "Tensor[]"}:
        raise TypeError(f"it must consist of arrays, but is {annotation}")
    return f"({', '.join(names)})"


def schema_of(name: str, function: Callable[..., object]) -> str:
    signature = inspect.signature(function, eval_str=True)
    words, part = [], ""
    try:
        for parameter in signature.parameters.values():
            part = f"parameter {parameter.name!r}"
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
                words.append("*")
            is_annotated = parameter.annotation is not parameter.empty
            words.append(_parameter(parameter, parameter.annotation if is_annotated else None))
        part = "result"
        returned = signature.return_annotation
        return (
            f"({', '.join(words)}) -> {_results(None if returned is signature.empty else returned)}"
        )
    except TypeError as error:
        raise TypeError(f"the {part} of {name}: {error}") from None
