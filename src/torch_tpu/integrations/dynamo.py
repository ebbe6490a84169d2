"""Tells Dynamo which of torch.tpu's calls are about streams, events and devices."""

from types import ModuleType

import torch

_FUNCTIONS = (
    "current_device set_device device_count is_available stream current_stream set_stream "
    "synchronize get_device_properties is_bf16_supported memory_allocated"
)
_CLASSES = "device Event Stream"


def bridge(library: ModuleType) -> None:
    if not torch.tpu.is_available():
        return
    members = {name: staticmethod(getattr(torch.tpu, name)) for name in _FUNCTIONS.split()}
    members |= {name: getattr(torch.tpu, name) for name in _CLASSES.split()}
    interface = type("TpuInterface", (library.DeviceInterface,), members)
    for name in ("tpu", *(f"tpu:{index}" for index in range(torch.tpu.device_count()))):
        library.register_interface_for_device(name, interface)
