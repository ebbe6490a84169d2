"""Tells Dynamo which of torch.tpu's calls are about streams, events and devices."""

import sys
from types import ModuleType

_FUNCTIONS = (
    "current_device set_device device_count is_available stream current_stream set_stream "
    "synchronize get_device_properties is_bf16_supported memory_allocated"
)
_CLASSES = "device Event Stream"


def bridge(library: ModuleType) -> None:
    device = sys.modules["torch.tpu"]
    if not device.is_available():
        return
    members = {name: staticmethod(getattr(device, name)) for name in _FUNCTIONS.split()}
    members |= {name: getattr(device, name) for name in _CLASSES.split()}
    interface = type("TpuInterface", (library.DeviceInterface,), members)
    for name in ("tpu", *(f"tpu:{index}" for index in range(device.device_count()))):
        library.register_interface_for_device(name, interface)
