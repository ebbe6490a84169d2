"""A run of a graph's nodes that is captured once for each signature, and then takes one call."""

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
        forget = _native.library().torch_tpu_forget_region
        weakref.finalize(self, forget, device, self._name).atexit = False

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
        except Exception as error:
            logging.getLogger("torch_tpu").info(f"a compiled region runs eagerly: {error}")
            self._can_capture = False
        finally:
            _native.call("close_capture", self._device)
        return self._can_capture


class PatientRegion(Region):
    """One that is captured only at sizes that hold steady, and otherwise runs as eager code.

    To capture and plan a large region costs more than the tape, which plans a repeated layer once.
    """

    _latest: object = None
    _repeats = 0
    _has_captured = False

    def run(self, tensors: Tensors, numbers: list[float]) -> Results:
        if self._has_captured and (results := self._try(tensors, numbers)):
            self._latest = None
            return results
        sizes = [tensor.shape for tensor in tensors], numbers
        self._repeats = self._repeats + 1 if sizes == self._latest else 1
        self._latest = sizes
        if self._repeats < _CALLS_OF_A_STEADY_SIZE:
            return self._run_eagerly(tensors, numbers)
        self._has_captured = True
        return super().run(tensors, numbers)
