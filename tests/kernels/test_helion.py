"""Helion's kernels on tpu tensors, with its own interpreter switch off."""

import sys

import helion
import helion.language as hl
import pytest
import torch
from simulation import machine
from support import counting, programs, run_python
from torch.testing import assert_close

from torch_tpu._internal.sync import synchronize


def kernel(*block_sizes):
    return helion.kernel(backend="pallas", config=helion.Config(block_sizes=list(block_sizes)))


@kernel(16, 128)
def gated(x, y):
    out = torch.empty_like(x)
    for tile in hl.tile(out.size()):
        out[tile] = x[tile] * torch.sigmoid(y[tile])
    return out


@kernel(8, 128)
def accumulate(total, x):
    for tile in hl.tile(total.size()):
        total[tile] = total[tile] + x[tile]
    return total


@kernel(128)
def row_sums(x):
    out = torch.empty([x.size(0)], dtype=x.dtype, device=x.device)
    for rows in hl.tile(x.size(0)):
        out[rows] = x[rows, :].sum(-1)
    return out


@kernel(128, 128, 128)
def matmul(x, y):
    out = torch.empty([x.size(0), y.size(1)], dtype=x.dtype, device=x.device)
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(x.size(1)):
            total = torch.addmm(total, x[rows, inner], y[inner, columns])
        out[rows, columns] = total
    return out


@pytest.mark.parametrize(
    ("function", "formula", "shapes"),
    [
        (gated, lambda x, y: x * y.sigmoid(), [(32, 256)] * 2),
        (row_sums, lambda x: x.sum(-1), [(256, 384)]),
        (matmul, torch.mm, [(256, 384), (384, 256)]),
    ],
    ids=["elementwise", "reduction", "matmul"],
)
def test_a_kernel_joins_our_program(function, formula, shapes):
    for _ in range(2):
        inputs = [torch.randn(shape) for shape in shapes]
        on_device = [x.to("tpu") for x in inputs]
        with counting() as grown:
            got = function(*(x * 2 for x in on_device)) + 1
        want = formula(*(x * 2 for x in inputs)) + 1
        assert_close(got.cpu(), want, rtol=1e-4, atol=1e-3)
    assert got.is_tpu and (grown["launches"], grown["host_fallbacks"], programs(grown)) == (1, 0, 0)


def test_a_partial_tile_takes_the_slower_interpreter():
    x, y = torch.randn(2, 24, 128)
    with counting() as grown:
        assert_close(gated(x.to("tpu"), y.to("tpu")).cpu(), x * y.sigmoid())
    assert grown["host_fallbacks"] == 1


def test_a_kernel_writes_in_place():
    total, x = torch.randn(2, 16, 128)
    both = torch.stack([total, total]).to("tpu")
    for _ in range(2):
        accumulate(both[1], x.to("tpu"))
    assert_close(both.cpu(), torch.stack([total, total + 2 * x]))


def test_waiting_for_a_result_raises_its_error():
    x = torch.ones(2, device="tpu")
    with pytest.raises(IndexError):
        synchronize([x[x.long() * 5]], wait=True)


def test_a_tpu_gets_the_kernel_itself(tmp_path):
    code = f"""
        import contextlib, runpy, sys, torch
        sys.path[:0] = {sys.path!r}
        gated = runpy.run_path({__file__!r})["gated"]
        x = torch.ones(16, 256, device="tpu")
        y = gated(x, x)
        with contextlib.suppress(RuntimeError):  # The simulation cannot compile a kernel.
            y.cpu()
        print(sys.modules["jax"].config.jax_platforms)
    """
    assert run_python(code, **machine.build(tmp_path), JAX_PLATFORMS=None) == "cpu"
    assert any("@tpu_custom_call" in text for text in machine.logs(tmp_path, "program"))
