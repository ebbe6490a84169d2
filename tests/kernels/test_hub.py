"""The Kernels library, on a local repository in the Hub's layout."""

import json
from pathlib import Path

import kernels
import pytest
import torch
import transformers
from support import counting
from torch.testing import assert_close

EXAMPLE = Path(__file__).parents[2] / "examples/pallas_kernel.py"
LAYERS = """
import torch
from . import rms_norm

class RMSNorm(torch.nn.Module):
    can_torch_compile = True

    def forward(self, hidden_states):
        rows = hidden_states.flatten(0, -2)
        return rms_norm(rows, self.weight, self.variance_epsilon).view_as(hidden_states)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("norm")
    for backend in ("cpu", "cuda", "tpu"):
        build = root / f"build/torch-{backend}"
        build.mkdir(parents=True)
        metadata = {"name": "norm", "id": f"_norm_{backend}", "version": 1, "license": "MIT"}
        metadata |= {"python-depends": [], "backend": {"type": backend}}
        (build / "metadata.json").write_text(json.dumps(metadata))
        code = EXAMPLE.read_text() + "from . import layers" if backend == "tpu" else "1 / 0"
        (build / "__init__.py").write_text(code)
        (build / "layers.py").write_text(LAYERS)
    return root


def test_get_kernel_picks_the_tpu_build(repository, monkeypatch):
    monkeypatch.setenv("LOCAL_KERNELS", f"someone/norm={repository}")
    norm = kernels.get_kernel("someone/norm", version=1)
    x, weight = torch.randn(10, 128), torch.rand(128)
    got = norm.rms_norm(x.to("tpu"), weight.to("tpu"))
    assert Path(norm.__file__).parent.name == "torch-tpu" and got.is_tpu
    assert_close(got.cpu(), torch.rms_norm(x, [128], weight, 1e-6))


def test_kernelize_swaps_it_into_a_model(repository):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model, ids = transformers.LlamaForCausalLM(config), torch.randint(50, (2, 6))

    def step(ids):
        loss = model(ids, labels=ids).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    want = step(ids)
    layer = kernels.LocalLayerRepository(repository, layer_name="RMSNorm")
    with kernels.use_kernel_mapping({"RMSNorm": {"tpu": layer}}, inherit_mapping=False):
        kernels.kernelize(model.to("tpu"), mode=kernels.Mode.TRAINING, device="tpu")
    with counting() as grown, torch.autograd.profiler.profile() as profile:
        got = step(ids.to("tpu"))
    assert_close(got, want, check_device=False)
    names = [event.name for event in profile.function_events]
    assert "example::rms_norm" in names and "example::rms_norm_backward" in names
    assert grown["host_fallbacks"] == 0
