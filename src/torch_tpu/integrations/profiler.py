"""PyTorch's profiler has no way to add a device's events that every supported release shares."""

import functools
import importlib
from types import ModuleType
from typing import Any


def bridge(library: ModuleType) -> None:
    original = library.profile.__init__

    @functools.wraps(original)
    def initialize(self: Any, *args: object, **kwargs: object) -> None:  # noqa: ANN401
        is_for_tpu = kwargs.get("use_device") == "tpu"
        original(self, *args, **(kwargs | {"use_cpu": True} if is_for_tpu else kwargs))
        if is_for_tpu and type(self) is library.profile:
            self.__class__ = importlib.import_module("torch_tpu.tpu.profiler").Profile
            self.profiler_kind = library.ProfilerState.KINETO
            self.kineto_activities = {library.ProfilerActivity.CPU}

    library.profile.__init__ = initialize
    library.ProfilerActivity.TPU = library.ProfilerActivity.PrivateUse1
