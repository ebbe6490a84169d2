"""JAX and Pallas functions as operators. tests/kernels has the slower tests."""

import functools
import itertools
import os
import re
import runpy
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from simulation import machine
from support import FOR_JAX, counting, programs, run_python
from torch.testing import assert_close

DOCS = Path(__file__).parents[1] / "docs/kernels.md"
EXAMPLE = Path(__file__).parents[1] / "examples/pallas_kernel.py"
_names = itertools.count()


@pytest.fixture(autouse=True, scope="module")
def _jax_has_read_its_flags():
    with mock.patch.dict(os.environ, FOR_JAX):
        jax.jit(jnp.sin)(0.0)


def op(function=None, **options):
    return torch.tpu.pallas.jax_op(f"test::op{next(_names)}", function, **options)


def scaled_by_kernel(x, factor):
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...] * factor

    return pl.pallas_call(kernel, out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


@op
def scale(x: jax.Array, factor: float = 2.0) -> jax.Array:
    return scaled_by_kernel(x, factor)


def agree(got, want):
    assert_close(got, want, check_device=False)


def test_the_example(capsys):
    with counting() as grown:
        rms_norm = runpy.run_path(str(EXAMPLE), run_name="__main__")["rms_norm"]
    assert "agrees" in capsys.readouterr().out and grown["host_fallbacks"] == 0
    x, weight = (torch.randn(s, device="tpu", requires_grad=True) for s in [(11, 128), 128])
    torch.library.opcheck(rms_norm, (x, weight), test_utils=["test_schema", "test_faketensor"])


def test_the_first_kernel_in_the_docs(tmp_path):
    (tmp_path / "first.py").write_text(DOCS.read_text().split("```python")[1].partition("```")[0])
    agree(runpy.run_path(str(tmp_path / "first.py"))["y"], torch.full((8, 128), 3.0))


@pytest.mark.sanitized
def test_kernels_join_the_program_around_them():
    x = torch.randn(8, 128)
    on_device = x.to("tpu")
    with counting() as grown:
        got = scale(scale(scale(on_device.T + 1).sin()), 3).sum(0)
    assert (grown["launches"], grown["host_fallbacks"]) == (1, 0)
    agree(got, ((((x.T + 1) * 2).sin() * 2) * 3).sum(0))


def test_one_export_a_signature():
    traced = []

    @op
    def shifted(x: jax.Array, by: float) -> jax.Array:
        traced.append((x.shape, str(by)))
        return 1 / (x * 0 * by)

    for rows, by in [(2, 0.0), (2, -0.0), (3, 0.0)] * 2:
        with counting() as grown:
            agree(shifted(torch.ones(rows, device="tpu"), by), 1 / (torch.zeros(rows) * by))
    assert traced == [((2,), "0.0"), ((2,), "-0.0"), ((3,), "0.0")] and programs(grown) == 0


def test_a_kernel_never_sees_padding():
    @op
    def centred(x: jax.Array) -> jax.Array:
        return x - x.mean()

    for length in range(33, 39):
        x = torch.randn(length, 4)
        padded = x.to("tpu").exp()
        torch.tpu.synchronize()
        agree(centred(padded + 1).cumsum(0), (x.exp() - x.exp().mean()).cumsum(0))


@pytest.mark.sanitized
@pytest.mark.parametrize("device", ["tpu", "cpu"])
def test_kinds_of_argument_and_result(device):
    seen = []

    @op
    def mixed(
        parts: list[jax.Array],
        unused: jax.Array,
        bias: jax.Array | None = None,
        axes: tuple[int, ...] = (0,),
        *,
        label: str = 'a "b" \\ é\n',
        dtype: jnp.dtype = jnp.bfloat16,
        limit: float = -float("inf"),
    ) -> tuple[jax.Array, list[jax.Array], jax.Array | None]:
        seen.append((axes, label, jnp.dtype(dtype), limit))
        total = sum(parts).sum(axes) + (0 if bias is None else bias)
        return total.astype(dtype), [parts[0], parts[1][:0], parts[1] > 0], bias

    a, b = torch.randint(-9, 9, (2, 3, 4)).float()
    given = [a.to(device), b.T.to(device).T], torch.empty(0, device=device)
    total, rest, bias = mixed(*given)
    agree((total, rest), ((a + b).sum(0).bfloat16(), [a, b[:0], b > 0]))
    assert bias is None and total.device.type == device
    total, _, bias = mixed(*given, torch.tensor(2.0), [0, 1], label="x", dtype=torch.float16)
    agree((total, bias), (((a + b).sum() + 2).half(), torch.tensor(2.0)))
    assert seen == [
        ((0,), 'a "b" \\ é\n', jnp.bfloat16, -np.inf),
        ((0, 1), "x", jnp.float16, -np.inf),
    ]


def test_wide_inputs_keep_their_bits():
    @op
    def successor(x: jax.Array) -> jax.Array:
        return x + 1

    for x in (torch.tensor([2**40 + 1]), torch.tensor([1 + 2**-40], dtype=torch.float64)):
        assert torch.equal(successor(x.to("tpu")).cpu(), x + 1)
    assert not jax.enable_x64.value


def test_a_kernel_that_uses_the_chip_is_interpreted():
    def kernel(x_ref, out_ref, buffer, semaphore):
        pltpu.async_copy(x_ref, buffer, semaphore).wait()
        out_ref[...] = buffer[...] + pltpu.get_tpu_info().num_lanes

    @op
    def copied(x: jax.Array) -> jax.Array:
        return pl.pallas_call(
            kernel,
            out_shape=jax.ShapeDtypeStruct(x.shape, x.dtype),
            in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
            scratch_shapes=[pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA],
        )(x)

    x = torch.randn(8, 128)
    with counting() as grown:
        agree(copied(x.to("tpu")), x + 128)
    assert grown["host_fallbacks"] == 0


def test_a_kernel_that_was_built_beforehand_is_interpreted():
    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...] + 1

    built = jax.jit(pl.pallas_call(kernel, jax.ShapeDtypeStruct((8, 128), "float32")))

    @op
    def successors(x: jax.Array) -> list[jax.Array]:
        return [jax.lax.fori_loop(0, n, lambda _, x: built(x), x) for n in range(12)]

    x = torch.randn(8, 128)
    with counting() as grown:
        agree(successors(x.to("tpu")), [x + n for n in range(12)])
    assert grown["host_fallbacks"] == 0


