"""Finding and choosing devices."""

import contextlib
import threading

import torch

from torch_tpu import _native, _runtime

__all__ = [
    "current_device",
    "device",
    "device_count",
    "device_of",
    "init",
    "is_available",
    "is_initialized",
    "platform",
    "set_device",
    "synchronize",
]

DeviceLike = torch.device | str | int | None

_was_set = threading.Event()


def index_of(device: DeviceLike) -> int:
    """None, and a device without an index, mean the current one."""
    if isinstance(device, int):
        index = device
    else:
        resolved = torch.device(device or "tpu")
        if resolved.type != "tpu":
            raise ValueError(f"expected a tpu device, not {resolved}")
        index = current_device() if resolved.index is None else resolved.index
    if not 0 <= index < device_count():
        raise RuntimeError(f"there is no tpu:{index}, since the device count is {device_count()}")
    return index


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    """Whether the runtime has started, which it does at the first tpu tensor, or a device is set.

    As on CUDA, PyTorch takes "tpu" to mean the current device only if this is true.
    """
    return _was_set.is_set() or bool(_native.library().torch_tpu_is_started())


def init() -> None:
    """Starts the runtime now."""
    _runtime.start_runtime()


def platform() -> str:
    """What the device runs on: "tpu", "cuda" or "cpu"."""
    return _runtime.devices()[0]


def device_count() -> int:
    return torch._C._accelerator_hooks_device_count()


def current_device() -> int:
    return torch._C._accelerator_hooks_get_current_device()


def set_device(device: DeviceLike) -> None:
    """As on CUDA, a negative index does nothing."""
    if not (isinstance(device, int) and device < 0):
        torch._C._accelerator_hooks_set_current_device(index_of(device))
        _was_set.set()


def device(device: DeviceLike) -> contextlib.AbstractContextManager[None]:
    """Makes a device the current one for a `with` block. None or a negative index does nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        return contextlib.nullcontext()
    return torch.accelerator.device_index(index_of(device))


def device_of(obj: torch.Tensor | torch.UntypedStorage) -> contextlib.AbstractContextManager[None]:
    """Makes the object's device the current one for a `with` block, if it is a tpu."""
    return device(obj.device if obj.device.type == "tpu" else None)


def synchronize(device: DeviceLike = None) -> None:
    """Runs all that is recorded, waits for it, and raises any late error."""
    torch.accelerator.synchronize(index_of(device))
