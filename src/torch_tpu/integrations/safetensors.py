"""safetensors knows a fixed list of devices. For ours it reads on the CPU, a tensor at a time."""

import sys
from types import ModuleType
from typing import Any

import torch


class _Moved:
    """An open file or a slice of a tensor, whose tensors arrive on a device."""

    def __init__(self, source: Any, device: torch.device) -> None:  # noqa: ANN401
        self._source, self._device = source, device

    def __getattr__(self, name: str) -> object:
        return getattr(self._source, name)

    def __enter__(self) -> "_Moved":
        self._source.__enter__()
        return self

    def __exit__(self, *failure: object) -> None:
        self._source.__exit__(*failure)

    def __getitem__(self, index: object) -> object:
        return self._source[index].to(self._device)

    def get_tensor(self, name: str) -> object:
        return self._source.get_tensor(name).to(self._device)

    def get_tensors(self) -> dict[str, object]:
        return {name: self.get_tensor(name) for name in self._source.offset_keys()}

    def get_slice(self, name: str) -> "_Moved":
        return _Moved(self._source.get_slice(name), self._device)


def bridge(library: ModuleType) -> None:
    original = library.safe_open

    # It stays a class, since libraries name it in annotations and isinstance.
    class Opener(type):
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original | _Moved)

        def __call__(
            cls, filename: object, framework: str, device: object = "cpu", **options: object
        ) -> object:
            if str(device).partition(":")[0] != "tpu":
                return original(filename, framework, device, **options)
            if framework not in ("pt", "torch", "pytorch"):
                raise ValueError(f"only PyTorch's tensors can be on {device}, not {framework!r}")
            return _Moved(original(filename, framework, **options), torch.device(str(device)))

    opener = Opener("safe_open", (), {"__doc__": original.__doc__, "__wrapped__": original})
    # `import safetensors.torch` may be what imported torch, after it took the name.
    for module in (library, sys.modules.get("safetensors.torch")):
        if module is not None:
            module.safe_open = opener  # type: ignore[attr-defined]