def test_a_copy_of_a_run_time_size_takes_the_slower_interpreter():
    def kernel(count_ref, x_ref, out_ref):
        out_ref[...] = jnp.zeros(out_ref.shape)
        rows = pl.ds(0, count_ref[0])
        pltpu.sync_copy(x_ref.at[rows], out_ref.at[rows])

    @op
    def first_rows(count: jax.Array, x: jax.Array) -> jax.Array:
        specs = [pl.BlockSpec(memory_space=space) for space in (pltpu.SMEM, pl.ANY)]
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), in_specs=specs)(
            count, x
        )

    x = torch.randn(16, 128)
    with counting() as grown:
        got = first_rows(torch.tensor([8]).int().to("tpu"), x.to("tpu"))
    agree(got, torch.cat([x[:8], x[8:] * 0]))
    assert grown["host_fallbacks"] == 1


def test_a_donated_input_keeps_its_value_if_it_is_still_held():
    @op(donate_argnums=0)
    def doubled(x: jax.Array) -> jax.Array:
        return scaled_by_kernel(x, 2)

    x = torch.randn(8, 128)
    held = x.to("tpu")
    agree((doubled(held), doubled(doubled(held + 1)), held), (x * 2, (x + 1) * 4, x))


def test_kernels_under_compile():
    rms_norm = runpy.run_path(str(EXAMPLE))["rms_norm"]
    x, weight = (torch.randn(shape, requires_grad=True) for shape in [(16, 128), 128])

    def step(norm, *inputs):
        y = norm(*inputs)
        return y, torch.autograd.grad(y, inputs)

    compiled = torch.compile(lambda x, w: rms_norm(x.sin(), w).cos().sum(), fullgraph=True)
    with counting() as grown:
        got = step(compiled, x.to("tpu"), weight.to("tpu"))
    want = step(lambda x, w: torch.rms_norm(x.sin(), [128], w, 1e-6).cos().sum(), x, weight)
    assert_close(got, want, check_device=False, rtol=1e-4, atol=1e-4)
    assert grown["host_fallbacks"] == 0


