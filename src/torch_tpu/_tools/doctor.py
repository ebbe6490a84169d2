"""Looks over the installation, and says how to fix what is wrong."""

import collections
import dataclasses
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import torch_tpu
from torch_tpu import _hardware, _libtpu, _settings
from torch_tpu._tools.cache import cache_use

_SECONDS_TO_START = 120
_FIRST_USE = """
import torch
assert (torch.ones(2, device="tpu") + 1).tolist() == [2, 2], "1 + 1 is not 2"
chip = torch.tpu.get_device_properties()
print(f"{torch.tpu.device_count()} x {chip.name}, {chip.total_memory / 2**30:.1f} GiB each")
"""


@dataclasses.dataclass
class Check:
    name: str
    detail: str
    status: str = "ok"
    """Or "note", or "problem"."""
    fix: str = ""


@dataclasses.dataclass
class Diagnosis:
    checks: list[Check]

    @property
    def has_problem(self) -> bool:
        return any(check.status == "problem" for check in self.checks)

    def __str__(self) -> str:
        return "\n".join(
            f"{check.status:8}{check.name}: {check.detail}"
            + (check.fix and f"\n{'':8}Fix: {check.fix}")
            for check in self.checks
        )


def _versions() -> Iterator[Check]:
    others = {name: _libtpu.release(name) for name in ("libtpu", "xla-cpu-pjrt", "transformers")}
    releases = {"torch_tpu": torch_tpu.__version__, "torch": torch.__version__, **others}
    listed = ", ".join(f"{name} {release}" for name, release in releases.items() if release)
    yield Check("versions", f"{listed}, Python {platform.python_version()}, {platform.platform()}")
    settings = [
        f"{name}={value!r}"
        for name, value in sorted(os.environ.items())
        if name.startswith(("TORCH_TPU_", "TPU_VISIBLE_", "TPU_LIBRARY_", "LIBTPU_", "XLA_FLAGS"))
    ]
    yield Check("settings", " ".join(settings) or "none")


def _chips() -> Iterator[Check]:
    if not _hardware.has_tpu():
        yield Check(
            "chips", "no TPU on the PCI bus", "note", "none needed to develop on the CPU plugin"
        )
        return
    _libtpu.check_access()
    kinds = collections.Counter(device.chip.version.value for device in _hardware.tpu_devices())
    yield Check("chips", ", ".join(f"{count} devices of {kind}" for kind, count in kinds.items()))
    if holders := _libtpu.holders():
        fix = "end it, or choose other chips with TPU_VISIBLE_CHIPS"
        yield Check("chips", f"in use by the process {', '.join(holders)}", "note", fix)
    pages = _hardware.ROOT / "sys/kernel/mm/transparent_hugepage/enabled"
    if pages.exists() and "[always]" not in pages.read_text():
        detail = "transparent huge pages are off, so libtpu starts and stops slowly"
        yield Check("chips", detail, "note", f"echo always | sudo tee {pages}")


def _plugin() -> Iterator[Check]:
    chosen = _settings.platform()
    yield Check("plugin", f"{chosen}, from {_settings.plugin_path(chosen)}")


def _cache() -> Iterator[Check]:
    use = cache_use()
    folder = Path(use.folder or ".").absolute()
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if use.folder and not (existing.is_dir() and os.access(existing, os.W_OK)):
        detail = f"{folder} cannot be written, so every run compiles again"
        yield Check("cache", detail, "problem", "set TORCH_TPU_CACHE_DIR to a folder of your own")
    else:
        yield Check("cache", str(use))


def _conflicts() -> Iterator[Check]:
    if _libtpu.release("torch-tpu"):
        detail = "Google's torch-tpu is installed, and both packages are named torch_tpu"
        fix = "pip uninstall torch-tpu, then reinstall torch-tpu-c"
        yield Check("conflicts", detail, "problem", fix)
    if _libtpu.release("torch-xla"):
        detail = (
            "torch_xla is installed. Transformers and Accelerate prefer it, and it takes the TPU"
        )
        yield Check("conflicts", detail, "problem", "pip uninstall torch-xla")
    owner = torch._C._get_privateuse1_backend_name()
    if owner not in ("tpu", "privateuseone"):
        detail = f"the {owner} backend has PyTorch's one slot for a device"
        yield Check("conflicts", detail, "problem", "uninstall it")
    elif os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") != "1":
        detail = "TORCH_DEVICE_BACKEND_AUTOLOAD keeps the device from loading"
        yield Check("conflicts", detail, "problem", "unset it")
    elif _hardware.has_gpu() and owner != "tpu":
        detail = (
            "there is a GPU and no TPU, so the device is left out and CUDA stays the accelerator"
        )
        yield Check("conflicts", detail, "problem", "set TORCH_TPU_PLATFORM to cuda or cpu")
    elif _hardware.has_gpu():
        detail = "there is a GPU, but libraries that choose a device will choose tpu"
        yield Check("conflicts", detail, "note", 'name "cuda" where you want it')


def _start() -> Iterator[Check]:
    """In a process of its own, since a plugin may hang or abort, and keeps its chips."""
    try:
        command = [sys.executable, "-c", _FIRST_USE]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_START)
    except subprocess.TimeoutExpired:
        fix = "on a slice of several hosts, set TPU_VISIBLE_CHIPS=0 to use one chip alone"
        yield Check("start", f"no answer in {_SECONDS_TO_START} s", "problem", fix)
        return
    if done.returncode:
        raise RuntimeError((done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    yield Check("start", done.stdout.strip())


def _run(look: Callable[[], Iterator[Check]]) -> list[Check]:
    """The runtime's own errors say what to do."""
    try:
        return list(look())
    except (RuntimeError, ValueError, OSError) as error:
        return [Check(look.__name__.strip("_"), str(error), "problem")]


def _tuned_kernels() -> Iterator[Check]:
    """They are off by default, so their failure is a problem only for who turns them on."""
    from torch_tpu._tools.routes import compare_routes

    try:
        for line in compare_routes():
            yield Check("tuned kernels", line)
    except ModuleNotFoundError as error:
        yield Check("tuned kernels", f"not checked, since {error}", "note")
    except RuntimeError as error:
        status = "problem" if _settings.wants_tuned_kernels() else "note"
        yield Check("tuned kernels", str(error), status, "leave TORCH_TPU_TUNED_KERNELS unset")


def diagnose(selftest: bool = False) -> Diagnosis:
    looks = (_versions, _chips, _plugin, _cache, _conflicts, _start)
    diagnosis = Diagnosis([check for look in looks for check in _run(look)])
    if selftest and diagnosis.checks[-1].status == "ok":
        from torch_tpu._tools.selftest import run_cases

        summary, failures = run_cases()
        fix = "paste this report into a bug report" if failures else ""
        diagnosis.checks += [Check(name, problem, "problem") for name, problem in failures.items()]
        diagnosis.checks.append(Check("selftest", summary, "problem" if failures else "ok", fix))
        if torch.tpu.platform() == "tpu":  # type: ignore[attr-defined]
            diagnosis.checks += _tuned_kernels()
    return diagnosis
