"""Changes to a functional ATen graph that make it suit the device."""

import collections
import operator
from collections.abc import Callable
from typing import Any, cast

import torch
from torch._prims import rng_prims
from torch.fx import Graph, Node

from torch_tpu import tpu
from torch_tpu._compile.nodes import aten_operator, is_tensor, storage_of, tensors_of

aten = torch.ops.aten


def _run_and_save_state(
    function: Callable[..., object], *args: object, **kwargs: object
) -> tuple[torch.Tensor, object]:
    return tpu.get_rng_state(_device_among(args, kwargs)), function(*args, **kwargs)


def _run_with_state(
    state: torch.Tensor, function: Callable[..., object], *args: object, **kwargs: object
) -> object:
    device = _device_among(args, kwargs)
    with torch.random.fork_rng([device], device_type="tpu"):
        tpu.set_rng_state(state, device)
        return function(*args, **kwargs)


def _device_among(args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
    return kwargs.get("device") or next(x.device for x in args if isinstance(x, torch.Tensor))


def _write_slice(tensor: torch.Tensor, part: torch.Tensor, *where: object) -> torch.Tensor:
    aten.slice.Tensor(tensor, *where).copy_(part)
    return tensor


def _write_row(tensor: torch.Tensor, part: torch.Tensor, axis: int, index: int) -> torch.Tensor:
    tensor.select(axis, index).copy_(part)
    return tensor


# Real strides may differ from the traced ones, and a view would then fail. Checkpointing replays
# random operators through two that know only PyTorch's own devices.
_REPLACEMENTS = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    rng_prims.run_and_save_rng_state: _run_and_save_state,
    rng_prims.run_with_rng_state: _run_with_state,
}
_IN_PLACE_FORMS = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.index_add.default: aten.index_add_.default,
    aten.scatter.src: aten.scatter_.src,
    aten.slice_scatter.default: _write_slice,
    aten.select_scatter.default: _write_row,
}


def _laid_out(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    inverse = [order.index(axis) for axis in range(len(order))]
    return tensor.permute(order).contiguous().permute(inverse)


# The functions here that a region can hold, beside ATen's operators.
CAPTURABLE = (_write_slice, _write_row, _laid_out)


def _axes_by_stride(tensor: torch.Tensor) -> list[int] | None:
    """None if a stride is zero or unknown. It looks at the example's, so that it adds no guard."""
    strides = [
        each if isinstance(each, int) else each.node.hint for each in cast(Any, tensor.stride())
    ]
    return sorted(range(len(strides)), key=lambda axis: -strides[axis]) if all(strides) else None


def _may_choose_another_layout(node: Node) -> bool:
    """PyTorch traces images and attention heads by CUDA's rules, and we follow the CPU's."""
    known = aten_operator(node)
    if not known or known.is_view or known._schema.is_mutable or torch.Tag.pointwise in known.tags:
        return False
    inputs = [x for given in node.all_input_nodes for x in tensors_of(given) if x.dim() > 2]
    is_permuted = any(_axes_by_stride(x) != list(range(x.dim())) for x in inputs)
    return is_permuted or known.__name__.startswith("convolution")


def _keep_traced_layouts(graph: Graph) -> None:
    """Tracing has dropped each `contiguous` that those made needless. XLA fuses these copies."""
    for node in list(graph.nodes):
        producer = node.args[0] if node.target is operator.getitem else node
        if not (is_tensor(node) and _is_for_tpu(node) and _may_choose_another_layout(producer)):
            continue
        if node.meta["val"].dim() > 2 and (order := _axes_by_stride(node.meta["val"])):
            with graph.inserting_after(node):
                fixed = graph.call_function(_laid_out, (node, order))
            fixed.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(fixed)
            fixed.update_arg(0, node)


def _update_inputs_in_place(graph: Graph) -> None:
    """Tracing turns a write to part of an input, such as a cache, into two copies of all of it."""
    place = {node: index for index, node in enumerate(graph.nodes)}
    readers: dict[object, list[tuple[Node, Node]]] = collections.defaultdict(list)
    for node in graph.nodes:
        readers[storage_of(node)] += [(node, user) for user in node.users]
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        target, update = write.args[:2]
        if update.target not in _IN_PLACE_FORMS or update.args[0] is not target or update.kwargs:
            continue
        is_last_reader = all(
            place[user] < place[update] or user is write or (user is update and alias is target)
            for alias, user in readers[storage_of(target)]
            if alias is not write
        )
        escapes = any(user.op == "output" for _, user in readers[storage_of(update)])
        if is_last_reader and not escapes and target not in update.args[1:]:
            update.target = _IN_PLACE_FORMS[update.target]
            write.replace_all_uses_with(target)
            graph.erase_node(write)


def _is_for_tpu(node: Node) -> bool:
    return any(
        tensor.device.type == "tpu" for each in (node, *node.users) for tensor in tensors_of(each)
    )


def prepare(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)
    for node in graph.nodes:
        if node.target in _REPLACEMENTS and _is_for_tpu(node):
            node.target = _REPLACEMENTS[node.target]
    _update_inputs_in_place(graph)
    _keep_traced_layouts(graph)
