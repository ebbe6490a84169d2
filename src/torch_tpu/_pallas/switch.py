"""The one switch for JAX's tuned TPU kernels."""

import importlib
from types import ModuleType

import torch

_routes: list[torch.library.Library] = []


def module_that_needs_jax(name: str) -> ModuleType:
    try:
        return importlib.import_module(f"torch_tpu._pallas.{name}")
    except ModuleNotFoundError as error:
        if error.name not in ("jax", "jaxlib"):
            raise
        raise ModuleNotFoundError(
            "this needs JAX: pip install 'torch-tpu-c[pallas]'", name=error.name
        ) from None


def uses_tuned_kernels() -> bool:
    """Whether attention and grouped products go to JAX's tuned TPU kernels."""
    return bool(_routes)


class tuned_kernels:
    """Turns those kernels on or off for the whole process: for good, or for a `with` block."""

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(f"tuned_kernels takes True or False, not {enabled!r}")
        torch.empty(0, device="tpu")  # The routes replace kernels that come with the runtime.
        self._previous = uses_tuned_kernels()
        turn(enabled)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *failure: object) -> None:
        turn(self._previous)


def turn(on: bool) -> None:
    if on and not _routes:
        _routes.extend(module_that_needs_jax("routes").install())
    while _routes and not on:
        _routes.pop()._destroy()  # type: ignore[no-untyped-call]
