"""Linear layers from compressed-tensors checkpoints, with int8, float8 or 4-bit weights.

The weights stay small on the device. Activations are not quantised, even if the checkpoint would
allow it, so the results are those of the dequantised weights.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_tpu.integrations import serving

_WORD_BITS = 32
_INNER_TILES = 2


class Scheme:
    """Both engines ask a scheme for these methods, and have one design of parameter classes."""

    supports_pre_processed_weights = False

    def __init__(self, parameters: ModuleType, weights: Any, inputs: Any, layout: str) -> None:  # noqa: ANN401
        self._parameters = parameters
        self._weights = weights
        self._has_input_scale = inputs is not None and not inputs.dynamic
        self._is_packed = layout == "pack-quantized"
        kind = f"{weights.num_bits}-bit {weights.type} weights"
        strategies = ("group", "channel") if weights.num_bits == 4 else ("channel", "tensor")
        serving.refuse(
            {
                f"{kind} in the format {layout}": (weights.type, weights.num_bits, self._is_packed)
                not in (("int", 8, False), ("int", 8, True), ("int", 4, True), ("float", 8, False)),
                f"{kind} with a scale by {weights.strategy}": weights.strategy not in strategies,
                "groups that are no multiple of 32": max(weights.group_size or 0, 0) % 32,
                "zero points": not weights.symmetric
                or (self._has_input_scale and not inputs.symmetric),
                "reordered groups": weights.actorder == "group",
            }
        )

    @staticmethod
    def get_min_capability() -> int:
        return 0

    def create_weights(
        self,
        layer: torch.nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        params_dtype: torch.dtype,
        weight_loader: Callable[..., None],
        **_: object,
    ) -> None:
        def add(
            name: str, kind: str, shape: tuple[int, ...], dtype: torch.dtype, **axes: int
        ) -> None:
            make = getattr(self._parameters, kind)
            data = torch.empty(shape, dtype=dtype)
            layer.register_parameter(name, make(data=data, weight_loader=weight_loader, **axes))

        self._parts, self._dtype = output_partition_sizes, params_dtype
        outputs, inputs = sum(self._parts), input_size_per_partition
        axes = {"output_dim": 0, "input_dim": 1}
        if self._is_packed:
            factor = _WORD_BITS // self._weights.num_bits
            packing = {"packed_dim": 1, "packed_factor": factor, **axes}
            add(
                "weight_packed",
                "PackedvLLMParameter",
                (outputs, inputs // factor),
                torch.int32,
                **packing,
            )
            add("weight_shape", "BasevLLMParameter", (2,), torch.int64)
        else:
            dtype = torch.int8 if self._weights.type == "int" else torch.float8_e4m3fn
            add("weight", "ModelWeightParameter", (outputs, inputs), dtype, **axes)
        self._group_size = self._weights.group_size if self._weights.strategy == "group" else inputs
        serving.refuse({"a rank's share that cuts a group of weights": inputs % self._group_size})
        by_part = "PerTensorScaleParameter", (len(self._parts),), torch.float32
        if self._weights.strategy == "tensor":
            add("weight_scale", *by_part)
        elif self._weights.strategy == "channel":
            add(
                "weight_scale",
                "ChannelQuantScaleParameter",
                (outputs, 1),
                torch.float32,
                output_dim=0,
            )
        else:
            shape = outputs, inputs // self._group_size
            add("weight_scale", "GroupQuantScaleParameter", shape, torch.float32, **axes)
        if self._has_input_scale:
            add("input_scale", *by_part)

    def process_weights_after_loading(self, layer: Any) -> None:  # noqa: ANN401
        weight = (layer.weight_packed if self._is_packed else layer.weight).data
        scale = layer.weight_scale.data.cpu().to(self._dtype)
        if self._weights.strategy == "tensor":
            scale = scale.repeat_interleave(torch.tensor(self._parts))
        # Packed numbers have an offset that makes them positive, and the first is the lowest.
        if self._weights.num_bits == 4:
            pairs = weight.cpu().view(torch.uint8)
            swapped = (pairs << 4 | pairs >> 4).to(weight.device)
            weight = torch._convert_weight_to_int4pack(swapped, _INNER_TILES)
            scale = torch.stack([scale.T, torch.zeros_like(scale.T)], 2)
        else:
            scale = scale.flatten()
            if self._is_packed:
                weight = (weight.cpu().view(torch.int8) ^ -128).to(weight.device)
        layer.weight_packed = None
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)
        layer.weight_scale = torch.nn.Parameter(scale.to(weight.device), requires_grad=False)

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Tensor:  # noqa: ANN401
        rows = x.reshape(-1, x.shape[-1])
        if self._weights.num_bits == 4:
            y = torch._weight_int4pack_mm(rows, layer.weight, self._group_size, layer.weight_scale)
        elif self._weights.type == "int":
            y = torch._weight_int8pack_mm(rows, layer.weight, layer.weight_scale)
        else:
            y = rows @ layer.weight.to(x.dtype).T * layer.weight_scale
        y = y.view(*x.shape[:-1], -1)
        return y if bias is None else y + bias


def config_class(base: type, parameters: ModuleType) -> type:
    """An engine's CompressedTensorsConfig, with our scheme for every linear layer."""

    class Config(base):  # type: ignore[misc]
        quant_format: str

        def get_supported_act_dtypes(self) -> list[torch.dtype]:
            return [torch.float32, torch.float16, torch.bfloat16]

        def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> object:
            serving.refuse({"quantised experts": hasattr(layer, "top_k")})
            return super().get_quant_method(layer, prefix)

        def _get_scheme_from_parts(
            self, weight_quant: object, input_quant: object, format: str | None = None, **_: object
        ) -> Scheme:
            return Scheme(parameters, weight_quant, input_quant, format or self.quant_format)

        def _check_scheme_supported(self, *_: object, **__: object) -> bool:
            return True

    return Config
