"""A run of a graph's nodes that is captured once for each signature, and then takes one call."""

import collections
import functools
import itertools
import logging
import weakref
from collections.abc import Callable
from typing import Any

import torch

from torch_tpu import _native

Tensors = list[torch.Tensor]
Results = tuple[Tensors, list[Any]]
Code = Callable[[list[Any]], Results]

_names = itertools.count(1)
# Not two, which a ragged batch's length does often enough by chance.
_CALLS_OF_A_STEADY_SIZE = 3
# Batches that are padded to a few lengths reach this share, and ragged ones seldom do.
_CALLS_OF_A_FREQUENT_SIZE, _RECENT_CALLS = 8, 64
_KEPT_CAPTURES = 16


class Region:
    """Its code takes the tensors and then the numbers as one list, which it empties."""

    def __init__(self, code: Code, device: int, result_count: int, is_exact: bool) -> None:
        self._code = code
        self._device = device
        self._result_count = result_count
        self._is_exact = is_exact
        self._name = next(_names)
        self._draws = 0
        self._can_capture = True
        self._run_captured = torch.ops.torch_tpu.run_region.default._op
        # Until then, the engine's caches keep what was captured.
        self._forget = functools.partial(
            _native.library().torch_tpu_forget_region, device, self._name
        )
        weakref.finalize(self, self._forget).atexit = False

    def run(self, tensors: Tensors, numbers: list[float]) -> Results:
        results = self._can_capture and (
            self._try(tensors, numbers)
            or (self._capture(tensors, numbers) and self._try(tensors, numbers))
        )
        return results or self._run_eagerly(tensors, numbers)

    def _run_eagerly(self, tensors: list[Any], numbers: list[float]) -> Results:
        tensors += numbers
        return self._code(tensors)

    def _try(self, tensors: Tensors, numbers: list[float]) -> Results | None:
        with torch._C._DisableTorchDispatch():
            has_run, results, integers = self._run_captured(
                self._device, self._name, tensors, numbers, self._draws, self._result_count
            )
        return (results, integers) if has_run else None

    def _capture(self, tensors: Tensors, numbers: list[float]) -> bool:
        """After a failure the code runs as eager code does, and raises any error of its own."""
        try:
            stand_ins = _native.call("begin_capture", self._device, tensors)
            with torch._C._DisableTorchDispatch(), torch.no_grad():
                results, integers = self._code([*stand_ins, *numbers])
            if not all(type(integer) is int for integer in integers):
                raise TypeError("it gives a number that is no integer")
            inputs = self._device, self._name, tensors, numbers
            self._draws = _native.call("end_capture", *inputs, results, integers, self._is_exact)
            self._bound_captures()
        except Exception as error:
            logging.getLogger("torch_tpu").info(f"a compiled region runs eagerly: {error}")
            self._can_capture = False
        finally:
            _native.call("close_capture", self._device)
        return self._can_capture

    def _bound_captures(self) -> None:
        """A small dynamic region is captured for any number of sizes, and cheaply."""
        if not self._is_exact:
            self._forget()


class PatientRegion(Region):
    """One that is captured only at steady or frequent sizes, and otherwise runs as eager code.

    To capture and plan a large region costs more than the tape, which plans a repeated layer once.
    """

    def __init__(self, code: Code, device: int, result_count: int, is_exact: bool) -> None:
        super().__init__(code, device, result_count, is_exact)
        self._captures = 0
        # The sizes of each call, or None if they had been captured.
        self._recent: collections.deque[object] = collections.deque(maxlen=_RECENT_CALLS)

    def run(self, tensors: Tensors, numbers: list[float]) -> Results:
        if self._captures and (results := self._try(tensors, numbers)):
            self._recent.append(None)
            return results
        sizes = [tensor.shape for tensor in tensors], numbers
        self._recent.append(sizes)
        recent = list(self._recent)
        if (
            recent[-_CALLS_OF_A_STEADY_SIZE:].count(sizes) == _CALLS_OF_A_STEADY_SIZE
            or recent.count(sizes) >= _CALLS_OF_A_FREQUENT_SIZE
        ):
            return super().run(tensors, numbers)
        return self._run_eagerly(tensors, numbers)

    def _bound_captures(self) -> None:
        self._captures += 1
        if self._captures % _KEPT_CAPTURES == 0:
            self._forget()
