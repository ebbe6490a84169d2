"""What a device is."""

import os
from typing import NamedTuple

from torch_tpu import _hardware, _native
from torch_tpu._hardware import TpuVersion
from torch_tpu.tpu.devices import DeviceLike, device_count, index_of, init, platform
from torch_tpu.tpu.memory import mem_get_info

__all__ = ["DeviceProperties", "TpuVersion", "get_device_name", "get_device_properties"]


class DeviceProperties(NamedTuple):
    """Off a TPU, `version` is None and the figures that describe a TPU are zero."""

    name: str
    total_memory: int
    """What the runtime offers, which is less than the chip's HBM."""
    multi_processor_count: int = 1
    version: TpuVersion | None = None
    devices_per_chip: int = 1
    hbm_bytes_per_chip: int = 0
    bf16_flops_per_chip: float = 0
    sparse_cores_per_device: int = 0
    """Those that this package can use."""
    sparse_core_simd_width: int = 0

    @property
    def hbm_bytes_per_device(self) -> int:
        return self.hbm_bytes_per_chip // self.devices_per_chip

    @property
    def bf16_flops_per_device(self) -> float:
        return self.bf16_flops_per_chip / self.devices_per_chip

    def topology(self, world_size: int | None = None) -> str:
        """The bounds of that many devices on one host, by default all, as libtpu spells them."""
        count = device_count() if world_size is None else world_size
        known = {size: f"{size},1,1" for size in range(1, device_count() + 1)}
        if self.version:
            known = _hardware.tpu_devices()[0].chip.topologies
        if count not in known:
            raise ValueError(f"{self.name} has topologies for {list(known)} devices, not {count}")
        return known[count]


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    index = index_of(device)
    init()
    _, total_memory = mem_get_info(index)
    if platform() == "tpu":
        chip = _hardware.tpu_devices()[0].chip
        return DeviceProperties(
            chip.version.value,
            total_memory,
            version=chip.version,
            devices_per_chip=chip.devices,
            hbm_bytes_per_chip=chip.hbm_bytes,
            bf16_flops_per_chip=chip.bf16_flops,
        )
    name = _native.library().torch_tpu_device_kind().decode()
    cores = len(os.sched_getaffinity(0)) if platform() == "cpu" else 1
    return DeviceProperties(name, total_memory, cores)


def get_device_name(device: DeviceLike = None) -> str:
    """Such as "TPU v6e". On another plugin, what that calls its device."""
    return get_device_properties(device).name
