"""The entry point that `import torch` calls. It never fails, and starts nothing."""

import atexit
import contextlib
import functools
import types
from typing import Any, NoReturn

import torch
from torch.utils import backend_registration

from torch_tpu import (
    _distributed,
    _hardware,
    _interrupts,
    _native,
    _optimizer_forms,
    _optimizers,
    _runtime,
    _settings,
    integrations,
)


def _is_wanted() -> bool:
    # PyTorch has one accelerator a process, and ours would displace CUDA.
    return _settings.is_platform_requested() or _hardware.has_tpu() or not _hardware.has_gpu()


class _Unusable(types.ModuleType):
    """Stands in for torch.tpu when the compiled library cannot load, to say why at first use."""

    def __init__(self, reason: str) -> None:
        super().__init__("torch.tpu")
        self._reason = reason

    def _lazy_init(self) -> NoReturn:
        raise RuntimeError(self._reason)

    init = platform = stats = _lazy_init

    def is_available(self) -> bool:
        return False

    is_initialized = _is_in_bad_fork = is_available

    def device_count(self) -> int:
        return 0

    def manual_seed_all(self, seed: int) -> None:
        """There is no device to seed."""


def _device_module() -> types.ModuleType:
    try:
        library = _native.library()
    except (OSError, RuntimeError) as error:
        return _Unusable(str(error))
    # With a bad setting the device still appears, so that its first use raises the cause and no
    # program moves to the CPU unnoticed.
    platform, device_count = "", 1
    with contextlib.suppress(ValueError, RuntimeError):
        platform, device_count = _runtime.devices()
        library.torch_tpu_set_mode(_settings.eager_mode())
    if failure := library.torch_tpu_register(device_count, platform == "tpu"):
        return _Unusable(failure.decode(errors="replace"))
    _native.register_callbacks(
        _runtime.start_runtime,
        _interrupts.run_signal_handlers,
        _interrupts.interrupt_backward,
        _optimizers.drop_unfinished_state,
    )
    # Handlers run newest first, so later ones, such as a process group's, still have the device.
    atexit.register(library.torch_tpu_prepare_for_exit)
    _distributed.register()
    from torch_tpu import tpu

    return tpu


def _swap_bytes_on_the_host() -> None:
    # PyTorch would read the storage's address, and crash.
    original = torch.UntypedStorage.byteswap

    @functools.wraps(original)
    def byteswap(storage: Any, dtype: torch.dtype) -> None:  # noqa: ANN401
        on_host = storage.cpu() if storage.device.type == "tpu" else storage
        original(on_host, dtype)  # type: ignore[no-untyped-call]
        if on_host is not storage:
            storage.copy_(on_host)

    torch.UntypedStorage.byteswap = byteswap  # type: ignore[method-assign]


def load() -> None:
    """Registers the tpu device, unless it or another backend already has PyTorch's one slot."""
    if torch._C._get_privateuse1_backend_name() != "privateuseone" or not _is_wanted():
        return
    backend_registration.rename_privateuse1_backend("tpu")
    torch._register_device_module("tpu", _device_module())
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    _swap_bytes_on_the_host()
    _optimizer_forms.prefer_plain_loops()
    integrations.bridge_on_import()
