"""Lets PyTorch's fake process group, with which trainers rehearse a job, take the device."""

import functools
from types import ModuleType


def bridge(library: ModuleType) -> None:
    """That backend is registered on demand, with a fixed list of devices."""
    original = library.Backend.register_backend

    @functools.wraps(original)
    def register_backend(name: str, *args: object, **options: object) -> None:
        original(name, *args, **options)
        if name == "fake":
            library.Backend.backend_capability[name].append("tpu")

    library.Backend.register_backend = staticmethod(register_backend)
