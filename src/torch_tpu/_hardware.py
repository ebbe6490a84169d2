"""Which accelerators the machine has."""

import contextlib
import enum
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

ROOT = Path("/")

_GOOGLE = "0x1ae0"


class TpuVersion(enum.Enum):
    V5E = "TPU v5e"
    V5P = "TPU v5p"
    V6E = "TPU v6e"
    V7 = "TPU v7"
    V8I = "TPU v8i"
    V8T = "TPU v8t"


class Chip(NamedTuple):
    version: TpuVersion
    devices: int
    hbm_bytes: int
    bf16_flops: float
    topologies: dict[int, str]
    """By the number of devices on one host."""

    def topology(self, devices: int) -> str:
        """Empty if there is no usual one. A slice grows by doubling its shortest side."""
        known = {1: "1,1,1,1"} if self.devices > 1 else {2: "1,2,1"}
        known |= self.topologies
        count = max(known)
        sides = [int(side) for side in known[count].split(",")]
        growing = range(2 if self.topologies is _FLAT else 3)
        while count < devices:
            sides[min(reversed(growing), key=sides.__getitem__)] *= 2
            count *= 2
        return ",".join(map(str, sides)) if count == devices else known.get(devices, "")


_FLAT = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}
_CUBIC = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
# By PCI id. Google's other PCI devices share the vendor.
_CHIPS = {
    "0x0062": Chip(TpuVersion.V5P, 1, 95 << 30, 459e12, _CUBIC | {8: "2,2,2"}),
    "0x0063": Chip(TpuVersion.V5E, 1, 16 << 30, 197e12, _FLAT),
    "0x006f": Chip(TpuVersion.V6E, 1, 32 << 30, 918e12, _FLAT),
    "0x0076": Chip(
        TpuVersion.V7, 2, 192 << 30, 2307e12, {2: "1,1,1,2", 4: "1,2,1,2", 8: "2,2,1,2"}
    ),
    "0x007c": Chip(TpuVersion.V8T, 1, 231 * 10**9, 996.1e12, _CUBIC),
    "0x0083": Chip(
        TpuVersion.V8I, 2, 309 * 10**9, 1101e12, {2: "1,1,1,2", 4: "2,1,1,2", 8: "4,1,1,2"}
    ),
}


_OLDER_CHIPS = ("0x0027", "0x0056", "0x005e")


class TpuDevice(NamedTuple):
    chip: Chip
    file: Path


def _google_functions() -> list[tuple[Path, str]]:
    """Each one's folder and id."""
    found = []
    for folder in sorted(ROOT.glob("sys/bus/pci/devices/*")):
        with contextlib.suppress(OSError):
            if (folder / "vendor").read_text().strip() == _GOOGLE:
                found.append((folder, (folder / "device").read_text().strip()))
    return found


def has_tpu() -> bool:
    """Also one that cannot be used, which must be an error and no quiet move to the CPU."""
    return any(pci_id in (*_CHIPS, *_OLDER_CHIPS) for _, pci_id in _google_functions())


def tpu_devices() -> list[TpuDevice]:
    """Those that have a device file. A container sees the whole bus, but only its own files."""
    devices = []
    for folder, pci_id in _google_functions():
        if pci_id in _OLDER_CHIPS:
            raise RuntimeError(
                "this TPU is older than v5e, the oldest that torch_tpu supports: use torch_xla, "
                "or set TORCH_TPU_PLATFORM=cpu"
            )
        file = ROOT / "dev/vfio" / (folder / "iommu_group").resolve().name
        if pci_id in _CHIPS and file.exists():
            devices.append(TpuDevice(_CHIPS[pci_id], file))
    return devices


def nvidia_gpu_count() -> int:
    """Counts the NVIDIA GPUs that this process may open."""
    return len(list(ROOT.glob("dev/nvidia[0-9]*")))


def visible_nvidia_gpu_count() -> int:
    """Counts those that CUDA_VISIBLE_DEVICES leaves. CUDA stops at an index that is too high."""
    import torch

    count = nvidia_gpu_count()
    names: Iterable[int | str] = torch.cuda._parse_visible_devices()[:count]
    return len(list(itertools.takewhile(lambda name: isinstance(name, str) or name < count, names)))


def has_gpu() -> bool:
    """Whether there is a GPU from NVIDIA or AMD, or one that WSL passes through."""
    return nvidia_gpu_count() > 0 or any((ROOT / "dev" / name).exists() for name in ("kfd", "dxg"))
