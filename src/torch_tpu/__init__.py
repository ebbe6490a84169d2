"""Google's TPU as a native PyTorch device. `import torch` loads it, as `torch.tpu`."""

import importlib

__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """`explain` and `compare` load at their first use, to keep `import torch` short."""
    if name not in ("explain", "compare"):
        raise AttributeError(f"module 'torch_tpu' has no attribute {name!r}")
    return getattr(importlib.import_module(f"torch_tpu._tools.{name}"), name)
