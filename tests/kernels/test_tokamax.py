"""Tokamax's ragged dot as the experts of a Transformers model."""

import torch
import transformers
from simulation import machine
from support import counting, run_python
from tokamax.experimental.torch_tpu.ops.ragged_dot import torch_base
from torch.testing import assert_close
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS


def experts_with(product):
    def forward(self, hidden_states, top_k_index, top_k_weights):
        experts, order = top_k_index.flatten().sort()
        tokens = order // top_k_index.size(1)
        sizes = torch.histc(experts.float(), self.num_experts, 0, self.num_experts - 1).int()
        gate, up = product(hidden_states[tokens], self.gate_up_proj.mT, sizes).chunk(2, -1)
        rows = product(self.act_fn(gate) * up, self.down_proj.mT, sizes)
        weighted = rows * top_k_weights.flatten()[order, None]
        return torch.zeros_like(hidden_states).index_add(0, tokens, weighted)

    return forward


def test_a_training_step():
    sizes = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    sizes |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    config = transformers.Qwen3MoeConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model, ids = transformers.Qwen3MoeForCausalLM(config), torch.randint(50, (2, 32))

    def step(ids):
        loss = model(ids, labels=ids).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    want = step(ids)
    ALL_EXPERTS_FUNCTIONS.register("tokamax", experts_with(torch_base.RaggedDot))
    model.to("tpu").set_experts_implementation("tokamax")
    with counting() as grown, torch.autograd.profiler.profile() as profile:
        got = step(ids.to("tpu"))
    assert_close(got, want, check_device=False)
    assert any(event.name.startswith("tokamax::") for event in profile.function_events)
    assert grown["host_fallbacks"] == 0


ON_A_TPU = """
    import contextlib, torch
    from tokamax.experimental.torch_tpu.ops.ragged_dot import torch_pallas_mosaic_tpu as pallas
    shapes = (256, 128), (4, 128, 256)
    x, experts = (torch.ones(s).to("tpu", torch.bfloat16).requires_grad_() for s in shapes)
    y = pallas.PallasMosaicTpuRaggedDot(x, experts, torch.full((4,), 64).int().to("tpu"))
    y.sum().backward()
    with contextlib.suppress(RuntimeError):  # The simulation cannot compile a kernel.
        torch.tpu.synchronize()
    print(torch.tpu.stats()["host_fallbacks"])
"""


def test_a_tpu_gets_the_pallas_form_and_its_gradients(tmp_path):
    """Neither of Pallas's interpreters can run this form."""
    assert run_python(ON_A_TPU, **machine.build(tmp_path)) == "0"
    assert max(text.count("@tpu_custom_call") for text in machine.logs(tmp_path, "program")) == 3
