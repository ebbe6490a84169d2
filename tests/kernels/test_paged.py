"""Paged attention through JAX's kernel, which only a TPU can run."""

import jax.numpy as jnp
import torch
from jax.experimental.pallas.ops.tpu.ragged_paged_attention import ref_ragged_paged_attention
from simulation import machine
from support import run_python
from test_paged_attention import dense_attention, on_tpu, ragged_batch
from torch.tpu.pallas import tuned_kernels

from torch_tpu._pallas import paged

SPANS = [(20, 1), (0, 34), (0, 0), (90, 3), (7, 0), (5, 1)]


def batch(**options):
    arguments, histories = ragged_batch(SPANS, tokens=48, heads=(4, 2), width=128, page_size=16)
    return arguments, dense_attention(arguments[0], arguments[6], histories, **options)


def test_the_kernel_gets_the_arguments_that_its_reference_needs(monkeypatch):
    def reference(query, *arguments, num_kv_pages_per_block, num_queries_per_block, **options):
        attended = ref_ragged_paged_attention(query, *arguments, **options)
        return jnp.full_like(query, jnp.nan).at[: len(attended)].set(attended)

    monkeypatch.setattr(paged, "ragged_paged_attention", reference)
    arguments, expected = batch(window=9, soft_cap=2.0)
    torch.tpu.ops.paged_attention(*arguments)
    arrays = (jnp.asarray(x.numpy()) for x in (*arguments[3:], arguments[0]))
    attended = paged._attend(*arrays, 128**-0.5, 9, 2.0)
    torch.testing.assert_close(torch.tensor(attended.tolist()), expected)


def test_off_a_tpu_the_switch_leaves_our_own():
    arguments, expected = batch()
    with tuned_kernels():
        attended = torch.tpu.ops.paged_attention(*on_tpu(arguments))
    torch.testing.assert_close(attended.cpu(), expected)


ON_A_TPU = """
    import contextlib, torch
    torch.tpu.pallas.tuned_kernels(True)
    shapes = (16, 8, 128), (16, 2, 128), (16, 2, 128), (8, 16, 4, 128)
    floats = [torch.ones(shape, dtype=torch.bfloat16, device="tpu") for shape in shapes]
    sequences = [torch.tensor(x).int().to("tpu") for x in ([16], [[1, 2]], [0, 16])]
    attended = torch.tpu.ops.paged_attention(*floats, *sequences)
    with contextlib.suppress(RuntimeError):  # The simulation cannot compile a kernel.
        torch.tpu.synchronize()
"""


def test_a_tpu_gets_the_kernel(tmp_path):
    run_python(ON_A_TPU, **machine.build(tmp_path))
    programs = machine.logs(tmp_path, "program")
    assert any("ragged_paged_attention_kernel" in program for program in programs)
