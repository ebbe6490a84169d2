"""LoRA's arithmetic for vLLM, whose own manager loads the adapters into slots."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_tpu.integrations.serving import layers


class Adapters:
    """What vLLM calls a Punica wrapper. Its stacks of matrices are [slots, 1, rows, columns]."""

    slots: Tensor
    """Of each token, or of each row of logits. It is -1 for the base model."""

    def __init__(self, *_: object, **__: object) -> None:
        """The runner knows the sizes."""

    @property
    def _embeddings_indices(self) -> Tensor:
        return self.slots.clamp(min=0)

    def add_lora_linear(
        self,
        y: Tensor,
        x: Tensor,
        firsts: Sequence[Tensor],
        seconds: Sequence[Tensor],
        scale: float,
        *_: object,
    ) -> None:
        parts = [
            layers.expand(layers.shrink(x, first[:, 0]), second[:, 0], self.slots)
            for first, second in zip(firsts, seconds, strict=True)
        ]
        y.add_(torch.cat(parts, 1), alpha=scale)

    def add_lora_logits(
        self, y: Tensor, x: Tensor, first: Tensor, second: Tensor, scale: float
    ) -> None:
        self.add_lora_linear(y[:, : second.shape[2]], x, [first], [second], scale)

    def add_lora_embedding(self, y: Tensor, shrunk: Tensor, second: Tensor, **_: object) -> None:
        y.add_(layers.expand(shrunk[:, None], second[:, 0], self.slots))
