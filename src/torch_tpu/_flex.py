"""The tpu kernels of flex attention's two operators.

The score and mask functions are captured once a signature, on stand-ins for one tile, and
csrc/ops/flex.c copies that graph into its loop. The lists of arguments follow that file.
"""

import itertools
import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._higher_order_ops.flex_attention import _permute_strides, sdpa_dense, sdpa_dense_backward
from torch._prims_common import get_computation_dtype
from torch.fx import GraphModule
from torch.nn.attention.flex_attention import _vmap_for_bhqkv

from torch_tpu import _native

Function = Callable[..., Any]

_SCATTER = torch.ops.flex_lib.zeros_and_scatter.default

# A number for each pair of a score function and a mask function.
_regions: weakref.WeakKeyDictionary[Function, weakref.WeakKeyDictionary[Function, int]]
_regions = weakref.WeakKeyDictionary()
_region_numbers = itertools.count(1)


class _Functions(NamedTuple):
    score: Function
    mask: Function
    score_captures: Sequence[Any]
    mask_captures: Sequence[Any]
    joint: GraphModule | None = None
    """Gives the gradients of `score`'s arguments, in a backward pass."""

    def region(self) -> int:
        by_mask = _regions.setdefault(self.score, weakref.WeakKeyDictionary())
        return by_mask.setdefault(self.mask, next(_region_numbers))

    def trained(self) -> list[int]:
        """The places in `score_captures` of the tensors that get a gradient."""
        if self.joint is None:
            return []
        gradients = self.joint.graph.output_node().args[0][5:]  # type: ignore[index]
        return [place for place, each in enumerate(gradients) if each is not None]  # type: ignore[arg-type]

    def on_tile(self, scores: Tensor, by_modified: Tensor, *rest: Tensor) -> list[Tensor]:
        positions, stand_ins = rest[:4], iter(rest[4:])
        for_score, for_mask = (
            [next(stand_ins) if isinstance(each, Tensor) else each for each in captures]
            for captures in (self.score_captures, self.mask_captures)
        )
        shared = (None,) * len(for_score)
        modified = _vmap_for_bhqkv(self.score, (0,), shared)(scores, *positions, *for_score)
        allowed = _vmap_for_bhqkv(self.mask, (), (None,) * len(for_mask))(*positions, *for_mask)
        results = [_fresh(modified, scores.dtype), _fresh(allowed, torch.bool)]
        if (joint := self.joint) is None:
            return results

        def gradients(*arguments: Tensor) -> tuple[Tensor, ...]:
            by_score, _, _, _, _, *by_captures = joint(*arguments)
            by_score = torch.zeros_like(arguments[0]) if by_score is None else by_score
            return by_score, *(by_captures[place] for place in self.trained())

        # Indexing's own gradient sums over the tile. Older releases do not index a 0-d tensor.
        scatters = joint.graph.find_nodes(op="call_function", target=_SCATTER)
        indexes_all = any(not node.args[0] for node in scatters)
        are_single = [not (indexes_all or for_score[place].dim()) for place in self.trained()]
        axes: Any = (0, *(0 if is_single else None for is_single in are_single))
        pull_back = _vmap_for_bhqkv(gradients, (0,), (0, *shared), axes)
        by_scores, *by_captures = pull_back(scores, *positions, by_modified, *for_score)
        return [*results, _fresh(by_scores, scores.dtype)] + [
            _fresh(each.sum() if is_single else each, get_computation_dtype(each.dtype))
            for each, is_single in zip(by_captures, are_single, strict=True)
        ]


