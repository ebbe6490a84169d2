"""The collectives of `torch.tpu.ops`, in terms of torch.distributed's."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

__all__ = ["all_gather_dim", "ragged_all_to_all", "recv", "reduce_scatter_dim", "send"]


def _group(group: dist.ProcessGroup | str | None) -> Any:  # noqa: ANN401
    c10d: Any = dist.distributed_c10d
    if isinstance(group, str):
        return c10d._resolve_process_group(group)
    return group or c10d._get_default_group()


def send(tensors: Sequence[torch.Tensor], dst: int, tag: int) -> None:
    for tensor in tensors:
        dist.send(tensor, dst, tag=tag)


def recv(tensors: Sequence[torch.Tensor], src: int, tag: int) -> None:
    for tensor in tensors:
        dist.recv(tensor, src, tag=tag)


def all_gather_dim(
    input: torch.Tensor, dim: int, group: dist.ProcessGroup | str | None = None
) -> torch.Tensor:
    """Joins the ranks' tensors along `dim`. It is differentiable."""
    ranks, functional = _group(group), torch.ops._c10d_functional
    rows = input.movedim(dim, 0).contiguous()
    joined = functional.all_gather_into_tensor(rows, ranks.size(), ranks.group_name)
    return functional.wait_tensor(joined).movedim(0, dim)  # type: ignore[no-any-return]


def reduce_scatter_dim(
    input: torch.Tensor,
    dim: int,
    group: dist.ProcessGroup | str | None = None,
    reduce_op: str = "sum",
) -> torch.Tensor:
    """Combines the ranks' tensors, and returns this rank's share of `dim`."""
    ranks, functional = _group(group), torch.ops._c10d_functional
    if input.shape[dim] % ranks.size():
        raise ValueError(f"{ranks.size()} ranks cannot share a size of {input.shape[dim]}")
    rows = input.movedim(dim, 0).contiguous()
    share = functional.reduce_scatter_tensor(rows, reduce_op, ranks.size(), ranks.group_name)
    return functional.wait_tensor(share).movedim(0, dim)  # type: ignore[no-any-return]


def _rows(offsets: torch.Tensor, sizes: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """The rows of each slice in turn."""
    if (sizes < 0).any() or ((sizes > 0) & ((offsets < 0) | (offsets + sizes > len(tensor)))).any():
        raise ValueError(
            f"slices at {offsets.tolist()} of sizes {sizes.tolist()} leave {len(tensor)} rows"
        )
    shifts = (offsets - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    return (shifts + torch.arange(len(shifts), device="cpu")).to(tensor.device)


def ragged_all_to_all(
    operand: torch.Tensor,
    output: torch.Tensor,
    input_offsets: torch.Tensor,
    send_sizes: torch.Tensor,
    output_offsets: torch.Tensor,
    recv_sizes: torch.Tensor,
    process_group_name: str,
    *,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns `output` with the rows that the ranks send. It reads the offsets and sizes back.

    The four vectors have equally many slices for each rank. `output_offsets` says where this rank's
    slices go in their receiver's output.
    """
    group = _group(process_group_name)
    vectors = (input_offsets, send_sizes, output_offsets, recv_sizes)
    if any(v.shape != (send_sizes.numel(),) for v in vectors) or len(send_sizes) % group.size():
        raise ValueError(f"the offsets and sizes need one length, a multiple of {group.size()}")
    arrivals = torch.empty_like(output_offsets)
    dist.all_to_all_single(arrivals, output_offsets, group=group)
    table = torch.stack([input_offsets, send_sizes, arrivals, recv_sizes]).cpu().long()
    picked, placed = _rows(table[0], table[1], operand), _rows(table[2], table[3], output)
    received = output.new_empty(len(placed), *output.shape[1:])
    sent_splits, received_splits = table[1::2].reshape(2, group.size(), -1).sum(2).tolist()
    dist.all_to_all_single(received, operand[picked], received_splits, sent_splits, group=group)
    result = output.index_copy(0, placed, received)
    return result if out is None else out.copy_(result)
