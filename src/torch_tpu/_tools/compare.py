"""Finds the first operator whose result on the device is not the CPU's, or is NaN.

Operators are checked later in batches, so they still fuse and are padded. Each is repeated on the
CPU from the device's own inputs, so rounding does not build up along a program.
"""

import contextlib
import dataclasses
import linecache
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from torch_tpu import _journal, _native
from torch_tpu._tools.differences import difference, is_inexact, magnitude

aten = torch.ops.aten

_MOST_CALLS, _MOST_BYTES = 2048, 1 << 30
# They leave memory unset, only move it, or pass their own form of workspace.
_NOT_CHECKED = ("empty", "new_empty", "resize", "set_", "record_stream", "mkldnn_rnn_layer")


@dataclasses.dataclass
class Mismatch:
    operator: str
    where: str
    source: str
    problem: str


@dataclasses.dataclass
class Comparison:
    checked: int = 0
    first: Mismatch | None = None
    unchecked: list[str] = dataclasses.field(default_factory=list)
    """The operators that draw random numbers or have no CPU kernel."""

    def __str__(self) -> str:
        if first := self.first:
            return f"{first.operator} at {first.where}\n    {first.source}\n{first.problem}"
        skipped = f"\nNot checked: {', '.join(self.unchecked)}" if self.unchecked else ""
        return f"{self.checked} calls on the tpu device agree with the CPU, without NaN.{skipped}"


class _Call(NamedTuple):
    operator: Any
    inputs: Any
    results: list[Any]
    line: _journal.Line
    is_coarse: bool


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None = None,
    dropout: float = 0,
    is_causal: bool = False,
    *_: object,
    scale: float | None = None,
) -> torch.Tensor:
    return F.scaled_dot_product_attention(
        query, key, value, mask, dropout, is_causal, scale=scale, enable_gqa=True
    )


_ON_THE_CPU: dict[object, Callable[..., object]] = {
    aten._scaled_dot_product_fused_attention_overrideable.default: _attention
}


def _tensors(values: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _results(operator: Any, inputs: Any, returned: object) -> list[Any]:  # noqa: ANN401
    """What it wrote, or else what it returned, with None where a gradient was not asked for."""
    args, kwargs = inputs
    given = (
        dict(zip((each.name for each in operator._schema.arguments), args, strict=False)) | kwargs
    )
    written = [
        given.get(each.name)
        for each in operator._schema.arguments
        if each.alias_info and each.alias_info.is_write
    ]
    return tree_leaves(written or returned)


def _to_cpu(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.cpu()
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _snapshot(values: Any) -> Any:  # noqa: ANN401
    """A copy of a whole tensor shares its value on the device, and costs nothing."""
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone(), values)


def _computes_on_tpu(operator: Any, inputs: object) -> bool:  # noqa: ANN401
    devices = (getattr(leaf, "device", leaf) for leaf in tree_leaves(inputs))
    return (
        operator.namespace == "aten"
        and not operator.is_view
        and not operator.__name__.startswith(_NOT_CHECKED)
        and any(isinstance(device, torch.device) and device.type == "tpu" for device in devices)
    )


def _is_coarse() -> bool:
    """Whether float32 products may take fewer passes."""
    is_lowered = torch._C._get_fp32_precision_getter("mkldnn", "matmul") in ("tf32", "bf16")
    return is_lowered or _native.library().torch_tpu_precision() > 0


class _Checker(TorchDispatchMode):
    def __init__(self, comparison: Comparison) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._comparison = comparison
        self._pending: list[_Call] = []
        self._bytes = 0
        self._lock = threading.RLock()

    def __torch_dispatch__(
        self,
        func: Any,  # noqa: ANN401
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        inputs = args, kwargs or {}
        if self._comparison.first or types or not _computes_on_tpu(func, inputs):
            return func(*inputs[0], **inputs[1])
        before = _snapshot(inputs)
        returned = func(*inputs[0], **inputs[1])
        results = _results(func, inputs, returned)
        on_tpu = [result for result in _tensors(results) if result.device.type == "tpu"]
        with self._lock:
            if on_tpu:
                line = _journal.current_line()
                self._pending.append(_Call(func, before, _snapshot(results), line, _is_coarse()))
                self._bytes += sum(result.nbytes for result in on_tpu)
            if not on_tpu or len(self._pending) >= _MOST_CALLS or self._bytes > _MOST_BYTES:
                self.check_pending()
        return returned

    def check_pending(self) -> None:
        pending, self._pending, self._bytes = self._pending, [], 0
        for call in pending:
            if problem := self._problem_with(call):
                where, source = _journal.describe(call.line), linecache.getline(*call.line).strip()
                self._comparison.first = Mismatch(str(call.operator), where, source, problem)
                return

    def _problem_with(self, call: _Call) -> str | None:
        inputs, results = tree_map(_to_cpu, (call.inputs, call.results))
        reals = [x for x in _tensors(inputs) if is_inexact(x)]
        had_nan = any(x.isnan().any() for x in reals) or any(
            x != x for x in tree_leaves(inputs) if isinstance(x, float)
        )
        floor = magnitude(reals) / 100
        wanted = self._on_the_cpu(call.operator, inputs)
        # Where there are values, the positions beside them may break ties another way.
        pairs = [pair for pair in zip(results, wanted, strict=False) if len(_tensors(pair)) == 2]
        for got, want in [pair for pair in pairs if is_inexact(pair[1])] or pairs:
            if want.numel() and (problem := difference(got, want, floor, call.is_coarse)):
                return f"It differs from the CPU. {problem}"
        if not had_nan and any(x.isnan().any() for x in _tensors(results)):
            return "It gives NaN from inputs without any." + (" So does the CPU." if wanted else "")
        return None

    def _on_the_cpu(self, operator: Any, inputs: Any) -> list[Any]:  # noqa: ANN401
        if operator in _ON_THE_CPU or torch.Tag.nondeterministic_seeded not in operator.tags:
            with contextlib.suppress(NotImplementedError):
                returned = _ON_THE_CPU.get(operator, operator)(*inputs[0], **inputs[1])
                self._comparison.checked += 1
                return _results(operator, inputs, returned)
        self._comparison.unchecked[:] = sorted({*self._comparison.unchecked, str(operator)})
        return []


@contextlib.contextmanager
def compare(*, quiet: bool = False) -> Iterator[Comparison]:
    """Checks a `with` block, and prints its report unless `quiet`. The report fills by the end."""
    comparison = Comparison()
    checker = _Checker(comparison)
    try:
        with torch.compiler.set_stance("force_eager"), checker:
            yield comparison
    finally:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            checker.check_pending()
        if not quiet:
            print(comparison)
