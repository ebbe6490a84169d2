"""`torch.tpu.ops`: the public names of every module in torch_tpu._ops."""

import importlib
import pkgutil

from torch_tpu import _ops

__all__: list[str] = []

for _found in pkgutil.iter_modules(_ops.__path__):
    _module = importlib.import_module(f"{_ops.__name__}.{_found.name}")
    __all__ += _module.__all__
    globals().update({name: getattr(_module, name) for name in _module.__all__})
