"""Lets flex_attention take tpu tensors, and gives its operators their kernels."""

import functools
from collections.abc import Callable
from types import ModuleType

import torch
from torch._C import DispatchKey

_AUTOCAST = DispatchKey.AutocastPrivateUse1


def _kernel(name: str) -> Callable[..., object]:
    def kernel(*args: object, **kwargs: object) -> object:
        # Not sooner, since it imports Dynamo.
        from torch_tpu import _flex

        return getattr(_flex, name)(*args, **kwargs)

    return kernel


def _without_autocast(operator: Callable[..., object], casts: int) -> Callable[..., object]:
    """It first casts that many arguments."""

    def kernel(*args: torch.Tensor, **kwargs: object) -> object:
        dtype = torch.get_autocast_dtype("tpu")
        cast = [each if each.dtype == torch.float64 else each.to(dtype) for each in args[:casts]]
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_AUTOCAST)):
            return operator(*cast, *args[casts:], **kwargs)

    return kernel


def bridge(library: ModuleType) -> None:
    from torch._higher_order_ops.flex_attention import flex_attention, flex_attention_backward

    validate = library._validate_device

    @functools.wraps(validate)
    def validate_device(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        # PyTorch 2.16 accepts the device by itself.
        if query.device.type != "tpu":
            validate(query, key, value)

    library._validate_device = validate_device  # type: ignore[attr-defined]
    for operator, name, casts in (
        (flex_attention, "forward", 3),
        (flex_attention_backward, "backward", 0),
    ):
        operator.py_impl(DispatchKey.PrivateUse1)(_kernel(name))
        if _AUTOCAST not in operator.py_kernels:  # PyTorch 2.16 has its own.
            operator.py_impl(_AUTOCAST)(_without_autocast(operator, casts))
