"""The long tail of operators, expressed in the operators that the core lowers.

The binding runs each function once a signature, and from then on replays the calls that it made.
So a function must not read a tensor's values. If it raises, the CPU's kernel takes the call, and
computes it or raises its own error.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table

from torch_tpu import _native
from torch_tpu._decompositions import (
    attention,
    distances,
    losses,
    sampling,
    sparse,
    synchronized,
    tensors,
)
from torch_tpu._decompositions.registry import FUNCTIONS

__all__ = ["attention", "distances", "losses", "sampling", "sparse", "synchronized", "tensors"]

# For these, PyTorch's own decomposition serves.
_BORROWED = """
    _addmm_activation _weight_norm_interface addr aminmax channel_shuffle col2im hardshrink im2col
    linalg_cross softshrink trace tril_indices triu_indices vdot
"""

NAMES = " ".join([_BORROWED, *FUNCTIONS])


def _results(function: Callable[..., Any], *args: object, **kwargs: object) -> list[Any]:
    """Empty if the function declines. The device raises its errors only once, so they pass."""
    errors_before = _native.library().torch_tpu_errors_raised()
    try:
        with torch._C.DisableTorchFunction():
            results = function(*args, **kwargs)
    except Exception:
        if _native.library().torch_tpu_errors_raised() != errors_before:
            raise
        return []
    return [results] if isinstance(results, torch.Tensor) else list(results)


_defining = threading.Lock()
_undefined = NAMES.split()


def define_decompositions() -> None:
    """Lets the binding call each operator's function, under its name in `torch_tpu::`."""
    with _defining:
        while _undefined:
            name = _undefined.pop()
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            inputs = str(operator._schema).removeprefix("aten::").rpartition(" -> ")[0]
            function = functools.partial(
                _results, FUNCTIONS.get(name) or decomposition_table[operator]
            )
            _native.define(f"{inputs} -> Tensor?[]", function, "CompositeExplicitAutograd")


_native.register_callbacks(define_decompositions)
