"""Transformers turns flex attention off for the whole process when the accelerator is a TPU."""

import functools
from typing import Any


def bridge(library: Any) -> None:  # noqa: ANN401
    like_original = functools.wraps(library.is_torch_flex_attn_available)
    library.is_torch_flex_attn_available = like_original(lambda: library.is_torch_available())
