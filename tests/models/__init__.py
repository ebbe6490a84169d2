"""Lets PyPI's torchvision, which timm needs, be imported beside a CPU build of PyTorch.

Its library does not load there, yet it registers fake kernels for two of that library's operators.
"""

import torch

if torch.version.cuda is None:
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
