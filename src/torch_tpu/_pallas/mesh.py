"""A JAX mesh whose devices are the ranks of a process group, and JAX's collectives over it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from jax.sharding import AbstractMesh, AxisType
from torch import Tensor

from torch_tpu._ops.collectives import all_gather_dim, reduce_scatter_dim

Group = dist.ProcessGroup

# By mesh and world: all of its ranks, and this rank's group along each axis.
_groups: dict[tuple[AbstractMesh, object], tuple[list[int], dict[str, Group]]] = {}


def create(names: Sequence[str], shape: Sequence[int] | None, group: Group | None) -> AbstractMesh:
    names = (names,) if isinstance(names, str) else names
    ranks = dist.get_process_group_ranks(group) if dist.is_initialized() else [0]
    shape = [len(ranks)] if shape is None else shape
    if len(shape) != len(names) or math.prod(shape) != len(ranks) or min(shape, default=0) < 1:
        raise ValueError(f"{len(ranks)} ranks do not fill axes {names} of sizes {shape}")
    mesh = AbstractMesh(tuple(shape), tuple(names), (AxisType.Auto,) * len(names))
    key = mesh, dist.group.WORLD
    if key not in _groups:
        _groups[key] = ranks, _groups_by_axis(mesh, ranks, group)
    if _groups[key][0] != ranks:
        raise ValueError(f"another process group has a mesh of axes {names}: choose other names")
    return mesh


def _groups_by_axis(mesh: AbstractMesh, ranks: list[int], whole: Group | None) -> dict[str, Any]:
    grid, groups = torch.tensor(ranks, device="cpu").view(mesh.axis_sizes), {}
    for axis, (name, size) in enumerate(mesh.shape.items()):
        if size > 1:
            lines = grid.movedim(axis, -1).reshape(-1, size).tolist()
            own = next(line for line in lines if dist.get_rank() in line)
            is_whole = size == len(ranks)
            groups[name] = (
                (whole or dist.group.WORLD)
                if is_whole
                else dist.new_group(own, use_local_synchronization=True)
            )
    return groups


def groups_along(mesh: AbstractMesh, axes: Any) -> list[Group]:  # noqa: ANN401
    """From the major axis to the minor. An axis of one rank has none."""
    names = [name for name in (axes if isinstance(axes, tuple) else [axes]) if name is not None]
    if mesh.size > 1 and (mesh, dist.group.WORLD) not in _groups:
        raise ValueError("a mesh of several devices must come from get_pallas_mesh")
    return [_groups[mesh, dist.group.WORLD][1][name] for name in names if mesh.shape[name] > 1]


def position(groups: Sequence[Group]) -> int:
    return functools.reduce(lambda index, group: index * group.size() + group.rank(), groups, 0)


def gather(x: Tensor, groups: Sequence[Group], axis: int) -> Tensor:
    for group in reversed(groups):
        x = all_gather_dim(x, axis, group)
    return x


def _reduce(op: Any, x: Tensor, groups: Sequence[Group], _: Any) -> Tensor:  # noqa: ANN401
    x = x.clone(memory_format=torch.contiguous_format)
    for group in groups:
        dist.all_reduce(x, op, group)
    return x


def _all_gather(x: Tensor, groups: Sequence[Group], options: Any) -> Tensor:  # noqa: ANN401
    axis = options["all_gather_dimension"]
    return gather(x if options["tiled"] else x.unsqueeze(axis), groups, axis)


def _reduce_scatter(x: Tensor, groups: Sequence[Group], options: Any) -> Tensor:  # noqa: ANN401
    axis = options["scatter_dimension"]
    for group in groups:
        x = reduce_scatter_dim(x, axis, group)
    return x if options["tiled"] else x.squeeze(axis)


def _only(groups: Sequence[Group]) -> Group:
    if len(groups) > 1:
        raise NotImplementedError("all_to_all and ppermute take one axis of the mesh")
    return groups[0]


def _all_to_all(x: Tensor, groups: Sequence[Group], options: Any) -> Tensor:  # noqa: ANN401
    if not groups:
        return x
    sent = torch.stack(x.chunk(_only(groups).size(), options["split_axis"]))
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=groups[0])
    return torch.cat(received.unbind(), options["concat_axis"])


def _permute(x: Tensor, groups: Sequence[Group], options: Any) -> Tensor:  # noqa: ANN401
    if not groups:
        return x if options["perm"] else torch.zeros_like(x)
    own, ranks = _only(groups).rank(), range(groups[0].size())
    sends = [int((own, rank) in options["perm"]) for rank in ranks]
    receives = [int((rank, own) in options["perm"]) for rank in ranks]
    received = x.new_empty(sum(receives), *x.shape)
    dist.all_to_all_single(received, x[None][: sum(sends)].contiguous(), receives, sends, groups[0])
    return received[0] if len(received) else torch.zeros_like(x)


# By the name of JAX's primitive.
COLLECTIVES: dict[str, Callable[[Tensor, Sequence[Group], Any], Tensor]] = {
    "psum": functools.partial(_reduce, dist.ReduceOp.SUM),
    "pmax": functools.partial(_reduce, dist.ReduceOp.MAX),
    "pmin": functools.partial(_reduce, dist.ReduceOp.MIN),
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "all_to_all": _all_to_all,
    "ppermute": _permute,
}
