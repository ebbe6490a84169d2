"""For Helion and XProf."""

from collections.abc import Iterable

import torch


def synchronize(tensors: torch.Tensor | Iterable[torch.Tensor], wait: bool = True) -> None:
    """Finishes the work of their devices, and raises its errors. It waits even without `wait`."""
    for device in {x.device for x in ([tensors] if isinstance(tensors, torch.Tensor) else tensors)}:
        if device.type == "tpu":
            torch.accelerator.synchronize(device)
