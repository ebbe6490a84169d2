"""PyTorch's dtypes and tensors as JAX's, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch


def jax_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The two libraries give the types that they share the same names."""
    try:
        return jnp.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"JAX has no type for {dtype}") from None


def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    same = getattr(torch, str(dtype), None)
    # PyTorch names integers of less than a byte, but cannot compute with them.
    if not isinstance(same, torch.dtype) or str(dtype).endswith(("int1", "int2", "int4")):
        raise TypeError(f"a tensor cannot hold JAX's {dtype}")
    return same


def placeholder(tensor: torch.Tensor) -> jax.ShapeDtypeStruct:
    """A symbolic size becomes the one that it has now."""
    shape = [int(size) for size in tensor.shape]
    return jax.ShapeDtypeStruct(shape, jax_dtype(tensor.dtype))  # type: ignore[no-untyped-call]


def to_numpy(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """Through bytes, since NumPy itself lacks bfloat16 and float8."""
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    data = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
    return data.view(jax_dtype(tensor.dtype)).reshape(tensor.shape)


def to_tensor(array: jax.Array) -> torch.Tensor:
    tensor = torch.empty(array.shape, dtype=torch_dtype(array.dtype))
    tensor.view(-1).view(torch.uint8).numpy().view(array.dtype)[:] = np.asarray(array).reshape(-1)
    return tensor
