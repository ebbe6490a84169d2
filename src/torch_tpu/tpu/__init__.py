"""`torch.tpu`: the calls that `torch.cuda` has, and the device's own."""

import ctypes
import importlib
import itertools
import sys
import types

import torch

from torch_tpu import _native
from torch_tpu.tpu import (
    compiler,
    devices,
    memory,
    modes,
    numbers,
    profiler,
    properties,
    random,
    streams,
)
from torch_tpu.tpu.devices import *  # noqa: F403
from torch_tpu.tpu.memory import *  # noqa: F403
from torch_tpu.tpu.modes import *  # noqa: F403
from torch_tpu.tpu.numbers import *  # noqa: F403
from torch_tpu.tpu.properties import *  # noqa: F403
from torch_tpu.tpu.random import *  # noqa: F403
from torch_tpu.tpu.streams import *  # noqa: F403

# `import torch.tpu.random` would otherwise run that file again, as a second module.
for _module in (compiler, devices, memory, modes, numbers, profiler, properties, random, streams):
    sys.modules[_module.__name__.replace("torch_tpu", "torch", 1)] = _module


def __getattr__(name: str) -> object:
    """These are too slow to load at `import torch`. They only gather names from elsewhere."""
    if name == "topology_aware_mesh":
        return importlib.import_module(f"{__name__}.distributed").topology_aware_mesh
    if name in ("distributed", "ops", "pallas"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'torch.tpu' has no attribute {name!r}")


def stats() -> dict[str, float]:
    """Returns the counters since the process began."""
    counters: dict[str, float] = {}
    value = ctypes.c_int64()
    for index in itertools.count():
        name = _native.library().torch_tpu_counter(index, value)
        if name is None:
            break
        counters[name.decode()] = value.value
    counters["compile_seconds"] = counters.pop("compile_nanoseconds") / 1e9
    return counters


def _lazy_init() -> None:
    """Until it has called this, PyTorch 2.11 skips `synchronize`. The runtime starts by itself."""


def _is_in_bad_fork() -> bool:
    """torch.manual_seed asks this. Seeding touches no runtime, so it is always safe."""
    return False


class _Module(types.ModuleType):
    """Gives the module attributes that are computed, or assignable."""

    @property
    def _initialized(self) -> bool:
        """Without this, activation checkpointing would not restore our random state."""
        return devices.is_initialized()

    @property
    def eager_mode(self) -> modes.EagerMode:
        return modes.current()

    @eager_mode.setter
    def eager_mode(self, mode: modes.EagerMode) -> None:
        modes.switch_to(mode)

    @property
    def allow_excess_precision(self) -> bool:
        """Whether fused operators may skip the rounding between them."""
        return numbers.allows_excess_precision()

    @allow_excess_precision.setter
    def allow_excess_precision(self, allows: bool) -> None:
        numbers.set_excess_precision(allows)

    @property
    def default_generators(self) -> tuple[torch.Generator, ...]:
        return random.generators()


sys.modules[__name__].__class__ = _Module
