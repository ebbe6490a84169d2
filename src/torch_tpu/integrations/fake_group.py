"""Lets PyTorch's fake process group, with which trainers rehearse a job, take the device."""

from types import ModuleType


def bridge(library: ModuleType) -> None:
    library.dist.Backend.backend_capability["fake"].append("tpu")
