"""Gives the device the paths that torchao keeps for CUDA, though they need only ATen."""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch

Function = Callable[..., Any]


class _TorchWithTensorCores:
    cuda = SimpleNamespace(get_device_capability=lambda: (8, 0))

    def __getattr__(self, name: str) -> object:
        return getattr(torch, name)


def _seeing(function: Function, **names: object) -> Function:
    """A copy with other globals, so that no other code is told of a GPU."""
    return FunctionType(
        function.__code__, function.__globals__ | names, None, function.__defaults__
    )


def _for_tpu(original: Function, replacement: Function) -> Function:
    @functools.wraps(original)
    def choose(*args: object, **kwargs: object) -> object:
        tensor = next(x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor))
        return (replacement if tensor.device.type == "tpu" else original)(*args, **kwargs)

    return choose


def _bridge_int8() -> None:
    """torchao's own product prints its input, which waits for the device, and widens to int32."""
    intmm: Any = importlib.import_module("torchao.kernel.intmm")
    intmm.safe_int_mm = _for_tpu(intmm.safe_int_mm, torch._int_mm)


def _bridge_int4(library: Any) -> None:  # noqa: ANN401
    tiled = library.Int4TilePackedTo4dTensor
    pack = tiled.from_hp.__func__
    tiled.from_hp = classmethod(_for_tpu(pack, _seeing(pack, torch=_TorchWithTensorCores())))
    quantize = library._int4_weight_only_quantize_tensor

    def quantize_in_tiles(weight: torch.Tensor, config: Any) -> object:  # noqa: ANN401
        """The other formats belong to the kernels of one maker's chips."""
        tiles = library.Int4PackingFormat.TILE_PACKED_TO_4D
        return quantize(weight, dataclasses.replace(config, int4_packing_format=tiles))

    library._int4_weight_only_quantize_tensor = _for_tpu(quantize, quantize_in_tiles)


def _bridge_float8(library: Any) -> None:  # noqa: ANN401
    def check_hardware(granularities: object) -> None:
        """Only scales by block need a GPU, since their product is a Triton kernel."""
        if library._granularity_is_a_1_128_w_128_128(granularities):
            library._check_hardware_support(granularities)

    name = "_float8_dynamic_activation_float8_weight_quantize_tensor"
    quantize = getattr(library, name)
    setattr(
        library, name, _for_tpu(quantize, _seeing(quantize, _check_hardware_support=check_hardware))
    )


def bridge(library: ModuleType) -> None:
    _bridge_int8()
    _bridge_int4(library)
    _bridge_float8(library)
