"""Starting the runtime, which waits until a tpu tensor is first used."""

import contextlib
import functools
import logging
import os
import threading
from typing import TYPE_CHECKING

import torch

from torch_tpu import (
    _interrupts,
    _libtpu,
    _native,
    _optimizer_forms,
    _optimizers,
    _progress,
    _settings,
)

if TYPE_CHECKING:
    from torch_tpu._distributed.job import Job

_first_start = threading.Lock()
_starting = threading.RLock()
_libtpu_failures: list[str] = []


@functools.cache
def devices() -> tuple[str, int]:
    """The platform and its device count. They are fixed at import, since autograd needs them.

    TPU_VISIBLE_CHIPS may still hide some of those devices, until the runtime starts.
    """
    platform = _settings.platform()
    # Under a launcher the process owns one device, which `tpu:LOCAL_RANK` must name too.
    return platform, max(_settings.device_count(platform), _settings.local_world_size())


@functools.cache
def _job() -> "Job | None":
    platform, _ = devices()
    if platform == "cpu":
        return None
    from torch_tpu._distributed import job

    count = _settings.device_count(platform)
    return job.join(_libtpu.visible_devices(count) if platform == "tpu" else list(range(count)))


def _ownership(platform: str, job: "Job | None") -> tuple[int, int, list[int]]:
    """The number of indices, the number of devices behind them, and the core's Cluster."""
    names = torch._C._accelerator_hooks_device_count()
    if not job:
        return names, min(names, _settings.device_count(platform)), []
    return names, 1, [job.own.rank, len(job.members), job.own.chip] if platform == "cuda" else []


def start_runtime() -> None:
    """Several threads may call it at once."""
    with _starting:
        if not _native.library().torch_tpu_is_started():
            _start()


def _start() -> None:
    if _libtpu_failures:
        raise RuntimeError(_libtpu_failures[0])
    try:
        platform, _ = devices()
        _settings.eager_mode()
        is_tuned = _settings.wants_tuned_kernels()
        arguments = (
            _settings.PLATFORMS.index(platform),
            os.fsencode(_settings.plugin_path(platform)),
            os.fsencode(_settings.cache_folder() or ""),
            _settings.cache_bytes(),
            _settings.forbids_host_fallback(),
        )
    except ValueError as error:
        raise RuntimeError(str(error)) from None
    if platform == "cpu" and (neighbours := _settings.local_world_size()) > 1:
        # The plugin's idle threads spin, so each rank starts them only for its share of the cores.
        os.environ.setdefault("PJRT_NPROC", str(max(len(os.sched_getaffinity(0)) // neighbours, 1)))
    job = _job()
    ownership = _ownership(platform, job)
    # First, since a Ctrl-C that comes while the plugin loads is raised as soon as it has.
    if _first_start.acquire(blocking=False):
        _interrupts.watch()
        _optimizers.guard_steps()
        _optimizer_forms.prefer_fused_adam()
        _progress.watch()
        _announce(platform)
    from torch_tpu import _decompositions

    with _libtpu.prepared(job) if platform == "tpu" else contextlib.nullcontext():
        try:
            _native.call("start", *arguments, _decompositions.NAMES, *ownership)
        except RuntimeError as error:
            if platform != "tpu":
                raise
            _libtpu_failures.append(_libtpu.with_advice(str(error)))
            raise RuntimeError(_libtpu_failures[0]) from None
    if is_tuned:
        from torch_tpu._pallas import switch

        switch.turn(True)


def _announce(platform: str) -> None:
    if platform != "tpu" and not _settings.is_platform_requested():
        logging.getLogger("torch_tpu").warning(
            "torch_tpu: this machine has no TPU, so the tpu device runs on XLA's CPU plugin. "
            "Set TORCH_TPU_PLATFORM=cpu to say that you mean it."
        )
