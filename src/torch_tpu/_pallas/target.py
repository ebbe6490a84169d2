"""What JAX is told about the device, which it never opens."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
from jax.experimental.pallas import tpu as pltpu

from torch_tpu import _hardware, _runtime
from torch_tpu._hardware import TpuVersion

LANES = 128
# JAX's name for each chip, and the TensorCores that one device has.
_CHIPS = {
    TpuVersion.V5E: ("TPU v5 lite", 1),
    TpuVersion.V5P: ("TPU v5", 2),
    TpuVersion.V6E: ("TPU v6 lite", 1),
    TpuVersion.V7: ("TPU7x", 1),
    TpuVersion.V8I: ("TPU8i", 1),
    TpuVersion.V8T: ("TPU8t", 1),
}


def is_tpu() -> bool:
    return _runtime.devices()[0] == "tpu"


def keep_jax_on_the_host() -> None:
    """Even to export, JAX starts its backends. A chip serves only one runtime."""
    jax.config.update("jax_platforms", "cpu")  # type: ignore[no-untyped-call]


@functools.cache
def chip() -> jax.sharding.AbstractDevice:
    """Off a TPU, a kernel that asks about the chip is told of a v6e."""
    version = _hardware.tpu_devices()[0].chip.version if is_tpu() else TpuVersion.V6E
    return jax.sharding.AbstractDevice(*_CHIPS[version], "tpu")


def interpreter() -> bool | None:
    return None if is_tpu() else True


@contextlib.contextmanager
def tracing(interpreter: object, has_wide_inputs: bool) -> Iterator[None]:
    """`interpreter` overrides each kernel's `interpret` argument, unless it is None."""
    with (
        jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=chip())),
        pltpu.force_tpu_interpret_mode(interpreter),  # type: ignore[arg-type]
        # Otherwise JAX would silently drop half of each such input's bits.
        jax.enable_x64(has_wide_inputs or jax.enable_x64.value),
    ):
        yield


def full_precision(x: jax.Array) -> Any:  # noqa: ANN401
    """Without it, a TPU would round float32 to bfloat16 to multiply it."""
    return jax.default_matmul_precision("highest" if x.dtype == "float32" else "default")
