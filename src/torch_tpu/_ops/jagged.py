"""Padding at the end of a jagged tensor's values, which leaves its offsets as they are."""

from typing import Any

import torch
from torch import Tensor

__all__ = ["align_jagged_to_multiple", "strip_jagged_padding"]


def _values_and_axis(nt: Any) -> tuple[Tensor, int]:  # noqa: ANN401
    if getattr(nt, "layout", None) != torch.jagged:
        raise TypeError("expected a nested tensor with the layout torch.jagged")
    return nt.values(), nt._ragged_idx - 1


def _with_values(nt: Any, values: Tensor) -> Tensor:  # noqa: ANN401
    return torch.nested.nested_tensor_from_jagged(
        values,
        nt.offsets(),
        nt.lengths(),
        nt._ragged_idx,
        nt._maybe_min_seqlen,
        nt._maybe_max_seqlen,
    )


def align_jagged_to_multiple(nt: Tensor, multiple: int = 128, padding_value: float = 0.0) -> Tensor:
    """Adds tokens of no sequence, until their count is a multiple of `multiple`."""
    values, axis = _values_and_axis(nt)
    if multiple < 1:
        raise ValueError(f"multiple must be positive, not {multiple}")
    margins = [0, 0] * (values.dim() - 1 - axis) + [0, -values.size(axis) % multiple]
    padded = torch.constant_pad_nd(values, margins, padding_value)
    return _with_values(nt, padded) if margins[-1] else nt


def strip_jagged_padding(nt: Tensor, valid_tokens: int | None = None) -> Tensor:
    """A view without those tokens. Without `valid_tokens`, it reads the last offset back."""
    values, axis = _values_and_axis(nt)
    count = int(nt.offsets()[-1]) if valid_tokens is None else valid_tokens  # type: ignore[attr-defined]
    if not 0 <= count <= values.size(axis):
        raise ValueError(f"valid_tokens is {count}, but there are {values.size(axis)} tokens")
    return nt if count == values.size(axis) else _with_values(nt, values.narrow(axis, 0, count))
