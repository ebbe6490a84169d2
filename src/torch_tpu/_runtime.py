"""Starting the runtime, which waits until a tpu tensor is first used."""

import atexit
import functools
import logging
import os
import threading

from torch_tpu import (
    _interrupts,
    _libtpu,
    _native,
    _optimizer_forms,
    _optimizers,
    _progress,
    _settings,
)

_first_start = threading.Lock()
_libtpu_failures: list[str] = []


@functools.cache
def devices() -> tuple[str, int]:
    """The platform and its device count. They are fixed at import, since autograd needs them.

    TPU_VISIBLE_CHIPS may still hide some of those devices, until the runtime starts.
    """
    platform = _settings.platform()
    return platform, _settings.device_count(platform)


def start_runtime() -> None:
    """Several threads may call it at once."""
    if _libtpu_failures:
        raise RuntimeError(_libtpu_failures[0])
    try:
        platform, _ = devices()
        _settings.eager_mode()
        arguments = (
            _settings.PLATFORMS.index(platform),
            os.fsencode(_settings.plugin_path(platform)),
            os.fsencode(_settings.cache_folder() or ""),
            _settings.cache_bytes(),
            _settings.forbids_host_fallback(),
        )
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    if platform == "tpu":
        _libtpu.prepare()
    # First, since a Ctrl-C that comes while the plugin loads is raised as soon as it has.
    if _first_start.acquire(blocking=False):
        _interrupts.watch()
        _optimizers.guard_steps()
        _optimizer_forms.prefer_fused_adam()
        atexit.register(_native.library().torch_tpu_prepare_for_exit)
        _progress.watch()
        _announce(platform)
    from torch_tpu import _decompositions

    try:
        _native.call("start", *arguments, _decompositions.NAMES)
    except RuntimeError as error:
        if platform != "tpu":
            raise
        _libtpu_failures.append(_libtpu.with_advice(str(error)))
        raise RuntimeError(_libtpu_failures[0]) from None


def _announce(platform: str) -> None:
    if platform != "tpu" and not _settings.is_platform_requested():
        logging.getLogger("torch_tpu").warning(
            "torch_tpu: this machine has no TPU, so the tpu device runs on XLA's CPU plugin. "
            "Set TORCH_TPU_PLATFORM=cpu to say that you mean it."
        )
