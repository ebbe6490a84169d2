"""The variables that Google's TorchTPU needs before a launch. Ranks find them out if unset."""

import os
import re

from torch_tpu import _hardware, _libtpu, _runtime


def launch_variables(
    nnodes: int | None = None, nproc_per_node: int | None = None
) -> dict[str, str]:
    if any(count is not None and count < 1 for count in (nnodes, nproc_per_node)):
        raise ValueError("nnodes and nproc_per_node must be at least 1")
    platform, device_count = _runtime.devices()
    hosts = _libtpu.listed_in("TPU_WORKER_HOSTNAMES") or ["localhost"]
    chips = _libtpu.visible_devices(device_count) if platform == "tpu" else range(device_count)
    host_count, process_count = nnodes or len(hosts), nproc_per_node or len(chips)
    variables = {"WORLD_SIZE": str(host_count * process_count)}
    if platform != "tpu":
        return variables
    if host_count > len(hosts) or process_count > len(chips):
        raise ValueError(
            f"{host_count} hosts of {process_count} processes do not fit the {len(hosts)} in "
            f"TPU_WORKER_HOSTNAMES, with {len(chips)} devices each"
        )
    # A shell may read them.
    if odd := [host for host in hosts if not re.fullmatch(r"[\w.-]+", host)]:
        raise ValueError(f"TPU_WORKER_HOSTNAMES has {odd[0]!r}, which is no host's name")
    places = [(host, chip) for host in hosts[:host_count] for chip in chips[:process_count]]
    return variables | {
        "TORCH_TPU_TOPOLOGY": _libtpu.slice_topology(_hardware.tpu_devices()[0].chip, len(places)),
        "TORCH_TPU_SLICEBUILDER_ADDRESSES": _libtpu.process_addresses(places),
    }


def set_tpu_launch_env(*, nnodes: int | None = None, nproc_per_node: int | None = None) -> None:
    """Describes a job to the workers that this process starts. By default it has every device."""
    os.environ.update(launch_variables(nnodes, nproc_per_node))
