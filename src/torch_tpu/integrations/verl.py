"""VeRL's platform for the device, which also gets VeRL's FSDP training engines."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import wrapt
from verl.plugin.platform.platform_base import PlatformBase  # type: ignore[import-not-found]

from torch_tpu import tpu


class Platform(PlatformBase):  # type: ignore[misc]
    device_name = "tpu"
    vendor_name = "google"
    device_module = tpu

    is_available = staticmethod(tpu.is_available)
    current_device = staticmethod(tpu.current_device)
    device_count = staticmethod(tpu.device_count)
    set_device = staticmethod(tpu.set_device)
    synchronize = staticmethod(tpu.synchronize)
    manual_seed = staticmethod(tpu.manual_seed)
    manual_seed_all = staticmethod(tpu.manual_seed_all)
    empty_cache = staticmethod(tpu.empty_cache)

    def communication_backend_name(self) -> str:
        return "tpu_dist"

    def visible_devices_envvar(self) -> str:
        return "TPU_VISIBLE_CHIPS"

    def ray_resource_name(self) -> str:
        return "TPU"

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_TPU_VISIBLE_CHIPS"]

    @contextlib.contextmanager
    def nvtx_range(self, msg: str) -> Iterator[None]:
        with torch.profiler.record_function(msg):
            yield

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def is_ipc_supported(self) -> bool:
        return False

    def set_allocator_settings(self, settings: str) -> None:
        """The plugin's allocator has none."""

    def profiler_start(self) -> None:
        """These two signal Nsight. Use torch.profiler instead."""

    profiler_stop = profiler_start

    def cudart(self) -> None:
        """There is no CUDA runtime."""


def _register_engines(fsdp: Any) -> None:  # noqa: ANN401
    engines = {"language": fsdp.FSDPEngineWithLMHead, "value": fsdp.FSDPEngineWithValueHead}
    for kind, engine in engines.items():
        fsdp.EngineRegistry.register(f"{kind}_model", "fsdp2", "tpu")(engine)


def _prefer_plain_kernels(manager: Any, config: Any) -> None:  # noqa: ANN401
    """VeRL chooses Triton's kernels for any vendor that it does not know."""
    original = config.resolve_fused_kernel_backend

    def resolve(backend: str | None, **options: object) -> object:
        is_ours = backend == "auto" and isinstance(manager.get_platform(), Platform)
        return "torch" if is_ours else original(backend, **options)

    config.resolve_fused_kernel_backend = resolve


def bridge(manager: Any) -> None:  # noqa: ANN401
    manager.PlatformRegistry.register("tpu")(Platform)
    wrapt.register_post_import_hook(_register_engines, "verl.workers.engine.fsdp.transformer_impl")
    prefer_plain = functools.partial(_prefer_plain_kernels, manager)
    wrapt.register_post_import_hook(prefer_plain, "verl.workers.config.model")
