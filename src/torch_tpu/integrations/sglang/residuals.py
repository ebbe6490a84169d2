"""Many of SGLang's layers pass their residual on in the batch, where a program would not see it."""

from sglang.srt.layers.layer_boundary.residual import batch as residual
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from torch import Tensor
from torch.nn import Module

from torch_tpu.integrations.serving.programs import Function, ModelPrograms


def _handoff(hidden: Tensor, batch: ForwardBatch) -> residual.ReplayHandoff:
    return residual.export_replay_handoff(residual.complete_output(hidden, batch), batch)


def as_program(layer: Module, programs: ModelPrograms) -> Function:
    """Gives what replaces the layer's `forward`."""
    if not hasattr(layer, "attn_boundary"):
        return programs.of_module(layer)
    original = layer.forward

    def explicit(
        positions: Tensor, handoff: residual.ReplayHandoff, batch: ForwardBatch, **options: object
    ) -> residual.ReplayHandoff:
        hidden = residual.import_replay_handoff(handoff, batch)
        return _handoff(original(positions, hidden, batch, **options), batch)

    program = programs.of_module(layer, explicit)

    def forward(
        positions: Tensor, hidden_states: Tensor, forward_batch: ForwardBatch, **options: object
    ) -> Tensor:
        handoff = _handoff(hidden_states, forward_batch)
        handoff = program(positions, handoff, forward_batch, **options)
        return residual.import_replay_handoff(handoff, forward_batch)

    return forward
