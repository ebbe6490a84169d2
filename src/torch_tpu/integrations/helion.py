"""Helion asks JAX for its devices as it compiles, and JAX would open the chip that we hold."""

import functools
import importlib
from types import ModuleType

import torch
from torch.utils._pytree import tree_leaves


def bridge(library: ModuleType) -> None:
    original = library.BoundKernel.__init__

    @functools.wraps(original)
    def initialize(self: object, kernel: object, args: object, **options: object) -> None:
        if any(isinstance(x, torch.Tensor) and x.device.type == "tpu" for x in tree_leaves(args)):
            # It keeps JAX on the host. Helion itself would import it only to launch.
            importlib.import_module("torch_tpu._internal.pallas.pallas")
        original(self, kernel, args, **options)

    library.BoundKernel.__init__ = initialize
