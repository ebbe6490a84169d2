"""For TorchRec and Helion."""

from torch_tpu.tpu.pallas import jax_op

__all__ = ["jax_op"]
