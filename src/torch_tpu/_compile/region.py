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

_names = itertools.count(1)


class Region:
    def __init__(
        self, code: Callable[..., Results], device: int, result_count: int, is_exact: bool
    ) -> None:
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
        return results or self._code(*tensors, *numbers)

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
                results, integers = self._code(*stand_ins, *numbers)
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
