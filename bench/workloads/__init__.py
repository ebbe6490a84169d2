"""Each workload takes a device, and returns its figures."""

from collections.abc import Callable

from devices import Device
from timing import Figures

from workloads import gpu, headline, interfaces, kernels, moving, scaling, wide

Workload = Callable[[Device], Figures]

GROUPS: dict[str, dict[str, Workload]] = {
    "headline": headline.WORKLOADS,
    "wide": wide.WORKLOADS,
    "interfaces": interfaces.WORKLOADS,
    "moving": moving.WORKLOADS,
    "scaling": scaling.WORKLOADS,
    "kernels": kernels.WORKLOADS,
    "gpu": gpu.FULL_SIZE,
    "gpu-toy": gpu.TOY_SIZE,
}
WORKLOADS = {name: work for group in GROUPS.values() for name, work in group.items()}
