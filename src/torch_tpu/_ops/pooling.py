"""Max pooling whose gradient needs no saved indices. Unused indices are never computed anyway."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

__all__ = [
    "max_pool1d",
    "max_pool1d_backward",
    "max_pool2d",
    "max_pool2d_backward",
    "max_pool3d",
    "max_pool3d_backward",
]

Sizes = int | Sequence[int]

max_pool1d, max_pool2d, max_pool3d = torch.max_pool1d, torch.max_pool2d, torch.max_pool3d


def _backward_of(pool: Callable[..., tuple[Tensor, Tensor]], rank: int) -> Callable[..., Tensor]:
    def backward(
        grad_output: Tensor,
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> Tensor:
        """The gradient by `input`, whose largest elements it finds again."""
        _, places = pool(input.detach(), kernel_size, stride, padding, dilation, ceil_mode)
        if grad_output.shape != places.shape:
            raise RuntimeError(
                f"max_pool{rank}d_backward: grad_output must be {list(places.shape)}, "
                f"not {list(grad_output.shape)}"
            )
        zeros = torch.zeros_like(input).flatten(-rank)
        sums = zeros.scatter_add(-1, places.flatten(-rank), grad_output.flatten(-rank))
        return sums.view(input.shape)

    return backward


max_pool1d_backward = _backward_of(torch.ops.aten.max_pool1d_with_indices, 1)
max_pool2d_backward = _backward_of(torch.ops.aten.max_pool2d_with_indices, 2)
max_pool3d_backward = _backward_of(torch.ops.aten.max_pool3d_with_indices, 3)
