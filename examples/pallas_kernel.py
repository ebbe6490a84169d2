"""A Pallas kernel as a differentiable operator. It needs JAX: pip install 'torch-tpu-c[pallas]'."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax.experimental import pallas as pl

ROWS = 8


def _kernel(x_ref: Any, weight_ref: Any, out_ref: Any, *, eps: float) -> None:  # noqa: ANN401
    x = x_ref[...]
    out_ref[...] = x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + eps) * weight_ref[...]


@torch.tpu.pallas.jax_op("example::rms_norm")
def rms_norm(x: jax.Array, weight: jax.Array, eps: float = 1e-6) -> jax.Array:
    rows = pl.BlockSpec((ROWS, x.shape[1]), lambda i: (i, 0))
    return pl.pallas_call(
        functools.partial(_kernel, eps=eps),
        out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid=(pl.cdiv(x.shape[0], ROWS),),
        in_specs=[rows, pl.BlockSpec((1, x.shape[1]), lambda i: (0, 0))],
        out_specs=rows,
    )(x, weight[None])


@torch.tpu.pallas.jax_op("example::rms_norm_backward")
def rms_norm_backward(
    incoming: jax.Array, x: jax.Array, weight: jax.Array, eps: float
) -> tuple[jax.Array, jax.Array]:
    def formula(x: jax.Array, weight: jax.Array) -> jax.Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=1, keepdims=True) + eps) * weight

    return jax.vjp(formula, x, weight)[1](incoming)


def _save(ctx: Any, inputs: Any, output: torch.Tensor) -> None:  # noqa: ANN401
    x, weight, ctx.eps = inputs
    ctx.save_for_backward(x, weight)


def _backward(ctx: Any, incoming: torch.Tensor) -> tuple[object, ...]:  # noqa: ANN401
    return *rms_norm_backward(incoming, *ctx.saved_tensors, ctx.eps), None


rms_norm.register_autograd(_backward, setup_context=_save)


if __name__ == "__main__":
    x = torch.randn(64, 256, device="tpu", requires_grad=True)
    weight = torch.rand(256, device="tpu", requires_grad=True)
    ours = rms_norm(x, weight)
    theirs = torch.nn.functional.rms_norm(x, [256], weight, 1e-6)
    gradients = [torch.autograd.grad(y.sin().sum(), [x, weight]) for y in (ours, theirs)]
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]), rtol=1e-4, atol=1e-4)
    print(f"The kernel agrees with PyTorch, on the {torch.tpu.platform()} platform.")
