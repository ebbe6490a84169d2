"""Splits a graph into regions, which become one program each, and the nodes that Python runs."""

import enum
import itertools
import operator

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.fx.graph import _BoxedCodeGen

from torch_tpu._compile.nodes import aten_operator, is_number, is_tensor, tensors_of
from torch_tpu._compile.region import PatientRegion, Region
from torch_tpu._compile.rewrites import CAPTURABLE

aten = torch.ops.aten

# Up to this many operators, a region is captured at every new size.
_SMALL_REGION = 256
# These see a tensor's whole storage or change its geometry, and a stand-in has only its elements.
_NEED_REAL_TENSORS = ("as_strided", "sym_storage_offset", "sym_stride", "set", "resize")
_CHECKS = (aten._assert_async.default, aten._assert_async.msg)


class _Turn(enum.IntEnum):
    """Work on the host moves to an end where it can, so that it splits no region."""

    FIRST = 0
    IN_ORDER = 1
    LAST = 2


def _is_our_own(node: Node) -> bool:
    """These only add to the tape."""
    return (
        node.target in CAPTURABLE
        or getattr(node.target, "namespace", None) == "torch_tpu"
        or getattr(node.target, "records_on_tpu", False)
    )


def _device_of(node: Node) -> torch.device | None:
    """The tpu that can take the node into a region, if any."""
    if node.target is operator.getitem:
        return _device_of(node.all_input_nodes[0])
    known = aten_operator(node)
    if not _is_our_own(node) and (
        not known
        or known.__name__.startswith(_NEED_REAL_TENSORS)
        or known in _CHECKS
        or torch.Tag.data_dependent_output in known.tags
        or node.meta.get("unbacked_bindings")
        or node.kwargs.get("generator") is not None
    ):
        return None
    inputs = [tensor for given in node.all_input_nodes for tensor in tensors_of(given)]
    results = [tensor for tensor in tensors_of(node) if tensor.device.type == "tpu"]
    if not (results or is_number(node)) or any(x.layout != torch.strided for x in inputs + results):
        return None
    devices = {x.device for x in inputs + results if not (x.is_cpu and x.dim() == 0)}
    return devices.pop() if len(devices) == 1 and next(iter(devices)).type == "tpu" else None


def _is_pure(node: Node) -> bool:
    if known := aten_operator(node):
        return not known._schema.is_mutable and torch.Tag.nondeterministic_seeded not in known.tags
    return node.target is operator.getitem or (is_number(node) and not _has_tensor_input(node))


def _has_tensor_input(node: Node) -> bool:
    return any(tensors_of(given) for given in node.all_input_nodes)


def _turn_of(node: Node, turns: dict[Node, _Turn]) -> _Turn:
    if node.op in ("placeholder", "get_attr"):
        return _Turn.FIRST
    is_host_write = node.target is aten.copy_.default and node.meta["val"].is_cpu
    if node.op == "output" or (not node.users and (is_host_write or node.target in _CHECKS)):
        return _Turn.LAST
    is_ready = all(turns[given] is _Turn.FIRST for given in node.all_input_nodes)
    is_movable = _is_pure(node) and (is_number(node) or not _device_of(node))
    return _Turn.FIRST if is_ready and is_movable else _Turn.IN_ORDER


def _runs(graph: Graph) -> list[tuple[torch.device | None, list[Node]]]:
    turns: dict[Node, _Turn] = {}
    for node in graph.nodes:
        turns[node] = _turn_of(node, turns)
    devices: dict[Node, torch.device | None] = {}
    device = None
    for node in sorted(turns, key=turns.__getitem__):
        is_arithmetic = is_number(node) and not _has_tensor_input(node)
        if turns[node] is not _Turn.IN_ORDER or isinstance(node.meta.get("val"), torch.SymBool):
            device = None
        elif not is_arithmetic:
            device = _device_of(node)
        devices[node] = device
    return [(device, list(run)) for device, run in itertools.groupby(devices, devices.get)]


def _tensors_first(nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    return [node for node in nodes if is_tensor(node)], [node for node in nodes if is_number(node)]


def _add_region(
    outer: Graph, copies: dict[Node, Node], device: torch.device, nodes: list[Node]
) -> bool:
    """Returns whether the nodes can be one."""
    members = set(nodes)
    needed = (given for node in nodes for given in node.all_input_nodes if given not in members)
    inputs = list(dict.fromkeys(needed))
    outputs = [node for node in nodes if not members.issuperset(node.users)]
    if not all(is_tensor(node) or is_number(node) for node in inputs + outputs):
        return False
    is_exact = not has_free_symbols([node.meta["val"] for node in inputs])
    kind = Region if is_exact or len(nodes) <= _SMALL_REGION else PatientRegion

    inner = Graph()
    given, given_back = _tensors_first(inputs), _tensors_first(outputs)
    inside = {node: inner.placeholder(node.name) for node in itertools.chain(*given)}
    for node in nodes:
        inside[node] = inner.node_copy(node, inside.__getitem__)
    inner.output(tuple([inside[node] for node in group] for group in given_back))
    inner.set_codegen(_BoxedCodeGen())
    region = kind(GraphModule({}, inner).forward, device.index, len(outputs), is_exact)

    def run_region(tensors: list[torch.Tensor], numbers: list[float]) -> object:
        return region.run(tensors, numbers)

    # The list is a node of its own, so that it holds the last reference to a saved activation.
    tensors, numbers = ([copies[node] for node in group] for group in given)
    call = outer.call_function(run_region, (outer.call_function(list, (tensors,)), numbers))
    for position, group in enumerate(given_back):
        values = outer.call_function(operator.getitem, (call, position))
        for index, node in enumerate(group):
            copies[node] = outer.call_function(operator.getitem, (values, index))
    return True


def split_into_regions(module: GraphModule) -> GraphModule:
    """The result takes its inputs as one list."""
    outer = Graph()
    copies: dict[Node, Node] = {}
    for device, nodes in _runs(module.graph):
        if device is None or not _add_region(outer, copies, device, nodes):
            for node in nodes:
                copies[node] = outer.node_copy(node, copies.__getitem__)
    outer.set_codegen(_BoxedCodeGen())
    return GraphModule(module, outer)
