"""The plugin for vLLM, which finds it by an entry point."""

from torch_tpu.integrations import serving


def find_platform() -> str | None:
    return f"{__name__}.TpuPlatform" if serving.has_device() else None


def __getattr__(name: str) -> type:
    """vLLM would only log an error from `find_platform`, and go on without the device."""
    if name != "TpuPlatform":
        raise AttributeError(name)
    serving.require_release("vllm", "0.36.0")
    from torch_tpu.integrations.vllm.platform import TpuPlatform

    return TpuPlatform
