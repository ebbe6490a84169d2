"""The steps of SyncBatchNorm between its collectives. PyTorch has them only for CUDA."""

import torch
from torch import Tensor
from torch._prims_common import get_computation_dtype

from torch_tpu._decompositions.registry import decomposes


def _wide(x: Tensor) -> Tensor:
    return x.to(get_computation_dtype(x.dtype))


def _other_axes(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.dim() - 2))


@decomposes("batch_norm_stats")
def statistics(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_axes(x), correction=0)
    return mean, (variance + epsilon).rsqrt()


@decomposes("batch_norm_gather_stats_with_counts")
def joint_statistics(
    _x: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """`means`, `scales` and `counts` have a row for each rank."""
    counts = counts.to(means.dtype)[:, None]
    count = counts.sum()
    mean = (means * counts).sum(0) / count
    squares = ((scales**-2 - epsilon + (means - mean) ** 2) * counts).sum(0)
    for running, latest in ((running_mean, mean), (running_variance, squares / (count - 1))):
        if running is not None:
            running.copy_(_wide(running) * (1 - momentum) + latest * momentum)
    return mean, (squares / count + epsilon).rsqrt()


@decomposes("batch_norm_elemt")
def normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, scale: Tensor, _: float
) -> Tensor:
    y = (x - _by_channel(mean, x)) * _by_channel(scale if weight is None else scale * weight, x)
    return (y if bias is None else y + _by_channel(bias, x)).to(x.dtype)


@decomposes("batch_norm_backward_reduce")
def gradient_sums(
    incoming: Tensor, x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, *_wanted: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Two sums for the ranks to add up, then this rank's gradients of the weight and the bias."""
    total = _wide(incoming).sum(_other_axes(x))
    centred = (incoming * (x - _by_channel(mean, x))).sum(_other_axes(x))
    dtype = mean.dtype if weight is None else weight.dtype
    return total, centred, (centred * scale).to(dtype), total.to(dtype, copy=True)


@decomposes("batch_norm_backward_elemt")
def input_gradient(
    incoming: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    projection = (x - _by_channel(mean, x)) * _by_channel(centred * scale**2 / count, x)
    rest = incoming - _by_channel(total / count, x) - projection
    return (rest * _by_channel(scale if weight is None else scale * weight, x)).to(x.dtype)