def _fresh(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _tile_inputs(query: Tensor, key: Tensor) -> list[Tensor]:
    shape = *query.shape[:2], *_native.call("attention_tile", query.size(2), key.size(2))
    scores = query.new_empty(shape, dtype=get_computation_dtype(query.dtype))
    return [scores, scores, *(query.new_empty(size, dtype=torch.int32) for size in shape)]


def _block_lists(block_mask: tuple[Any, ...]) -> list[Tensor]:
    counts, columns, full_counts, full_columns = block_mask[2:6]
    if full_counts is None:
        full_counts, full_columns = torch.zeros_like(counts), columns
    lists = (counts, 3), (columns, 4), (full_counts, 3), (full_columns, 4)
    return [
        each if each.dim() == rank else each[(None,) * (rank - each.dim())] for each, rank in lists
    ]


def _run(
    inputs: Sequence[Tensor],
    scale: float,
    block_mask: tuple[Any, ...],
    functions: _Functions,
    *saved: Tensor,
) -> list[Tensor]:
    """Gives nothing if the call cannot be fused."""
    query, key, value = inputs
    is_traced = isinstance(functions.score, GraphModule) and isinstance(functions.mask, GraphModule)
    if not (is_traced and query.numel() and value.numel()):
        return []
    if key.size(0) == 1 < query.size(0):
        key, value = (each.expand(query.size(0), -1, -1, -1) for each in (key, value))
    captures = *functions.score_captures, *functions.mask_captures
    captured = [each.to(query.device) for each in captures if isinstance(each, Tensor)]
    factor = torch.tensor(scale, dtype=torch.float64, device="cpu")
    tensors = [query, key, value, factor, *_block_lists(block_mask), *saved, *captured]
    numbers = [each for each in captures if not isinstance(each, Tensor)]
    device = query.device.index
    call = (
        device,
        functions.region(),
        bool(saved),
        tensors,
        [*block_mask[-3:-1], *numbers, *functions.trained()],
    )
    if results := _native.call("run_flex", *call):
        return list(results)
    body_inputs = _tile_inputs(query, key) + captured
    try:
        stand_ins = _native.call("begin_capture", device, body_inputs)
        with torch.no_grad(), TransformGetItemToIndex():
            outputs = functions.on_tile(*stand_ins)
        _native.call("end_flex_capture", *call, body_inputs, outputs)
    except RuntimeError as error:
        warnings.warn(f"flex_attention holds all of its scores at once: {error}", stacklevel=1)
        return []
    finally:
        _native.call("close_capture", device)
    return list(_native.call("run_flex", *call))


def _unit(options: dict[str, Any]) -> float:
    """Of the operators' logarithms."""
    return 1 if options.get("BACKEND") == "FLASH" else math.log(2)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function,
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
    score_captures: tuple[Any, ...] = (),
    mask_captures: tuple[Any, ...] = (),
) -> tuple[Tensor, ...]:
    inputs, captures = (query, key, value), (score_captures, mask_captures)
    results = _run(inputs, scale, block_mask, _Functions(score_mod, block_mask[-1], *captures))
    if not results:
        return sdpa_dense(*inputs, score_mod, block_mask, scale, options, *captures)
    output, log_total, largest = results
    return (
        _permute_strides(output, query.stride()),
        log_total / _unit(options),
        largest / _unit(options),
    )


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_total: Tensor,
    by_output: Tensor | None,
    by_log_total: Tensor | None,
    score_mod: Function,
    joint: GraphModule | None,
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
    score_captures: tuple[Any, ...] = (),
    mask_captures: tuple[Any, ...] = (),
) -> tuple[object, ...]:
    inputs, captures = (query, key, value), (score_captures, mask_captures)
    by_output = torch.zeros_like(output) if by_output is None else by_output
    by_log_total = torch.zeros_like(log_total) if by_log_total is None else by_log_total
    functions = _Functions(score_mod, block_mask[-1], *captures, joint)
    saved = output, log_total * _unit(options), by_output, by_log_total / _unit(options)
    results = _run(inputs, scale, block_mask, functions, *saved) if joint else []
    if not results:
        given: Any = *inputs, output, log_total, by_output, by_log_total, score_mod, joint
        given += block_mask, scale, options, *captures
        return sdpa_dense_backward(*given)
    by_captures: list[Tensor | None] = [None] * len(score_captures)
    for place, gradient in zip(functions.trained(), results[3:], strict=True):
        by_captures[place] = gradient.view(score_captures[place].shape).to(score_captures[place])
    by_inputs = (
        _permute_strides(gradient.sum_to_size(each.shape), each.stride())
        for gradient, each in zip(results, inputs, strict=False)
    )
    return *by_inputs, tuple(by_captures)
