"""Reading and writing images at positions that tensors give."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_tpu._decompositions.registry import decomposes, in_wide_floats, require

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Taps(NamedTuple):
    """The inputs that each point draws on along one axis. The last dimension counts them."""

    positions: Tensor
    is_inside: Tensor
    weights: Tensor
    slopes: Tensor  # Of the weights, by the grid's coordinate.


def _padded(x: Tensor, size: int, padding: int, aligned: bool) -> tuple[Tensor, Tensor]:
    """Brings a coordinate inside the image, and also returns the slope of doing so."""
    slope = torch.ones_like(x)
    low, span = (0, size - 1) if aligned else (-0.5, size)
    if padding == _REFLECTION and span:
        distance = (x - low).abs()
        rest, is_flipped = distance.fmod(span), (distance / span).floor().remainder(2) == 1
        slope = torch.where(is_flipped ^ (x < low), -slope, slope)
        x = torch.where(is_flipped, span - rest, rest) + low
    if padding == _ZEROS:
        return x, slope
    return x.clamp(0, size - 1), slope * ((x > 0) & (x < size - 1))


def _cubic(distance: Tensor) -> tuple[Tensor, Tensor]:
    """Keys's cubic convolution with a slope of -3/4, and its derivative."""
    d, is_near = distance.abs(), distance.abs() <= 1
    weights = torch.where(is_near, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    slopes = torch.where(is_near, (3.75 * d - 4.5) * d, -0.75 * (d - 2) * (3 * d - 4))
    return weights, slopes * distance.sign()


def _taps(coordinate: Tensor, size: int, mode: int, padding: int, aligned: bool) -> _Taps:
    stretch = (size - aligned) / 2
    x = ((coordinate + 1) * stretch - (0 if aligned else 0.5))[..., None]
    if mode == _CUBIC:
        places = x.floor() + torch.arange(-1, 3, device=x.device)
        weights, slopes = _cubic(x - places)
        places, _ = _padded(places, size, padding, aligned)
    else:
        x, slopes = _padded(x, size, padding, aligned)
        if mode == _NEAREST:
            places, weights, slopes = x.round(), torch.ones_like(x), slopes * 0
        else:
            side = torch.arange(2, device=x.device)
            places = x.floor() + side
            weights, slopes = 1 - (x - places).abs(), slopes * (2 * side - 1)
    is_inside = (places >= 0) & (places < size)
    return _Taps(places.where(is_inside, 0).long(), is_inside, weights, slopes * stretch)


def _outer(parts: Sequence[Tensor], combine: Callable[..., Tensor] = operator.mul) -> Tensor:
    """Joins the taps of all axes, as [batch, points, taps, 1]."""
    joined = functools.reduce(
        lambda a, b: combine(a[..., None], b[..., None, :]).flatten(-2), parts
    )
    return joined[..., None]


def _grid_taps(image: Tensor, grid: Tensor, *options: int) -> tuple[list[_Taps], Tensor]:
    """The taps of each axis, and the pixel of each joint tap, counted through the whole batch."""
    mode, padding, aligned = options
    sizes = image.shape[2:]
    require(grid.dim() == image.dim() and grid.size(-1) == len(sizes) and len(grid) == len(image))
    require(all(sizes))
    coordinates = grid.flatten(1, -2).unbind(-1)[::-1]
    axes = [
        _taps(coordinate, size, mode, padding, bool(aligned))
        for coordinate, size in zip(coordinates, sizes, strict=True)
    ]
    firsts = torch.arange(len(image), device=image.device)[:, None, None] * math.prod(sizes)
    offsets = [taps.positions * math.prod(sizes[i + 1 :]) for i, taps in enumerate(axes)]
    return axes, _outer([firsts, *offsets], operator.add).squeeze(-1)


def _as_rows(image: Tensor) -> Tensor:
    """One row a pixel, so that a tap moves all channels at once."""
    return image.flatten(2).mT.flatten(0, 1)


def _as_image(rows: Tensor, sizes: Sequence[int]) -> Tensor:
    return rows.unflatten(1, sizes).movedim(-1, 1).contiguous()


def _where_inside(axes: list[_Taps], x: Tensor) -> Tensor:
    return x.where(_outer([taps.is_inside for taps in axes]), 0)


@decomposes("grid_sampler_2d grid_sampler_3d")
@in_wide_floats
def grid_sample(image: Tensor, grid: Tensor, *options: int) -> Tensor:
    axes, pixels = _grid_taps(image, grid, *options)
    weighted = _as_rows(image)[pixels] * _outer([taps.weights for taps in axes])
    return _as_image(_where_inside(axes, weighted).sum(2), grid.shape[1:-1])


@decomposes("grid_sampler_2d_backward grid_sampler_3d_backward")
@in_wide_floats
def grid_sample_backward(
    incoming: Tensor, image: Tensor, grid: Tensor, *options: int
) -> tuple[Tensor, Tensor]:
    axes, pixels = _grid_taps(image, grid, *options[:3])
    rows, incoming = _as_rows(image), incoming.flatten(2).mT[:, :, None]
    shares = _where_inside(axes, incoming * _outer([taps.weights for taps in axes]))
    by_row = rows.new_zeros(rows.shape).index_put((pixels,), shares, accumulate=True)
    by_weight = _where_inside(axes, (rows[pixels] * incoming).sum(-1, keepdim=True))
    by_axis = [
        (by_weight * _outer([taps.slopes if taps is moved else taps.weights for taps in axes])).sum(
            2
        )
        for moved in reversed(axes)
    ]
    by_image = _as_image(
        by_row.unflatten(0, (len(image), math.prod(image.shape[2:]))), image.shape[2:]
    )
    return by_image, torch.cat(by_axis, -1).reshape(grid.shape)


@decomposes("fractional_max_pool2d fractional_max_pool3d")
def fractional_max_pool(
    image: Tensor, window: Sequence[int], outputs: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    rank = len(window)
    leading, sizes = image.shape[:-rank], image.shape[-rank:]
    require(len(leading) in (1, 2) and samples.dtype == image.dtype and all(image.shape[1:]))
    # In two dimensions the width's sample comes first.
    samples = (samples.flip(-1) if rank == 2 else samples).reshape(math.prod(leading), rank)
    offsets = []
    for axis, (size, width, count) in enumerate(zip(sizes, window, outputs, strict=True)):
        require(width > 0 and 0 < count <= size - width + 1)
        steps, sample = torch.arange(count, device=image.device), samples[:, axis, None]
        spacing = samples.new_full((), (size - width) / max(count - 1, 1))
        starts = ((steps + sample) * spacing).long() - (sample * spacing).long()
        starts = starts.where(steps < count - 1, size - width)
        shape = [len(samples)] + [1] * 2 * rank
        shape[1 + axis], shape[1 + rank + axis] = count, width
        places = starts[..., None] + torch.arange(width, device=image.device)
        offsets.append(places.reshape(shape) * math.prod(sizes[axis + 1 :]))
    positions = functools.reduce(operator.add, offsets).flatten(-rank)
    tapped = image.reshape(len(samples), math.prod(sizes)).gather(1, positions.flatten(1))
    largest, winners = tapped.reshape(positions.shape).max(-1)
    chosen = positions.gather(-1, winners[..., None])
    return largest.reshape(*leading, *outputs), chosen.reshape(*leading, *outputs)


@decomposes("max_unpool2d max_unpool3d")
def max_unpool(
    x: Tensor, positions: Tensor, sizes: Sequence[int], *window: Sequence[int]
) -> Tensor:
    rank = 3 if window else 2
    require(len(sizes) == rank and x.dim() - rank in (1, 2) and all(x.shape[1:]))
    require(x.shape == positions.shape and positions.dtype == torch.int64 and x.is_floating_point())
    require(not window or (len(window[0]) == len(window[1]) == rank and min(window[0]) > 0))
    image = x.new_zeros(*x.shape[:-rank], math.prod(sizes))
    image = image.scatter(-1, positions.flatten(-rank), x.flatten(-rank)).unflatten(-1, sizes)
    return image.contiguous(memory_format=suggest_memory_format(x)) if rank == 2 else image
