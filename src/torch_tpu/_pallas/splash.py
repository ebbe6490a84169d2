"""JAX's splash attention, for any length."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from torch import Tensor

from torch_tpu._pallas.target import LANES, full_precision
from torch_tpu.tpu.pallas import jax_op

_BLOCKS = ["q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq"]
_PADDING_ID = -(2**31)


def _kernel(
    q: jax.Array,
    k: jax.Array,
    q_ids: jax.Array | None,
    kv_ids: jax.Array | None,
    is_causal: bool,
    window: int | None,
    blocks: Sequence[int],
    fuses_backward: bool,
    layouts: Sequence[str],
) -> Callable[..., jax.Array]:
    shape = (q.shape[2], k.shape[2])
    mask: Any = splash.CausalMask(shape) if is_causal else splash.FullMask(shape)
    if window is not None:
        mask = splash.LocalMask(shape, (window, 0), 0)
    sizes: dict[str, Any] = {
        f"block_{name}": size
        for name, size in zip(_BLOCKS, blocks, strict=True)
        if not (fuses_backward and name.endswith("_dq"))
    }
    sizes |= {f"{x}_layout": splash.QKVLayout[name] for x, name in zip("qkv", layouts, strict=True)}
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * q.shape[1]),
        block_sizes=splash.BlockSizes(**sizes, use_fused_bwd_kernel=fuses_backward),
    )
    ids = None if q_ids is None or kv_ids is None else splash.SegmentIds(q_ids, kv_ids)
    return lambda q, k, v: jax.vmap(kernel)(q, k, v, ids)


def _differentiate(kernel: Callable[..., jax.Array], *inputs: jax.Array) -> tuple[Any, ...]:
    """The result, the pullback as leaves and a tree, and which leaves the kernel computed."""
    result, pullback = jax.vjp(kernel, *inputs)
    leaves, tree = jax.tree.flatten(pullback)
    computed = [
        index
        for index, leaf in enumerate(leaves)
        if jnp.issubdtype(leaf.dtype, jnp.floating) and all(leaf is not x for x in inputs)
    ]
    return result, leaves, tree, computed


@jax_op("torch_tpu::splash_forward")  # type: ignore[untyped-decorator]
def _forward(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    q_ids: jax.Array | None,
    kv_ids: jax.Array | None,
    is_causal: bool,
    window: int | None,
    blocks: Sequence[int],
    fuses_backward: bool,
    layouts: Sequence[str],
) -> list[jax.Array]:
    """The result, and then what the backward pass needs."""
    kernel = _kernel(q, k, q_ids, kv_ids, is_causal, window, blocks, fuses_backward, layouts)
    with full_precision(q):
        result, leaves, _, computed = _differentiate(kernel, q, k, v)
    return [result, *(leaves[index] for index in computed)]


@jax_op("torch_tpu::splash_backward")  # type: ignore[untyped-decorator]
def _backward(
    incoming: jax.Array,
    kept: list[jax.Array],
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    q_ids: jax.Array | None,
    kv_ids: jax.Array | None,
    is_causal: bool,
    window: int | None,
    blocks: Sequence[int],
    fuses_backward: bool,
    layouts: Sequence[str],
) -> list[jax.Array]:
    """With what was kept in place of its results, the forward kernel is dead code."""
    kernel = _kernel(q, k, q_ids, kv_ids, is_causal, window, blocks, fuses_backward, layouts)
    with full_precision(q):
        _, leaves, tree, computed = _differentiate(kernel, q, k, v)
        for index, array in zip(computed, kept, strict=True):
            leaves[index] = array
        return list(tree.unflatten(leaves)(incoming))


def _save(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs[:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.options = inputs[5:]


def _gradients(ctx: Any, incoming: list[Tensor]) -> tuple[object, ...]:  # noqa: ANN401
    saved = ctx.saved_tensors
    return *_backward(incoming[0], saved[5:], *saved[:5], *ctx.options), *[None] * 7


_forward.register_autograd(_gradients, setup_context=_save)


def problem_with(q: Tensor, k: Tensor, v: Tensor, enable_gqa: bool) -> str | None:
    """Why the kernel cannot take them, if it cannot."""
    if not q.dtype == k.dtype == v.dtype or q.dtype not in (torch.float32, torch.bfloat16):
        return f"all must be float32 or all bfloat16, not {q.dtype}, {k.dtype} and {v.dtype}"
    fits = (
        all(x.dim() == 4 and x.numel() > 0 for x in (q, k, v))
        and k.shape[:3] == v.shape[:3]
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and (q.shape[1] % k.shape[1] == 0 if enable_gqa else q.shape[1] == k.shape[1])
    )
    shapes = ", ".join(str(list(x.shape)) for x in (q, k, v)) if not fits else ""
    return None if fits else f"the shapes {shapes} do not fit together with {enable_gqa=}"


def _check_masks(
    q: Tensor, k: Tensor, is_causal: bool, window: int | None, ids: Tensor | None
) -> None:
    if window is not None and (window < 0 or not is_causal):
        raise ValueError("splash_sdpa: local_window_size must not be negative, and needs is_causal")
    if (window is not None or ids is not None) and q.shape[2] != k.shape[2]:
        raise ValueError("splash_sdpa: a window or segments need as many keys as queries")
    if ids is not None and (ids.shape != (q.shape[0], q.shape[2]) or ids.is_floating_point()):
        raise ValueError("splash_sdpa: segment_ids must be integers of shape [batch, length]")


def _fit_blocks(blocks: Sequence[int], lengths: dict[str, int]) -> dict[str, int]:
    """No block is much longer than its sequence."""
    if any(size <= 0 or size % LANES for size in blocks):
        raise ValueError(f"splash_sdpa: blocks must be multiples of {LANES}, but are {blocks}")
    fitted: dict[str, int] = {}
    for name, size in zip(_BLOCKS, blocks, strict=True):
        longest = max(LANES, 1 << (lengths[name.partition("_")[0]] - 1).bit_length())
        whole = fitted.get(name.removesuffix("_compute"))
        fitted[name] = math.gcd(size, whole) if whole else min(size, longest)
    return fitted


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    is_causal: bool = True,
    window: int | None = None,
    ids: Tensor | None = None,
    enable_gqa: bool = False,
    blocks: Sequence[int] = (512,) * len(_BLOCKS),
    fuses_backward: bool = True,
    layouts: Sequence[str] = ("HEAD_DIM_MINOR",) * 3,
) -> Tensor:
    """It pads and scales outside the kernel, so that nearby lengths share one export."""
    if problem := problem_with(q, k, v, enable_gqa):
        raise ValueError(f"splash_sdpa: {problem}")
    _check_masks(q, k, is_causal, window, ids)
    lengths = {"q": int(q.shape[2]), "kv": int(k.shape[2])}
    fitted = _fit_blocks(blocks, lengths)
    more = {
        side: -length % math.lcm(*(n for name, n in fitted.items() if name.startswith(side)))
        for side, length in lengths.items()
    }
    q_ids = kv_ids = None
    if ids is not None or (more["kv"] and not (is_causal and lengths["q"] <= lengths["kv"])):
        q_ids, kv_ids = (
            F.pad(
                q.new_zeros(len(q), length, dtype=torch.int32) if ids is None else ids.int(),
                (0, more[side]),
                value=_PADDING_ID,
            )
            for side, length in lengths.items()
        )
    q = F.pad(q * (q.shape[3] ** -0.5 if scale is None else scale), (0, 0, 0, more["q"]))
    k, v = (F.pad(x, (0, 0, 0, more["kv"])) for x in (k, v))
    options = is_causal, window, list(fitted.values()), fuses_backward, layouts
    result: Tensor = _forward(q, k, v, q_ids, kv_ids, *options)[0]
    return result[:, :, : lengths["q"]].contiguous()
