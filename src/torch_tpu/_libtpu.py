"""All that starting on a real TPU needs. It has run only on a simulation."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch_tpu
from torch_tpu import _hardware

if TYPE_CHECKING:
    from torch_tpu._distributed.job import Job

_FIRST_PORT = 8476
OLDEST_RELEASE = "0.0.50"
# libtpu prefers the first. csrc/binding/device.cpp counts them in the same order.
_VISIBILITY = ("TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES")
# torch_xla and Google's TorchTPU both turn it off, against a hang.
_LAUNCH_BARRIER = "--xla_tpu_use_enhanced_launch_barrier"


def release(distribution: str = "libtpu") -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(distribution)
    return None


def _numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", text)]


def listed_in(variable: str) -> list[str]:
    """Commas or spaces separate its items."""
    return os.environ.get(variable, "").replace(",", " ").split()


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


def _placement(visible: list[int], own_bounds: str, process_bounds: str) -> dict[str, str]:
    return {
        **dict.fromkeys(_VISIBILITY, ",".join(map(str, visible))),
        **dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS"), own_bounds),
        **dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS"), process_bounds),
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }


def _placement_alone(chip: _hardware.Chip, visible: list[int]) -> dict[str, str]:
    """The visible devices become a slice of their own, beside other processes' slices."""
    bounds = os.environ.get("TPU_CHIPS_PER_PROCESS_BOUNDS") or chip.topology(len(visible))
    if not bounds:
        raise RuntimeError(
            f"{len(visible)} devices of a {chip.version.value} form no topology: make 1, 2 or 4 "
            "visible, or set TPU_CHIPS_PER_PROCESS_BOUNDS"
        )
    return _placement(visible, bounds, chip.topology(1))


def slice_topology(chip: _hardware.Chip, size: int) -> str:
    """What the user or Kubernetes says, if it has that many devices, and else the usual one."""
    for name in ("TORCH_TPU_TOPOLOGY", "TPU_TOPOLOGY"):
        sides = _numbers_in(os.environ.get(name, ""))
        sides += [1] * (3 - len(sides)) + [chip.devices] * (len(sides) < 4 and chip.devices > 1)
        if os.environ.get(name, "").strip() and math.prod(sides) == size:
            return ",".join(map(str, sides))
        if name == "TORCH_TPU_TOPOLOGY" and os.environ.get(name, "").strip():
            raise RuntimeError(f"{name} has {math.prod(sides)} devices, and the job {size} ranks")
    if not (topology := chip.topology(size)):
        raise RuntimeError(
            f"{size} devices of a {chip.version.value} form no usual topology: start a process "
            "for each device, or set TORCH_TPU_TOPOLOGY"
        )
    return topology


def process_addresses(places: list[tuple[str, int]]) -> str:
    """A place is a host and a chip. Jobs that share a host differ in chips, and so in ports."""
    text = os.environ.get("TORCH_TPU_BASE_PORT", "").strip() or str(_FIRST_PORT)
    if not (text.isdecimal() and 0 < int(text) < 65000):
        raise RuntimeError(f"TORCH_TPU_BASE_PORT is {text!r}, and must be a port")
    is_one_host = len({host for host, _ in places}) == 1
    return ",".join(f"{'localhost' if is_one_host else h}:{int(text) + chip}" for h, chip in places)


def _placement_in_job(chip: _hardware.Chip, job: "Job") -> dict[str, str]:
    if os.environ.get("MEGASCALE_NUM_SLICES", "1").strip() not in ("", "1"):
        raise RuntimeError("torch_tpu runs a job on one slice, and MEGASCALE_NUM_SLICES is not 1")
    size, task = len(job.members), job.members.index(job.own)
    addresses = process_addresses([(member.host, member.chip) for member in job.members]).split(",")
    if given := listed_in("TORCH_TPU_SLICEBUILDER_ADDRESSES"):
        if len(given) != size:
            raise RuntimeError(
                f"TORCH_TPU_SLICEBUILDER_ADDRESSES has {len(given)} addresses for {size} ranks"
            )
        addresses = given
    return _placement([job.own.chip], chip.topology(1), slice_topology(chip, size)) | {
        "CLOUD_TPU_TASK_ID": str(task),
        "TPU_PROCESS_ADDRESSES": ",".join(addresses),
        "TPU_PROCESS_PORT": addresses[task].rpartition(":")[2],
        "SKIP_MEGASCALE_PJRT_CLIENT": "true",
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


def _set_lasting_variables() -> None:
    if not os.environ.get("TPU_PREMAPPED_BUFFER_SIZE", "0").strip().isdecimal():
        raise RuntimeError("TPU_PREMAPPED_BUFFER_SIZE must be a number of bytes")
    flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    # Importing JAX turns the barrier on, and names JAX as the platform.
    if os.environ.get("TPU_ML_PLATFORM") == "JAX":
        flags = flags.replace(f"{_LAUNCH_BARRIER}=true", "")
    if _LAUNCH_BARRIER not in flags:
        os.environ["LIBTPU_INIT_ARGS"] = f"{flags} {_LAUNCH_BARRIER}=false".strip()
    defaults = {
        "GRPC_VERBOSITY": "ERROR",
        "TPU_ML_PLATFORM": "torch-tpu-c",
        "TPU_ML_PLATFORM_VERSION": torch_tpu.__version__,
    }
    os.environ.update({n: v for n, v in defaults.items() if not os.environ.get(n, "").strip()})


@contextlib.contextmanager
def prepared(job: "Job | None" = None) -> Iterator[None]:
    """Sets what libtpu reads as it starts. Children must not inherit this process's place."""
    check_access()
    devices = _hardware.tpu_devices()
    visible = visible_devices(len(devices))
    _set_lasting_variables()
    placement = {}
    # A machine's own variables describe a process that has the whole host, so a job's replace them.
    if job:
        placement = _placement_in_job(devices[0].chip, job)
    elif len(visible) < len(devices):
        placement = {
            name: value
            for name, value in _placement_alone(devices[0].chip, visible).items()
            if name in _VISIBILITY or not os.environ.get(name, "").strip()
        }
    earlier = {name: os.environ[name] for name in placement if name in os.environ}
    os.environ.update(placement)
    try:
        yield
    finally:
        for name in placement:
            os.environ.pop(name, None)
        os.environ.update(earlier)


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
