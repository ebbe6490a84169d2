"""Running each of a model's layers as one program, at exact sizes.

Eager code would be cut and padded by what ran before it, so a request could meet a new program.
Here a layer's Python runs once for each size, and layers that are alike share what it compiles to.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from torch_tpu import tpu
from torch_tpu._compile.region import Region

Function = Callable[..., Any]

_MOST_RESULTS = 8


@contextlib.contextmanager
def _standing_in(tensors: Sequence[Tensor], stand_ins: Sequence[Tensor]) -> Iterator[None]:
    originals = [tensor.data for tensor in tensors]
    try:
        for tensor, stand_in in zip(tensors, stand_ins, strict=True):
            tensor.data = stand_in
        yield
    finally:
        for tensor, original in zip(tensors, originals, strict=True):
            tensor.data = original


class Program:
    """A function whose arguments, other than tensors, are the same in every call.

    `hidden_inputs` gives the tensors that it reaches in other ways, such as weights.
    """

    def __init__(
        self, function: Function, hidden_inputs: Callable[[], list[Tensor]] = list
    ) -> None:
        self._function = function
        self._hidden_inputs = hidden_inputs
        self._region = Region(self._run, tpu.current_device(), _MOST_RESULTS, is_exact=True)

    def __call__(self, *arguments: object, **options: object) -> Any:  # noqa: ANN401
        self._arguments = leaves, _ = tree_flatten((arguments, options))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        results, _ = self._region.run(self._hidden_inputs() + tensors, [])
        del self._arguments
        found = iter(results)
        leaves, nesting = self._results
        return tree_unflatten([next(found) if x is Tensor else x for x in leaves], nesting)

    def _run(self, inputs: list[Tensor]) -> tuple[list[Tensor], list[int]]:
        hidden = self._hidden_inputs()
        leaves, nesting = self._arguments
        given = iter(inputs[len(hidden) :])
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        arguments, options = tree_unflatten(leaves, nesting)
        with _standing_in(hidden, inputs[: len(hidden)]):
            leaves, nesting = tree_flatten(self._function(*arguments, **options))
        self._results = [Tensor if isinstance(x, Tensor) else x for x in leaves], nesting
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if len(tensors) > _MOST_RESULTS:
            raise ValueError(f"a program gives at most {_MOST_RESULTS} tensors")
        return tensors, []


def _tensors_in(modules: Iterable[Module]) -> list[Tensor]:
    leaves = tree_leaves([vars(module) for module in modules])
    found = {id(x): x for x in leaves if isinstance(x, Tensor) and x.device.type == "tpu"}
    return list(found.values())


class ModelPrograms:
    """Finds a model's layers, by the attention in them, and the modules beside them."""

    def __init__(self, model: Module, attention: Collection[Module]) -> None:
        self.pass_inputs: list[Tensor] = []
        """What the modules find outside their arguments in this pass, such as its pages."""
        self.layers: list[Module] = []
        self.others: list[Module] = []
        for parent in model.modules():
            for stack in parent.children():
                if isinstance(stack, ModuleList) and not set(attention).isdisjoint(stack.modules()):
                    self.layers += stack
                    self.others += (child for child in parent.children() if child is not stack)
        inner = {module for layer in self.layers for module in layer.modules()}
        self._outer = [module for module in model.modules() if module not in inner]

    def of_module(self, module: Module, function: Function | None = None) -> Function:
        return self._program(function or module.forward, module.modules())

    def of_head(self, function: Function) -> Function:
        return self._program(function, self._outer)

    def _program(self, function: Function, owners: Iterable[Module]) -> Function:
        # A program cannot hold a collective.
        if torch.distributed.get_world_size() > 1:
            return function
        own = _tensors_in(owners)
        return Program(function, lambda: own + self.pass_inputs)
