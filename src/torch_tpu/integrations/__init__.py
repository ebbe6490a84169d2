"""Bridges for libraries that refuse the device. Each is applied when its library is imported."""

import importlib
from collections.abc import Callable
from types import ModuleType

import wrapt

# The module to wait for, and the one here whose `bridge` takes it.
_BRIDGES = {
    "accelerate.state": "accelerate",
    "torch._dynamo.backends.distributed": "ddp",
    "torch._dynamo.device_interface": "dynamo",
    "torch._inductor.compile_fx": "inductor",
    "torch.autograd.profiler": "profiler",
    "torch.distributed.distributed_c10d": "fake_group",
    "safetensors": "safetensors",
    "torchao.quantization.quant_api": "torchao",
    "torch.nn.attention.flex_attention": "flex_attention",
    "torch.nn.modules.linear_cross_entropy_options": "cross_entropy",
    "transformers.utils.import_utils": "transformers_flex",
    "helion.runtime.kernel": "helion",
    "torchrec.distributed.batched_embedding_kernel": "torchrec",
    "verl.plugin.platform.platform_manager": "verl",
}


def _bridge_of(name: str) -> Callable[[ModuleType], None]:
    return lambda library: importlib.import_module(f"{__name__}.{name}").bridge(library)


def bridge_on_import() -> None:
    for library, name in _BRIDGES.items():
        wrapt.register_post_import_hook(_bridge_of(name), library)
