"""Keeps a compiled graph whole under DDP.

Dynamo splits it at each bucket, so that another stream can reduce gradients meanwhile. A tpu device
runs its work in order, and would only get more programs.
"""

import functools
from types import ModuleType
from typing import Any

import torch

from torch_tpu.integrations.inductor import uses_tpu


def bridge(library: ModuleType) -> None:
    original = library.DDPOptimizer.compile_fn

    @functools.wraps(original)
    def compile_fn(
        self: Any,  # noqa: ANN401
        module: torch.fx.GraphModule,
        inputs: list[object],
        **options: object,
    ) -> object:
        if uses_tpu(module, inputs):
            return self.backend_compile_fn(module, inputs, **options)
        return original(self, module, inputs, **options)

    library.DDPOptimizer.compile_fn = compile_fn
