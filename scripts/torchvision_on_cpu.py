"""Lets PyPI's torchvision, which SGLang imports, load beside PyTorch's CPU build.

There it cannot load its own operators, and then fails to give two of them a fake kernel.
install_engine.sh has each Python of the environment import this.
"""

from types import ModuleType

import wrapt


@wrapt.when_imported("torchvision.extension")
def _declare_operators(extension: ModuleType) -> None:
    import torch

    for name in () if extension._has_ops() else ("nms", "qnms"):
        schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
        torch.library.define(f"torchvision::{name}", schema)
