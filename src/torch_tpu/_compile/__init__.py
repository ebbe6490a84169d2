"""The `tpu` backend of torch.compile. docs/architecture.md describes its stages."""

import contextlib
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.nn import Parameter
from torch.utils._sympy.functions import PythonMod

from torch_tpu._compile.rewrites import prepare
from torch_tpu._compile.splitting import split_into_regions

# Compiles always run in the background and are cached, and buckets are chosen by the padding pass.
_SETTLED_OPTIONS = {"async_compile", "serializable", "num_dynamic_buckets", "bucket_size"}
# Up to this many operators cost less on the tape than AOTAutograd's wrappers and a launch would.
_TINY_GRAPH = 16


def _check(mode: str | None, options: Mapping[str, object]) -> None:
    """Inductor's settings tune only its own code, so they are accepted and have no effect."""
    torch._inductor.list_mode_options(mode or "default")
    known = _SETTLED_OPTIONS.union(torch._inductor.list_options())
    for name in options:
        if name.replace("-", "_") not in known:
            raise ValueError(f"the tpu backend has no option {name!r}")


def _is_tiny(module: GraphModule, inputs: Sequence[object]) -> bool:
    """A Python function or a tensor subclass may hide any amount of work in one node."""
    nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
    return (
        len(nodes) <= _TINY_GRAPH
        and all(isinstance(node.target, (str, types.BuiltinFunctionType)) for node in nodes)
        and all(type(x) in (Tensor, Parameter) for x in inputs if isinstance(x, Tensor))
    )


def _shape_env() -> ShapeEnv | None:
    mode = torch._guards.detect_fake_mode()
    return mode.shape_env if mode else None


@contextlib.contextmanager
def _keeping_unused_floats() -> Iterator[None]:
    """Spares a dynamic graph its second tracing, which would only drop some float inputs.

    AOTAutograd guards on each float that it has to make a constant. It then starts Dynamo again,
    for the sake of CUDA graphs, unless it finds that float on this list.
    """
    symbols = shapes.var_to_sources if (shapes := _shape_env()) else ()
    added = set(map(str, symbols)) - TensorifyState.force_specializations
    TensorifyState.force_specializations |= added
    try:
        yield
    finally:
        TensorifyState.force_specializations -= added


def _pin_sizes_under_float_remainders() -> None:
    """Dynamo fails to bound a guard such as `size % 0.5 == 0` while that size is a symbol."""
    if not (shapes := _shape_env()):
        return
    remainders = [each.args for guard in shapes.guards for each in guard.expr.atoms(PythonMod)]
    dividends = [dividend for dividend, divisor in remainders if not divisor.is_integer]
    for symbol in sorted({each for x in dividends for each in x.free_symbols}, key=str):
        shapes.evaluate_expr(symbol)


def compile_aten_graph(module: GraphModule, _inputs: object) -> Callable[[list[Any]], Any]:
    prepare(module.graph)
    forward = split_into_regions(module).forward

    def run(inputs: list[Any]) -> object:
        return forward(inputs)

    # It then gets a list that it may empty, so a backward pass frees what was saved as it goes.
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def backend(
    module: GraphModule,
    inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., Any]:
    _check(mode, options or {})
    _pin_sizes_under_float_remainders()
    if _is_tiny(module, inputs):
        return module.forward
    with _keeping_unused_floats():
        return aot_autograd(
            fw_compiler=compile_aten_graph,
            partition_fn=min_cut_rematerialization_partition,
            keep_inference_input_mutations=True,
        )(module, inputs)
