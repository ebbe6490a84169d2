"""Accelerate has no distributed type for tpu, so each rank would train alone.

Its type for CUDA serves, since only the choice of the device differs.
"""

import functools
import sys
from types import ModuleType
from typing import Any

import torch


def bridge(state: ModuleType) -> None:
    constants: Any = sys.modules["accelerate.utils.constants"]
    kinds: Any = state.DistributedType
    if "MULTI_TPU" in kinds.__members__:
        return
    constants.TORCH_DISTRIBUTED_BACKENDS["tpu"] = "tpu_dist"
    constants.DEVICE_VISIBLE_DEVICES_ENV_VARS["tpu"] = "TPU_VISIBLE_CHIPS"
    kinds._value2member_map_["MULTI_TPU"] = kinds.MULTI_GPU
    original = state.PartialState.set_device

    @functools.wraps(original)
    def set_device(self: Any) -> None:  # noqa: ANN401
        if self.device is None and self.distributed_type == kinds.MULTI_GPU:
            index = self.local_process_index % torch.accelerator.device_count()
            torch.accelerator.set_device_index(index)
            self.device = torch.device("tpu", index)
        original(self)

    state.PartialState.set_device = set_device
