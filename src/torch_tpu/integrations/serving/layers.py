"""The layers for which the engines only have GPU kernels, with no size that depends on values."""

import torch
from torch import Tensor

from torch_tpu._ops.ragged import ragged_dot


def mix_experts(
    x: Tensor, gate_up: Tensor, down: Tensor, weights: Tensor, chosen: Tensor
) -> Tensor:
    """SwiGLU experts. `weights` and `chosen` are [tokens, experts a token]."""
    experts, order = chosen.flatten().sort(stable=True)
    sizes = (experts == torch.arange(len(down), device=x.device)[:, None]).sum(1)
    gate, up = ragged_dot(x[order // chosen.shape[1]], gate_up.mT, sizes).chunk(2, 1)
    outputs = ragged_dot(torch.nn.functional.silu(gate) * up, down.mT, sizes)
    by_token = outputs[order.argsort()].view(*chosen.shape, -1)
    return (by_token * weights[:, :, None]).sum(1).to(x.dtype)


def shrink(x: Tensor, matrices: Tensor) -> Tensor:
    """LoRA's first product, for every slot: [slots, rank, width] gives [tokens, slots, rank]."""
    return (x @ matrices.flatten(0, 1).T).view(len(x), *matrices.shape[:2])


def expand(shrunk: Tensor, matrices: Tensor, slots: Tensor) -> Tensor:
    """LoRA's second product, with [slots, width, rank]. Each token takes only its own slot's."""
    is_own = slots[:, None] == torch.arange(len(matrices), dtype=slots.dtype, device=slots.device)
    return torch.einsum("tsr,swr->tw", torch.where(is_own[:, :, None], shrunk, 0), matrices)
