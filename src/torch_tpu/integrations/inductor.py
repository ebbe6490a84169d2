"""Sends graphs that use the device to our backend, when Inductor is asked for or is the default."""

import functools
from collections.abc import Sequence
from types import ModuleType

import torch
from torch.utils._pytree import tree_leaves


def uses_tpu(module: torch.fx.GraphModule, inputs: Sequence[object]) -> bool:
    traced = [node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes]
    return any(
        isinstance(x, torch.Tensor) and x.device.type == "tpu"
        for x in tree_leaves([inputs, traced])
    )


def bridge(library: ModuleType) -> None:
    original = library.compile_fx

    @functools.wraps(original)
    def compile_fx(
        model_: torch.fx.GraphModule,
        example_inputs_: list[torch.Tensor],
        *args: object,
        **kwargs: object,
    ) -> object:
        if not uses_tpu(model_, example_inputs_):
            return original(model_, example_inputs_, *args, **kwargs)
        if library.V.aot_compilation is True:
            raise NotImplementedError("AOTInductor cannot build a package for the tpu device")
        return torch._dynamo.lookup_backend("tpu")(model_, example_inputs_)

    library.compile_fx = compile_fx  # type: ignore[attr-defined]
