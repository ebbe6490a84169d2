"""Every optimizer of PyTorch's database takes the CPU's steps, in each of its forms."""

import random

import pytest
import torch
from comparison import Mover, assert_same
from support import counting, programs
from torch.testing._internal.common_optimizers import optim_db

SAMPLED_SETTINGS = 1
STEPS = 3

CASES = [
    pytest.param(info, way, id=f"{info.name}-{way}")
    for info in optim_db
    for way in ("default", "plain", "foreach", "fused")
    if way in ("default", "plain", *info.supported_impls) and not info.only_supports_sparse_grads
]


def optimize(info, options, device):
    torch.manual_seed(0)
    transposed = torch.randn(5, 2).T
    starts = [
        torch.randn(4, 3),
        transposed.contiguous() if info.step_requires_closure else transposed,
    ]
    parameters = [x.to(device).requires_grad_() for x in starts]
    optimizer = info.optim_cls(parameters, **options)

    def closure():
        optimizer.zero_grad()
        loss = sum((x - 0.5).square().sum() + x.cos().sum() for x in parameters)
        # It has no maximum, and a line search would follow it until rounding decides.
        loss = -loss if options.get("maximize") else loss
        loss.backward()
        return loss

    for _ in range(STEPS):
        optimizer.step(closure)
    # Near its minimum, L-BFGS's history is all rounding.
    return parameters, [] if info.step_requires_closure else list(optimizer.state.values())


@pytest.mark.parametrize(("info", "way"), CASES)
def test_optimizer(info, way, sweeps):
    settings = info.optim_inputs_func("cpu")
    chosen = {name: name == way for name in ("foreach", "fused") if name in info.supported_impls}
    for setting in settings if sweeps else random.Random(0).sample(settings, SAMPLED_SETTINGS):
        options = setting.kwargs | ({} if way == "default" else chosen)
        want = optimize(info, Mover("cpu")(options), "cpu")
        with counting() as grown:
            got = optimize(info, Mover("cpu")(options), "tpu")
        assert_same(got, want, check_strides=False)
        assert grown["host_fallbacks"] == 0, setting.desc


def test_default_adam_keeps_its_steps_on_the_host_and_marks_its_writes():
    weight = torch.ones(3, device="tpu", requires_grad=True)
    optimizer, loss = torch.optim.AdamW([weight]), weight.square().sum()
    loss.backward(retain_graph=True)
    optimizer.step()
    assert optimizer.state[weight]["step"].device.type == "cpu"
    assert optimizer.param_groups[0]["fused"] is None
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_few_small_parameters_take_one_launch_and_more_of_many_compile_nothing():
    def step(layers):
        shapes = [(3, 7), (7,), (7, 2, 3)] * layers
        parameters = [torch.ones(shape).to("tpu").requires_grad_() for shape in shapes]
        optimizer = torch.optim.AdamW(parameters)
        for parameter in parameters:
            parameter.grad, mean, squares = (
                torch.ones(parameter.shape).to("tpu") for _ in range(3)
            )
            optimizer.state[parameter] = {
                "step": torch.ones(()),
                "exp_avg": mean,
                "exp_avg_sq": squares,
            }
        with counting() as grown:
            optimizer.step()
        return grown

    assert step(layers=3)["launches"] == 1
    assert programs(step(layers=24)) > 0
    assert programs(step(layers=60)) == 0
