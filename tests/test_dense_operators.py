"""The pooling, barrier and jagged operators of torch.tpu.ops."""

import pytest
import torch
import torch.nn.functional as F
from simulation import machine
from support import assert_like_cpu, counting, programs, run_python
from torch.testing import assert_close
from torch.tpu import ops


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pool_and_its_gradient(rank):
    name, window = f"max_pool{rank}d", ([3] * rank, [2] * rank, [1] * rank, [1] * rank, True)
    x = torch.randn(2, 3, *[6] * rank, requires_grad=True)
    want = getattr(F, name)(x, *window)
    incoming = torch.randn_like(want)
    on_device = x.detach().to("tpu")
    backward = getattr(ops, f"{name}_backward")
    with counting() as grown:
        got = (
            getattr(ops, name)(on_device, *window),
            backward(incoming.to("tpu"), on_device, *window),
        )
    assert_close(got, (want, *torch.autograd.grad(want, x, incoming)), check_device=False)
    assert grown["host_fallbacks"] == 0
    with pytest.raises(RuntimeError, match="grad_output must be"):
        backward(on_device, on_device, *window)


def through_a_barrier(x):
    given = [x.T.sin(), x > 0, x[:0], x.sum(), *(x[1] * n for n in range(9))]
    sines, positive, *rest = ops.optimization_barrier(given)
    return (sines.T * positive).sum() + sum(each.sum() for each in rest)


@pytest.mark.sanitized
@pytest.mark.parametrize("compiles", [False, True])
def test_a_barrier_passes_values_and_gradients_at_any_length(compiles):
    function = torch.compile(through_a_barrier, fullgraph=True) if compiles else through_a_barrier

    for length in range(33, 34 if compiles else 39):
        x = torch.randn(length, 4, requires_grad=True)
        want = (x.sin() * (x > 0)).sum() + x.sum() + 36 * x[1].sum()
        with counting() as grown:
            on_device = x.to("tpu")
            got = function(on_device)
            gradient = torch.autograd.grad(got, on_device)
        assert_close(
            (got, gradient),
            (want, torch.autograd.grad(want, x)),
            check_device=False,
            rtol=1e-4,
            atol=1e-4,
        )
    assert grown["host_fallbacks"] == 0 and (compiles or programs(grown) == 0)


def test_one_barrier_holds_all_of_its_tensors(tmp_path):
    code = """
        import torch
        x = torch.ones(3, device="tpu")
        print(sum(torch.tpu.ops.optimization_barrier([x * 2, x.sum()])).tolist())
    """
    assert run_python(code, **machine.build(tmp_path)) == "[5.0, 5.0, 5.0]"
    assert any(
        ":2 = stablehlo.optimization_barrier" in x for x in machine.logs(tmp_path, "program")
    )


def test_jagged_padding_comes_and_goes():
    def program(device):
        values = torch.randn(11, 4).to(device).requires_grad_()
        nested = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 3, 11]).to(device))
        aligned = ops.align_jagged_to_multiple(nested, 8, padding_value=2)
        assert aligned.values().tolist() == values.tolist() + [[2] * 4] * 5
        assert ops.align_jagged_to_multiple(aligned, 4) is aligned
        projected = F.linear(aligned, torch.randn(4, 4).to(device)).relu()
        stripped = [ops.strip_jagged_padding(projected, count) for count in (None, 11)]
        total = stripped[0] * stripped[1] + nested
        return total.unbind(), torch.autograd.grad(total.values().sum(), values)

    assert assert_like_cpu(program)["host_fallbacks"] == 0


def test_bad_arguments_are_named():
    x = torch.ones(4, 2, device="tpu")
    nested = torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 4], device="tpu"))
    for error, message, call in [
        (TypeError, "torch.jagged", lambda: ops.align_jagged_to_multiple(x)),
        (ValueError, "positive", lambda: ops.align_jagged_to_multiple(nested, 0)),
        (ValueError, "4 tokens", lambda: ops.strip_jagged_padding(nested, 5)),
        (TypeError, "list", lambda: ops.optimization_barrier(x)),
        (RuntimeError, "same device", lambda: ops.optimization_barrier([x, x.cpu()])),
    ]:
        with pytest.raises(error, match=message):
            call()
