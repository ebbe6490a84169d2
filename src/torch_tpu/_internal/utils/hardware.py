"""For Helion."""

from torch_tpu._pallas.switch import module_that_needs_jax


def get_tpu_device_name() -> str:
    """JAX's name for the chip that kernels are traced for."""
    return str(module_that_needs_jax("target").chip().device_kind)
