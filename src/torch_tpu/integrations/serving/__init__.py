"""What the plugins for vLLM and SGLang share. An engine schedules on the host, and hands `Runner`
each step's work as plain lists."""

import os
from collections.abc import Mapping
from importlib import metadata

import torch


def has_device() -> bool:
    return hasattr(torch, "tpu") and bool(torch.tpu.is_available())


def require_release(distribution: str, release: str) -> None:
    """The plugins extend classes that change from one release to the next."""
    found = metadata.version(distribution)
    if found.partition("+")[0] != release:
        raise RuntimeError(
            f"the tpu device serves with {distribution} {release}, and {found} is installed"
        )


def share_host(ranks: int) -> None:
    """Tells the workers what a launcher would, so that `tpu:N` names the device of rank N."""
    if ranks > 1:
        os.environ["LOCAL_WORLD_SIZE"] = str(ranks)


def refusal(features: Mapping[str, object]) -> str | None:
    """Names the features whose value says that they were asked for."""
    asked = [name for name, value in features.items() if value]
    return f"the tpu device does not support: {'; '.join(asked)}" if asked else None


def refuse(features: Mapping[str, object]) -> None:
    if message := refusal(features):
        raise ValueError(message)
