"""torchao's `quantize_`. bench/quantized.py gives its figures on SmolLM2."""

import copy
import gc

import pytest
import torch
from support import counting
from torchao import quantization as ao
from torchao.quantization import utils

WIDTH = 1024


def allocated():
    gc.collect()
    torch.accelerator.synchronize()
    return torch.accelerator.memory_allocated()


def as_int4(layer):
    rounded = utils.groupwise_affine_quantize_tensor(layer.weight, 4, 64)
    layer.weight.copy_(utils.groupwise_affine_dequantize_tensor(*rounded, 4, 64))


def as_float8(layer):
    """torchao's own form for the CPU has no 8-bit product."""
    ao.quantize_(layer, ao.Float8WeightOnlyConfig())


@pytest.mark.parametrize(
    ("config", "on_cpu", "bits", "error"),
    [
        (ao.Int8WeightOnlyConfig(), None, 8, 0.01),
        (ao.Int8DynamicActivationInt8WeightConfig(), None, 8, 0.01),
        (ao.Float8WeightOnlyConfig(), None, 8, 0.01),
        (ao.Float8DynamicActivationFloat8WeightConfig(), as_float8, 8, 0.06),
        (ao.Int4WeightOnlyConfig(group_size=64), as_int4, 4.5, 0.02),
    ],
    ids=lambda x: type(x).__name__ if isinstance(x, ao.quant_api.AOBaseConfig) else "",
)
@torch.no_grad()
def test_weights_stay_small_and_give_the_cpus_answer(config, on_cpu, bits, error):
    layer = torch.nn.Linear(WIDTH, 592, dtype=torch.bfloat16)
    before = allocated()
    with counting() as grown:
        moved = copy.deepcopy(layer).to("tpu")
        ao.quantize_(moved, config)
        on_cpu(layer) if on_cpu else ao.quantize_(layer, config)
        for rows in (1, 9):
            x = torch.randn(rows, WIDTH, dtype=torch.bfloat16)
            got, want = moved(x.to("tpu")).cpu().float(), layer(x).float()
            assert (got - want).norm() < error * want.norm()
    assert grown["host_fallbacks"] == 0
    assert allocated() - before == pytest.approx(592 * WIDTH * bits / 8, rel=0.05)


def test_the_bridge_is_still_needed():
    tiled = ao.Int4TilePackedTo4dTensor
    weight = torch.ones(8, WIDTH, dtype=torch.bfloat16, device="tpu")
    with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
        tiled.from_hp.__wrapped__(tiled, weight, [1, 64])
