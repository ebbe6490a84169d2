"""The environment variables, and what follows from them."""

import importlib.util
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from torch_tpu import _hardware, _libtpu

# In the order of the core's Platform.
PLATFORMS = ("cpu", "cuda", "tpu")
_MAX_CPU_DEVICES = 64
_DEFAULT_CACHE_MEBIBYTES = 2048
_MAX_CACHE_MEBIBYTES = 1 << 30
# For each platform but the TPU: the package that holds its plugin, the file, and what to install.
_PLUGIN_PACKAGES = {
    "cpu": ("xla_plugins", "xla_cpu_pjrt/xla_cpu_pjrt.so", "xla-cpu-pjrt"),
    "cuda": ("jax_plugins", "xla_cuda*/xla_cuda_plugin.so", "jax-cuda13-pjrt"),
}


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _choice(name: str, choices: Sequence[str]) -> str:
    """Returns the empty string if the variable is not set."""
    value = _text(name).lower()
    if value and value not in choices:
        raise ValueError(f"{name} is {_text(name)!r}, and must be one of: {', '.join(choices)}")
    return value


def _whole_number(name: str, default: int, lowest: int, highest: int) -> int:
    value = _text(name) or str(default)
    if not (value.isdecimal() and lowest <= int(value) <= highest):
        raise ValueError(
            f"{name} is {value!r}, and must be a whole number from {lowest} to {highest}"
        )
    return int(value)


def is_platform_requested() -> bool:
    return bool(_text("TORCH_TPU_PLATFORM"))


def platform() -> str:
    return _choice("TORCH_TPU_PLATFORM", PLATFORMS) or ("tpu" if _hardware.has_tpu() else "cpu")


def device_count(platform: str) -> int:
    if platform == "cpu":
        return _whole_number("TORCH_TPU_CPU_DEVICES", 1, 1, _MAX_CPU_DEVICES)
    # Without a chip, libtpu would hang while it polls for one.
    if platform == "tpu" and _hardware.has_tpu():
        _libtpu.check_access()
        return len(_hardware.tpu_devices())
    if platform == "cuda" and (count := _hardware.visible_nvidia_gpu_count()):
        return count
    raise RuntimeError(
        f"TORCH_TPU_PLATFORM is {platform!r}, but this machine has no "
        f"{'TPU' if platform == 'tpu' else 'visible NVIDIA GPU'}"
    )


def plugin_path(platform: str) -> Path:
    if chosen := _text("TORCH_TPU_PLUGIN_PATH"):
        return Path(chosen).expanduser().absolute()
    if platform == "tpu":
        return _libtpu.library_path()
    package, pattern, distribution = _PLUGIN_PACKAGES[platform]
    spec = importlib.util.find_spec(package)
    for folder in (spec and spec.submodule_search_locations) or []:
        for path in sorted(Path(folder).glob(pattern), reverse=True):
            return path
    raise RuntimeError(f"the {platform} PJRT plugin is missing: pip install {distribution}")


def cache_bytes() -> int:
    return (
        _whole_number("TORCH_TPU_CACHE_MB", _DEFAULT_CACHE_MEBIBYTES, 0, _MAX_CACHE_MEBIBYTES) << 20
    )


def cache_folder() -> Path | None:
    """Returns None if the disk cache is off, or has no home to live in."""
    shared = _text("TORCH_TPU_TIER3_COMPILATION_CACHE_ROOT")
    if "://" in shared:
        logging.getLogger("torch_tpu").warning(
            f"torch_tpu: the cache {shared} is no folder, and is not used. Mount it first."
        )
        shared = ""
    default = shared or Path(_text("XDG_CACHE_HOME") or "~/.cache", "torch_tpu")
    try:
        folder = Path(_text("TORCH_TPU_CACHE_DIR") or default).expanduser()
    except RuntimeError:
        return None
    return folder if cache_bytes() else None


def _switch(name: str, default: bool) -> bool:
    on, off = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    value = _choice(name, on + off)
    return value in on if value else default


def eager_mode() -> int:
    """The value of the torch.tpu.EagerMode to begin in."""
    fuses = _switch("TORCH_TPU_DEFER_AND_FUSE", True)
    return 2 if _switch("TORCH_TPU_LAUNCH_BLOCKING", False) else int(not fuses)


def forbids_host_fallback() -> bool:
    return _choice("TORCH_TPU_HOST_FALLBACK", ("warn", "error")) == "error"


def wants_tuned_kernels() -> bool:
    return _switch("TORCH_TPU_TUNED_KERNELS", False)


def local_world_size() -> int:
    """PyTorch's device indices end at 127."""
    return min(_whole_number("LOCAL_WORLD_SIZE", 1, 1, 1 << 20), 127)
