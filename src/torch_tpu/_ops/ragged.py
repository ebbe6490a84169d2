"""Products whose rows fall into consecutive groups, as in a mixture of experts."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["ragged_dot", "ragged_dot_weight_grad"]

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def ragged_dot(
    lhs: Tensor, rhs: Tensor, group_sizes: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """Multiplies each group of the rows of lhs[m, k] by its matrix in rhs[g, k, n].

    The groups are consecutive, and rows past the last one give zeros.
    """
    result: Tensor = torch.ops.torch_tpu.ragged_dot(lhs, rhs, group_sizes)
    if out is None:
        return result
    if (out.dtype, out.device) != (result.dtype, result.device):
        raise RuntimeError(
            f"ragged_dot: out must be {result.dtype} on {result.device}, "
            f"not {out.dtype} on {out.device}"
        )
    if result.requires_grad:
        raise RuntimeError("ragged_dot: out= does not support automatic differentiation")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def ragged_dot_weight_grad(lhs: Tensor, grad_output: Tensor, group_sizes: Tensor) -> Tensor:
    """The gradient [g, k, n] of ragged_dot's matrices, from lhs[m, k] and grad_output[m, n]."""
    result: Tensor = torch.ops.torch_tpu.ragged_dot_weight_grad(lhs, grad_output, group_sizes)
    return result


def _check(name: str, lhs: Tensor, other: Tensor, sizes: Tensor, fits: bool, shapes: str) -> None:
    if not fits:
        given = ", ".join(str(list(x.shape)) for x in (lhs, other, sizes))
        raise RuntimeError(f"{name}: the shapes must be {shapes}, but are {given}")
    if lhs.dtype != other.dtype or lhs.dtype not in _DTYPES:
        raise RuntimeError(
            f"{name}: expected floats of one dtype, not {lhs.dtype} and {other.dtype}"
        )
    if sizes.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(f"{name}: group_sizes must be int32 or int64, not {sizes.dtype}")


def _empty_product(lhs: Tensor, rhs: Tensor, sizes: Tensor) -> Tensor:
    fits = (lhs.dim(), sizes.dim()) == (2, 1) and rhs.shape[:-1] == (*sizes.shape, lhs.shape[1])
    _check("ragged_dot", lhs, rhs, sizes, fits, "[m, k], [g, k, n], [g]")
    return lhs.new_empty(lhs.shape[0], rhs.shape[2])


def _empty_gradient(lhs: Tensor, incoming: Tensor, sizes: Tensor) -> Tensor:
    fits = (lhs.dim(), sizes.dim()) == (2, 1) and incoming.shape[:-1] == lhs.shape[:1]
    _check("ragged_dot_weight_grad", lhs, incoming, sizes, fits, "[m, k], [m, n], [g]")
    return lhs.new_empty(sizes.shape[0], lhs.shape[1], incoming.shape[1])


def _groups(sizes: Tensor, rows: int) -> list[slice]:
    counts = sizes.tolist()
    if min(counts, default=0) < 0 or sum(counts) > rows:
        raise RuntimeError(f"group_sizes is out of range for {rows} rows: {counts}")
    return [
        slice(end - count, end) for count, end in zip(counts, sizes.cumsum(0).tolist(), strict=True)
    ]


def _product_on_cpu(lhs: Tensor, rhs: Tensor, sizes: Tensor) -> Tensor:
    result = _empty_product(lhs, rhs, sizes).zero_()
    for rows, matrix in zip(_groups(sizes, len(lhs)), rhs, strict=True):
        result[rows] = lhs[rows] @ matrix
    return result


def _gradient_on_cpu(lhs: Tensor, incoming: Tensor, sizes: Tensor) -> Tensor:
    result = _empty_gradient(lhs, incoming, sizes)
    for group, rows in enumerate(_groups(sizes, len(lhs))):
        result[group] = lhs[rows].T @ incoming[rows]
    return result


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs)


def _product_backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    lhs, rhs, sizes = ctx.saved_tensors
    of_lhs = ragged_dot(incoming, rhs.mT, sizes) if ctx.needs_input_grad[0] else None
    of_rhs = ragged_dot_weight_grad(lhs, incoming, sizes) if ctx.needs_input_grad[1] else None
    return of_lhs, of_rhs, None


def _gradient_backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    lhs, grad_output, sizes = ctx.saved_tensors
    return ragged_dot(grad_output, incoming.mT, sizes), ragged_dot(lhs, incoming, sizes), None


for _name, _on_cpu, _fake, _backward in (
    ("torch_tpu::ragged_dot", _product_on_cpu, _empty_product, _product_backward),
    ("torch_tpu::ragged_dot_weight_grad", _gradient_on_cpu, _empty_gradient, _gradient_backward),
):
    torch.library.impl(_name, "CPU", _on_cpu)
    torch.library.register_fake(_name, _fake)
    torch.library.register_autograd(_name, _backward, setup_context=_save)
