"""SGLang's experts and quantised layers."""

from sglang.srt.layers import parameter
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.moe.moe_runner.base import MoeRunnerConfig
from sglang.srt.layers.quantization.compressed_tensors import compressed_tensors
from torch import Tensor

from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import layers, quantized

QuantizedConfig = quantized.config_class(compressed_tensors.CompressedTensorsConfig, parameter)


def mix_experts(
    layer: FusedMoE, x: Tensor, routes: tuple[Tensor, ...], config: MoeRunnerConfig
) -> Tensor:
    serving.refuse(
        {
            f"experts with {config.activation}": config.activation != "silu" or not config.is_gated,
            "experts with a bias or a clamp": hasattr(layer, "w13_weight_bias")
            or config.gemm1_alpha
            or config.gemm1_clamp_limit
            or config.swiglu_limit,
            "scaled routing": config.apply_router_weight_on_input
            or config.routed_scaling_factor not in (None, 1),
        }
    )
    return layers.mix_experts(x, layer.w13_weight, layer.w2_weight, *routes[:2])
