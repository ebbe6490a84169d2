"""All that starting on a real TPU needs. It has run only on a simulation."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
import re
from pathlib import Path

import torch_tpu
from torch_tpu import _hardware

OLDEST_RELEASE = "0.0.50"
# libtpu prefers the first. csrc/binding/device.cpp counts them in the same order.
_VISIBILITY = ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
# torch_xla and Google's TorchTPU both turn it off, against a hang.
_LAUNCH_BARRIER = "--xla_tpu_use_enhanced_launch_barrier"


def release() -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version("libtpu")
    return None


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", text)]


def library_path() -> Path:
    if chosen := os.environ.get("TPU_LIBRARY_PATH", "").strip():
        return Path(chosen).expanduser().absolute()
    advice = f"pip install 'libtpu>={OLDEST_RELEASE}'"
    if importlib.util.find_spec("libtpu") is None:
        raise RuntimeError(f"this machine has a TPU, but libtpu is missing: {advice}")
    if _numbers_in(release() or OLDEST_RELEASE) < _numbers_in(OLDEST_RELEASE):
        raise RuntimeError(f"libtpu {release()} is too old: {advice}")
    return Path(importlib.import_module("libtpu").get_library_path())


def visible_devices(count: int) -> list[int]:
    chosen = {}
    for name in _VISIBILITY:
        if text := os.environ.get(name, "").strip():
            listed = chosen[name] = _numbers_in(text)
            is_list = re.fullmatch(r"[0-9]+(\s*,\s*[0-9]+)*,?", text)
            if not is_list or max(listed) >= count or len(set(listed)) < len(listed):
                raise RuntimeError(
                    f"{name} is {text!r}, and must list different numbers from 0 to {count - 1}"
                )
    first, *others = chosen.values() or [list(range(count))]
    if others and others[0] != first:
        raise RuntimeError(f"{' and '.join(_VISIBILITY)} differ: unset one of them")
    return first


def _variables_for_subset(chip: _hardware.Chip, visible: list[int]) -> dict[str, str]:
    """The visible devices become a slice of their own, beside other processes' slices."""
    whole = "1,1,1,1" if chip.devices > 1 else "1,1,1"
    bounds = ({1: whole, 2: "1,2,1"} | chip.topologies).get(len(visible))
    if not (bounds := os.environ.get("TPU_CHIPS_PER_PROCESS_BOUNDS", bounds)):
        raise RuntimeError(
            f"{len(visible)} devices of a {chip.version.value} form no topology: make 1, 2 or 4 "
            "visible, or set TPU_CHIPS_PER_PROCESS_BOUNDS"
        )
    return {
        **dict.fromkeys(_VISIBILITY, ",".join(map(str, visible))),
        **dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"), bounds),
        **dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"), whole),
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }


def check_access() -> None:
    if not (devices := _hardware.tpu_devices()):
        raise RuntimeError(
            "the PCI bus has a TPU, but /dev/vfio has no file for it: give a container the files "
            "with --device or --privileged, or set TORCH_TPU_PLATFORM=cpu"
        )
    for device in devices:
        if not os.access(device.file, os.R_OK | os.W_OK):
            raise RuntimeError(
                f"this user may not open the TPU's {device.file}: "
                f"sudo chmod a+rw {device.file.parent}/*"
            )


def prepare() -> None:
    """Sets what libtpu reads as it loads, wherever the user has not."""
    check_access()
    devices = _hardware.tpu_devices()
    visible = visible_devices(len(devices))
    if not os.environ.get("TPU_PREMAPPED_BUFFER_SIZE", "0").strip().isdecimal():
        raise RuntimeError("TPU_PREMAPPED_BUFFER_SIZE must be a number of bytes")
    variables = {
        "GRPC_VERBOSITY": "ERROR",
        "TPU_ML_PLATFORM": "torch-tpu-c",
        "TPU_ML_PLATFORM_VERSION": torch_tpu.__version__,
    }
    if len(visible) < len(devices):
        variables |= _variables_for_subset(devices[0].chip, visible)
    for name, value in variables.items():
        if not os.environ.get(name, "").strip() or name in _VISIBILITY:
            os.environ[name] = value
    if _LAUNCH_BARRIER not in (flags := os.environ.get("LIBTPU_INIT_ARGS", "")):
        os.environ["LIBTPU_INIT_ARGS"] = f"{flags} {_LAUNCH_BARRIER}=false".strip()


def holders() -> list[str]:
    """The other processes that have a TPU open, as far as this user may see."""
    files = {str(device.file) for device in _hardware.tpu_devices()}
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            opened = {os.path.realpath(link) for link in (process / "fd").iterdir()}
            if process.name != str(os.getpid()) and files & opened:
                found.append(f"{process.name} ({(process / 'comm').read_text().strip()})")
    return found


def with_advice(failure: str) -> str:
    if re.search("busy|already in use|lockfile", failure):
        who = ", ".join(holders()) or "of another user, which `sudo lsof /dev/vfio/*` shows"
        failure = (
            f"the TPU is held by the process {who}. A chip serves one process: end that one, or "
            f"give each its own chips with TPU_VISIBLE_CHIPS. libtpu said: {failure}"
        )
    return f"{failure}. libtpu starts once, so try again in a new process"
