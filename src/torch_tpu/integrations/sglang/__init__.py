"""The plugin for SGLang, which finds it by two entry points."""

import os

from torch_tpu.integrations import serving

_RELEASE = "sglang", "1.0.1"


def _is_wanted() -> bool:
    return serving.has_device() and os.environ.get("SGLANG_USE_CPU_ENGINE") != "1"


def find_platform() -> str | None:
    return f"{__name__}.TpuPlatform" if _is_wanted() else None


def register_hooks() -> None:
    if _is_wanted():
        serving.require_release(*_RELEASE)
        from torch_tpu.integrations.sglang import hooks

        hooks.register()


def __getattr__(name: str) -> type:
    """SGLang would only log an error from an entry point, and go on without the device."""
    if name != "TpuPlatform":
        raise AttributeError(name)
    serving.require_release(*_RELEASE)
    from torch_tpu.integrations.sglang.platform import TpuPlatform

    return TpuPlatform
