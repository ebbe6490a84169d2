"""What a jagged batch meets on its way between ranks."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

Permuted = tuple[Tensor, Tensor, Tensor | None]

_kernels: Any = torch.library.Library("fbgemm", "IMPL")  # type: ignore[no-untyped-call]


def _offsets(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(-1, dtype=lengths.dtype), (1, 0))


def _permute(
    order: Tensor,
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    total: int | None = None,
) -> Permuted:
    """Each row of `lengths` stands for one run of values."""
    sizes = lengths.sum(1) if lengths.dim() == 2 else lengths
    old, new = _offsets(sizes), _offsets(sizes[order])
    places = torch.arange(int(new[-1]) if total is None else total, device=values.device)
    sources = places + (old[order] - new[:-1])[torch.searchsorted(new[1:], places, right=True)]
    return lengths[order], values[sources], None if weights is None else weights[sources]


def _permute_flat(
    order: Tensor,
    lengths: Tensor,
    values: Tensor,
    stride: int,
    *rest: Any,  # noqa: ANN401
) -> Permuted:
    lengths, values, weights = _permute(order, lengths.view(-1, stride), values, *rest)
    return lengths.flatten(), values, weights


def register() -> None:
    for name, kernel in {
        "asynchronous_complete_cumsum": _offsets,
        "permute_1D_sparse_data": _permute,
        "permute_2D_sparse_data": _permute,
        "permute_2D_sparse_data_input1D": _permute_flat,
    }.items():
        _kernels.impl(name, kernel, "PrivateUse1")


def exchange(
    group: dist.ProcessGroup,
    values: Tensor,
    sent: Sequence[int],
    received: Sequence[int],
    longest: int,
) -> Tensor:
    """An uneven all-to-all as an even one between two gathers.

    TorchRec pads each part by itself, to the batch's longest. That makes a program for each mix of
    the parts' sizes, and a collective for each length.
    """
    places = torch.arange(1 << (longest - 1).bit_length())
    sources = _offsets(torch.tensor(sent))[:-1, None] + places
    kept = (places < torch.tensor(received)[:, None]).flatten().nonzero().flatten()
    if len(values) == 0:
        values = values.new_zeros(1, *values.shape[1:])
    outgoing = values[sources.flatten().clamp(max=len(values) - 1).to(values.device)]
    incoming = torch.empty_like(outgoing)
    dist.all_to_all_single(incoming, outgoing, group=group)
    return incoming[kept.to(values.device)]
