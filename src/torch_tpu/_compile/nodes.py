"""Questions about a node of an ATen graph, answered from its traced values."""

import torch
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def is_number(node: Node) -> bool:
    kinds = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
    return isinstance(node.meta.get("val"), kinds)


def storage_of(node: Node) -> StorageWeakRef | None:
    if not is_tensor(node) or node.meta["val"].layout != torch.strided:
        return None
    return StorageWeakRef(node.meta["val"].untyped_storage())  # type: ignore[no-untyped-call]


def aten_operator(node: Node) -> torch._ops.OpOverload | None:
    target = node.target
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace in ("aten", "prims")
    return target if is_aten else None  # type: ignore[return-value]
