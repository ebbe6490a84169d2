"""Tells Dynamo about torch.tpu's streams, events and devices, and what the device accepts."""

import sys
from types import ModuleType

import torch
from torch._subclasses.fake_impls import register_op_impl

_FUNCTIONS = (
    "current_device set_device device_count is_available stream current_stream set_stream "
    "synchronize get_device_properties is_bf16_supported memory_allocated"
)
_CLASSES = "device Event Stream"


def _fake_grouped_product(
    _mode: object,
    _operator: object,
    left: torch.Tensor,
    right: torch.Tensor,
    offs: torch.Tensor | None = None,
    *_: object,
    **__: object,
) -> object:
    """PyTorch's own has CUDA's limits on dtypes and strides, which Transformers ignores on tpu."""
    if left.device.type != "tpu":
        return NotImplemented
    groups = left.shape[:1] if offs is None else offs.shape if left.dim() == right.dim() else ()
    return left.new_empty((*groups, left.shape[-2], right.shape[-1]))


def _fake_attention_gradients(
    _mode: object, _operator: object, _incoming: object, *inputs: torch.Tensor, **_: object
) -> object:
    """PyTorch 2.11 has none."""
    return (*map(torch.empty_like, inputs[:3]), None)


def bridge(library: ModuleType) -> None:
    device = sys.modules["torch.tpu"]
    if not device.is_available():
        return
    members = {name: staticmethod(getattr(device, name)) for name in _FUNCTIONS.split()}
    members |= {name: getattr(device, name) for name in _CLASSES.split()}
    interface = type("TpuInterface", (library.DeviceInterface,), members)
    for name in ("tpu", *(f"tpu:{index}" for index in range(device.device_count()))):
        library.register_interface_for_device(name, interface)
    register_op_impl(torch.ops.aten._grouped_mm.default)(_fake_grouped_product)
    attention = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward.default
    register_op_impl(attention)(_fake_attention_gradients)
