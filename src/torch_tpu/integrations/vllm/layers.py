"""vLLM's experts and quantised layers. Importing this registers the experts."""

import torch
from torch import Tensor
from vllm.model_executor import parameter
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import (
    UnquantizedFusedMoEMethod,
)
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors

from torch_tpu.integrations import serving
from torch_tpu.integrations.serving import layers, quantized

QuantizedConfig = quantized.config_class(compressed_tensors.CompressedTensorsConfig, parameter)


@UnquantizedFusedMoEMethod.register_oot
class Experts(UnquantizedFusedMoEMethod):
    is_monolithic = True
    """It also routes."""

    def process_weights_after_loading(self, layer: RoutedExperts) -> None:
        serving.refuse(
            {
                f"experts with {layer.activation.value}": layer.activation.value != "silu",
                "experts with a bias or a clamp": self.moe.has_bias or layer.swiglu_limit,
                "routing other than by softmax and top-k": layer.scoring_func != "softmax"
                or layer.use_grouped_topk
                or layer.custom_routing_function
                or layer.e_score_correction_bias is not None
                or layer.apply_router_weight_on_input
                or layer.routed_scaling_factor != 1,
            }
        )

    def apply_monolithic(
        self, layer: RoutedExperts, x: Tensor, router_logits: Tensor, **_: object
    ) -> Tensor:
        weights, chosen = router_logits.softmax(1, torch.float32).topk(layer.top_k)
        weights = weights / weights.sum(1, keepdim=True) if layer.renormalize else weights
        return layers.mix_experts(x, layer.w13_weight, layer.w2_weight, weights, chosen)
