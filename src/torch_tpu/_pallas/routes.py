"""Sends PyTorch's own operators to JAX's tuned kernels, while the switch is on.

What a kernel cannot take, bad arguments included, goes to the built-in one.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_tpu import _native
from torch_tpu._pallas import megablox, paged, splash
from torch_tpu._pallas.target import LANES

Route = Callable[..., Tensor | None]


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if attn_mask is not None or dropout_p or any(x.is_nested for x in (query, key, value)):
        return None
    if not query.device == key.device == value.device:
        return None
    # Fewer queries, as in decoding, would be mostly padding.
    if splash.problem_with(query, key, value, enable_gqa) or query.shape[2] < LANES:
        return None
    return splash.attend(query, key, value, scale, is_causal, enable_gqa=enable_gqa)


def _fits_megablox(left: Tensor, right: Tensor, groups: Tensor) -> bool:
    expected = (len(groups), left.shape[1]) if right.dim() == 3 else left.shape[:1]
    return (
        left.dtype == right.dtype
        and left.dtype in (torch.float32, torch.bfloat16)
        and left.device == right.device == groups.device
        and right.shape[:-1] == expected
        and all(x.numel() for x in (left, right, groups))
    )


def _grouped_product(
    left: Tensor,
    right: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor | None:
    if offs is None or bias is not None or out_dtype not in (None, left.dtype):
        return None
    if (left.dim(), offs.dim(), offs.dtype) != (2, 1, torch.int32):
        return None
    left = left.T if right.dim() == 2 else left
    return megablox.multiply(left, right, offs) if _fits_megablox(left, right, offs) else None


def _ragged_product(rank: int, left: Tensor, right: Tensor, sizes: Tensor) -> Tensor | None:
    ranks = (left.dim(), right.dim(), sizes.dim())
    if ranks != (2, rank, 1) or not _fits_megablox(left, right, sizes):
        return None
    # A product of no columns only checks the sizes.
    torch.tpu.ops.ragged_dot_weight_grad(left[:, :0], left[:, :0], sizes)  # type: ignore[attr-defined]
    return megablox.multiply(left, right, sizes.cumsum(0))


_ROUTES: list[tuple[str, str, Route]] = [
    ("aten::scaled_dot_product_attention", "AutogradPrivateUse1", _attention),
    ("aten::scaled_dot_product_attention", "PrivateUse1", _attention),
    ("aten::_grouped_mm", "PrivateUse1", _grouped_product),
    ("torch_tpu::ragged_dot", "PrivateUse1", functools.partial(_ragged_product, 3)),
    ("torch_tpu::ragged_dot_weight_grad", "PrivateUse1", functools.partial(_ragged_product, 2)),
    ("torch_tpu::paged_attention_read", "PrivateUse1", paged.read),
]


def _call(route: Route, built_in: Any, keys: object, *args: object, **kwargs: object) -> object:  # noqa: ANN401
    result = route(*args, **kwargs)
    return built_in.call_boxed(keys, *args, **kwargs) if result is None else result


def install() -> list[Any]:
    """The routes last until the libraries that it returns are destroyed."""
    built_in = [torch.library.get_kernel(name, key) for name, key, _ in _ROUTES]
    libraries: list[Any] = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for (name, key, route), kernel in zip(_ROUTES, built_in, strict=True):
            libraries.append(torch.library.Library(name.partition("::")[0], "IMPL"))  # type: ignore[no-untyped-call]
            routed = _native.untraced(functools.partial(_call, route, kernel))
            libraries[-1].impl(name, routed, key, with_keyset=True)
    return libraries
