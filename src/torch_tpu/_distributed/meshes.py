"""Lays a device mesh over the slice, so that its busiest axes join neighbouring chips."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.distributed as dist

from torch_tpu import _native


def _share_of_sides(size: int, sides: list[int]) -> list[int]:
    """Whole sides close into rings, so they are preferred. Earlier ones have the faster links."""
    for is_whole in itertools.product((True, False), repeat=len(sides)):
        share = [side if whole else 1 for side, whole in zip(sides, is_whole, strict=True)]
        if math.prod(share) == size:
            return share
    share = []
    for side in sides:
        share.append(math.gcd(side, size // math.prod(share)))
    return share


def arrange(coordinates: torch.Tensor, mesh_shape: Sequence[int]) -> torch.Tensor:
    """`coordinates` has a row for each rank: its chip's x, y and z, then its place on the chip."""
    size = len(coordinates)
    places = (coordinates - coordinates.amin(0)).roll(1, dims=1)
    sides = (places.amax(0) + 1).tolist()
    if math.prod(sides) != size or len(places.unique(dim=0)) != size:  # type: ignore[no-untyped-call]
        return torch.arange(size, device="cpu").view(*mesh_shape)
    # Each coordinate is read as digits, of which the last mesh axis takes the lowest.
    position, stride = torch.zeros(size, dtype=torch.long, device="cpu"), 1
    for length in reversed(mesh_shape):
        for axis, part in enumerate(_share_of_sides(length, sides)):
            position += places[:, axis] % part * stride
            places[:, axis] //= part
            sides[axis] //= part
            stride *= part
    return position.argsort().view(*mesh_shape)


def topology_aware_mesh(
    mesh_shape: Sequence[int],
    *,
    dcn_mesh_shape: Sequence[int] | None = None,
    allow_split_physical_axes: bool = False,
    contiguous_submeshes: bool = False,
) -> torch.Tensor:
    """Returns ranks for `DeviceMesh("tpu", ranks)`. The last axis gets the closest devices.

    Every rank must call it. A side of the slice is split wherever the shape needs it, and the parts
    are contiguous, whatever the two flags say.
    """
    if not dist.is_initialized():
        raise RuntimeError("the process group must be initialized before topology_aware_mesh")
    size = dist.get_world_size()
    if math.prod(mesh_shape) != size or min(mesh_shape, default=0) < 1:
        raise ValueError(f"a mesh of shape {tuple(mesh_shape)} does not hold {size} ranks")
    if math.prod(dcn_mesh_shape or ()) != 1:
        raise ValueError("dcn_mesh_shape must be all ones, since a job runs on one slice")
    own = torch.tensor([_native.call("device_coordinates")], dtype=torch.int32, device="tpu")
    everyone = [torch.empty_like(own) for _ in range(size)]
    dist.all_gather(everyone, own)
    return arrange(torch.cat([row.cpu() for row in everyone]).long(), mesh_shape)
