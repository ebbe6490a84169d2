"""The devices that a workload can run on, each as its own users would set it up."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import CompileConfig


class Device(NamedTuple):
    name: str
    did_the_work: Callable[[], bool] = lambda: True
    """Asked at the end, of those that could have run it some other way unnoticed."""
    end_step: Callable[[], None] = lambda: None
    """Called after each step or token, for the peers that need telling."""
    compiles: bool = False
    """Whether workloads give their models to torch.compile."""

    def prepare(self, model: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(model) if self.compiles else model

    def generation_options(self, longest: int) -> dict[str, object]:
        """A static cache is what makes `generate` compile."""
        if not self.compiles:
            return {}
        options = {"cache_implementation": "static", "max_cache_len": longest}
        if self.name == "cpu":
            options["compile_config"] = CompileConfig()
            options["compile_config"]._compile_all_devices = True
        return options


def tpu() -> Device:
    def did_the_work() -> bool:
        return torch.tpu.stats()["host_fallbacks"] == 0

    return Device("tpu", did_the_work)


def strict_tpu() -> Device:
    torch.tpu.eager_mode = torch.tpu.EagerMode.DEFER_NEVER
    return tpu()


def compiled_tpu() -> Device:
    return tpu()._replace(compiles=True)


def lazy_xla() -> Device:
    import torch_xla
    from torch_xla.debug import metrics

    return Device("xla", lambda: "ExecuteTime" in metrics.metric_names(), torch_xla.sync)


def eager_jax() -> Device:
    import jax.monitoring
    import torchax

    events = set()
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.add(name))
    torchax.enable_globally()
    return Device("jax", lambda: "/jax/core/compile/backend_compile_duration" in events)


def inductor(name: str) -> Device:
    from torch._dynamo.utils import counters

    return Device(name, lambda: counters["stats"]["unique_graphs"] > 0, compiles=True)


DEVICES: dict[str, Callable[[], Device]] = {
    "tpu": tpu,
    "strict": strict_tpu,
    "compiled": compiled_tpu,
    "cpu": partial(Device, "cpu"),
    "cuda": partial(Device, "cuda"),
    "inductor-cpu": partial(inductor, "cpu"),
    "inductor-cuda": partial(inductor, "cuda"),
    "torch_xla": lazy_xla,
    "torchax": eager_jax,
}
