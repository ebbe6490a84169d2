"""Changes to a functional ATen graph that make it suit the device."""

import collections
from collections.abc import Callable
from typing import Any

import torch
from torch._prims import rng_prims
from torch.fx import Graph, Node

from torch_tpu import tpu
from torch_tpu._compile.nodes import storage_of, tensors_of

aten = torch.ops.aten


def _run_and_save_state(
    operator: Callable[..., object], *args: object, **kwargs: object
) -> tuple[torch.Tensor, object]:
    return tpu.get_rng_state(_device_among(args, kwargs)), operator(*args, **kwargs)


def _run_with_state(
    state: torch.Tensor, operator: Callable[..., object], *args: object, **kwargs: object
) -> object:
    device = _device_among(args, kwargs)
    with torch.random.fork_rng([device], device_type="tpu"):
        tpu.set_rng_state(state, device)
        return operator(*args, **kwargs)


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
PARTIAL_WRITES = (_write_slice, _write_row)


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
