"""JAX functions over a mesh of four ranks."""

import functools
import itertools

import jax
import jax.numpy as jnp
import pytest
import torch
import torch.distributed as dist
from jax import lax
from jax.experimental import pallas as pl
from jax.sharding import PartitionSpec as P
from torch.tpu.pallas import get_pallas_mesh, jax_op

from ranks.shared import assert_close, place, values

_names = itertools.count()


def op(mesh, inputs, outputs=None):
    name = f"ranks::op{next(_names)}"
    return jax_op(name, mesh=mesh, input_partition_specs=inputs, output_partition_specs=outputs)


def check_a_product_that_is_split_along_its_sum():
    rank, size = place()
    mesh, specs = get_pallas_mesh(("x",)), (P(None, "x"), P("x"))

    def kernel(x_ref, y_ref, out_ref):
        out_ref[...] = x_ref[...] @ y_ref[...]

    @op(mesh, specs)
    @functools.partial(jax.shard_map, mesh=mesh, in_specs=specs, out_specs=P(), check_vma=False)
    def product(x: jax.Array, y: jax.Array) -> jax.Array:
        part = pl.pallas_call(kernel, jax.ShapeDtypeStruct((len(x), y.shape[1]), x.dtype))(x, y)
        return jax.nn.relu(lax.psum(part, "x") - 20)

    x, y = values(0, 8, 16 * size), values(1, 16 * size, 4)
    parts = x.chunk(size, 1)[rank].to("tpu"), y.chunk(size)[rank].to("tpu")
    assert_close(product(*parts), (x @ y - 20).relu())
    if dist.is_torchelastic_launched():  # Dynamo cannot serve several threads at once.
        compiled = torch.compile(lambda x, y: product(x * 2, y) + 1, fullgraph=True)
        assert_close(compiled(*parts), (2 * x @ y - 20).relu() + 1)


def check_each_collective():
    rank, size = place()
    mesh = get_pallas_mesh(("x",))

    def on_each(x):
        looped = lax.fori_loop(0, 3, lambda _, y: y * 2, x)
        return [
            looped + lax.axis_index("x"),
            lax.pmax(x, "x") - lax.pmin(x, "x") + lax.pmean(x, "x"),
            lax.all_gather(x, "x", axis=1),
            lax.psum_scatter(x, "x", tiled=True),
            lax.all_to_all(x, "x", 0, 1, tiled=True),
            lax.all_to_all(x, "x", 0, 1),
            lax.ppermute(x, "x", [(i, i + 1) for i in range(size - 1)]),
        ]

    @op(mesh, P("x"))
    def exchanged(x: jax.Array) -> list[jax.Array]:
        return jax.shard_map(on_each, mesh=mesh, in_specs=P("x"), out_specs=P("x"))(x)

    every = torch.stack([values(each, size, 3) for each in range(size)])
    want = [
        every[rank] * 8 + rank,
        every.amax(0) - every.amin(0) + every.mean(0),
        every.transpose(0, 1),
        every.sum(0)[rank, None],
        every[:, rank].reshape(1, -1),
        every[:, rank].T,
        every[rank - 1] * (rank > 0),
    ]
    assert_close(exchanged(every[rank].to("tpu")), want)


def check_two_axes_and_code_for_whole_arrays():
    rank, _ = place()
    mesh = get_pallas_mesh(("a", "b"), (2, 2))

    @op(mesh, [P("a", "b")], [P(("a", "b")), P()])
    def mixed(x: jax.Array, offset: float) -> tuple[jax.Array, jax.Array]:
        sums = jax.shard_map(
            lambda x: lax.psum(x, "b"), mesh=mesh, in_specs=P("a", "b"), out_specs=P("a")
        )
        return jnp.cumsum(x, 0) + offset, sums(x)

    x = values(0, 8, 6)
    own = x.chunk(2)[rank // 2].chunk(2, 1)[rank % 2]
    assert_close(mixed(own.to("tpu"), 0.5), (x.cumsum(0).chunk(4)[rank] + 0.5, sum(x.chunk(2, 1))))


def check_what_a_mesh_cannot_do_is_named():
    mesh, x = get_pallas_mesh(("x",)), torch.ones(2, 3, device="tpu")

    def unchanged(x: jax.Array) -> jax.Array:
        return x

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)
    def in_a_loop(x: jax.Array) -> jax.Array:
        return lax.fori_loop(0, 2, lambda _, y: lax.psum(y, "x"), x)

    for error, message, call in [
        (ValueError, "do not fill", lambda: get_pallas_mesh(("x", "y"), (2, 3))),
        (ValueError, "no axis 'y'", lambda: op(mesh, P("y"))(unchanged)(x)),
        (ValueError, "2 input_partition_specs", lambda: op(mesh, [P(), P()])(unchanged)(x)),
        (ValueError, "size of 3", lambda: op(mesh, P(), P(None, "x"))(unchanged)(x)),
        (NotImplementedError, "within a loop", lambda: op(mesh, P())(in_a_loop)(x)),
    ]:
        with pytest.raises(error, match=message):
            call()
