"""`linear_cross_entropy` sums 16-bit floats in float32 only on the devices that it knows."""

from typing import Any

import torch


def bridge(library: Any) -> None:  # noqa: ANN401
    original = library.LinearCrossEntropyOptions._resolve_auto_acc_dtype

    def dtype_of_sums(dtype: torch.dtype, device: torch.device | None) -> object:
        is_ours = device is not None and device.type == "tpu"
        return original(dtype, torch.device("cpu") if is_ours else device)

    library.LinearCrossEntropyOptions._resolve_auto_acc_dtype = staticmethod(dtype_of_sums)
