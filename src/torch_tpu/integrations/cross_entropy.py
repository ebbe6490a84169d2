"""On a device that it does not know, `linear_cross_entropy` does not widen its 16-bit logits."""

from typing import Any

import torch


def bridge(library: Any) -> None:  # noqa: ANN401
    original = library.LinearCrossEntropyOptions._adjust

    def adjust(*args: object, **kwargs: Any) -> object:  # noqa: ANN401
        if kwargs.get("device") is not None and kwargs["device"].type == "tpu":
            kwargs["device"] = torch.device("cpu")
        return original(*args, **kwargs)

    library.LinearCrossEntropyOptions._adjust = adjust