def by_callback(x: jax.Array) -> jax.Array:
    return jax.pure_callback(np.linalg.inv, jax.ShapeDtypeStruct(x.shape, x.dtype), x)


def by_lapack(x: jax.Array) -> jax.Array:
    return jnp.linalg.inv(x)


@pytest.mark.parametrize("function", [by_callback, by_lapack])
def test_what_cannot_be_exported_runs_on_the_host_and_is_counted(function, caplog):
    inverse, x = op(function), torch.eye(4) + torch.rand(4, 4) / 4
    with counting() as grown:
        got = [inverse(x.to("tpu")) for _ in range(2)]
    agree(got, [x.inverse()] * 2)
    assert grown["host_fallbacks"] == 2 and got[0].is_tpu
    assert caplog.text.count("cannot be exported") == 1


def test_errors_are_the_users_own_and_come_at_the_call():
    @op
    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        if x.ndim != 2:
            raise LookupError("mine")
        return x @ y

    @op
    def too_few(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return x

    x = torch.ones(2, 3, device="tpu")
    with pytest.raises(LookupError, match="mine"):
        product(x[0], x)
    with pytest.raises(TypeError, match="contracting dimensions"):
        product(x, x)
    with pytest.raises(RuntimeError, match="same device"):
        product(x, x.T.cpu())
    with pytest.raises(TypeError, match="annotated to return Tensor, Tensor"):
        too_few(x)
    agree(product(x, x.T), torch.full((2, 2), 3.0))


def test_definitions_are_checked():
    def bare(x) -> jax.Array: ...
    def mapping(x: dict) -> jax.Array: ...
    def number(x: jax.Array) -> int: ...
    def static(x: jax.Array, n: int) -> jax.Array: ...

    for function, message in [(bare, "'x'.*annotation"), (mapping, "dict"), (number, "arrays")]:
        with pytest.raises(TypeError, match=message):
            op(function)
    with pytest.raises(ValueError, match="no array"):
        op(static, donate_argnums=[1])


def test_a_redefined_operator_gets_no_stale_program():
    def times(factor, x: jax.Array) -> jax.Array:
        return x * factor

    for factor in (2, 3):
        same_name = torch.tpu.pallas.jax_op("test::same", functools.partial(times, factor))
        agree(same_name(torch.ones(3, device="tpu")), torch.full((3,), float(factor)))


ON_A_TPU = """
    import jax, torch
    from jax.experimental import pallas as pl

    def kernel(x_ref, out_ref):
        out_ref[...] = x_ref[...] * 2

    @torch.tpu.pallas.jax_op("test::double")
    def double(x: jax.Array, rows: int) -> jax.Array:
        block = pl.BlockSpec((rows, 128), lambda i: (i, 0))
        call = dict(grid=(16 // rows,), in_specs=[block], out_specs=block, name='a"} @main\\\\')
        return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), **call)(x)

    x = torch.ones(16, 128, device="tpu")
    for rows in (3, 8):
        try:
            double(double(x.sin(), rows), rows).cos().cpu()
        except (ValueError, RuntimeError) as error:
            print(repr(error))
    print(jax.config.jax_platforms, torch.tpu.stats()["host_fallbacks"])
"""


def test_a_tpu_gets_the_kernel_itself(tmp_path):
    """The simulation parses the program, but has no compiler for the kernel in it."""
    output = run_python(ON_A_TPU, **machine.build(tmp_path), **FOR_JAX, JAX_PLATFORMS=None)
    bad_block, refusal, state = output.splitlines()
    assert "divisible by 8" in bad_block and "tpu_custom_call" in refusal and state == "cpu 0"
    program = next(text for text in machine.logs(tmp_path, "program") if "kernel_" in text)
    steps = re.findall(r"sine|cosine|func.call|@tpu_custom_call|while", program)
    assert steps == ["sine", "func.call", "func.call", "cosine", "@tpu_custom_call"]
