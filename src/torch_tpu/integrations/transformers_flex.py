"""Transformers turns flex attention off for the whole process when the accelerator is a TPU."""

from types import ModuleType


def bridge(library: ModuleType) -> None:
    library.is_torch_flex_attn_available = lambda: library.is_torch_available()  # type: ignore[attr-defined]
