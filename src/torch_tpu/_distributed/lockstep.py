"""Regions in which every rank makes the same calls."""

import collections
import functools
from collections.abc import Callable

import torch

from torch_tpu import _native

_depths: collections.Counter[int] = collections.Counter()


def spmd_safe[**P, T](func: Callable[P, T]) -> Callable[P, T]:
    """Promises that all ranks run the same operators on the same sizes in `func`, backward too.

    Collectives then share programs with the work around them, and nothing is padded.
    """

    @functools.wraps(func)
    def in_lockstep(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        device = torch.accelerator.current_device_index()
        if not _depths[device]:
            _native.call("set_lockstep", device, True)
        _depths[device] += 1
        try:
            return func(*args, **kwargs)
        finally:
            _depths[device] -= 1
            if not _depths[device]:
                _native.call("set_lockstep", device, False)

    return in_lockstep
