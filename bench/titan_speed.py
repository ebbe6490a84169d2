"""Tokens a second of TorchTitan's trainer on `tpu`, under torchrun.

The peer is the same model, batches and optimizer on the CPU device, with FSDP over Gloo.
"""

import contextlib
import copy
import statistics
import tempfile
from collections.abc import Callable

import titan
import torch
import torch.distributed as dist
from timing import report, warm_milliseconds
from titan_on_cpu import next_token_loss
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torchtitan.trainer import Trainer

WARM_UP, REPEATS = 8, 7


def on_tpu(config: Trainer.Config) -> float:
    _clear_sharding_prop_cache()
    config.training.steps = WARM_UP + REPEATS
    trainer, speeds = config.build(), []
    trainer.metrics_processor.logger.log = lambda log, _: speeds.append(log["throughput(tps)"])
    trainer.train()
    trainer.close()
    return statistics.median(speeds[WARM_UP:])


def on_cpu(config: Trainer.Config) -> float:
    model = config.model.build()
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=0.02)
    mesh = DeviceMesh.from_group(dist.new_group(backend="gloo"), "cpu")
    policy = MixedPrecisionPolicy(
        getattr(torch, config.training.mixed_precision_param), torch.float32
    )
    for part in (*model.layers.values(), model):
        fully_shard(part, mesh=mesh, mp_policy=policy)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    length = config.training.num_tokens_per_microbatch_per_dp_rank
    batches = iter(titan.MadeUpData(config.dataloader, dist.get_rank(), length))

    def step() -> None:
        next_token_loss(model, next(batches)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), config.optim.max_norm)
        optimizer.step()
        optimizer.zero_grad()

    return length / warm_milliseconds(step, warm_up=1, repeats=3) * 1e3


def compare(recipe: Callable[[], Trainer.Config], dtype: str) -> None:
    config = recipe()
    config.training.mixed_precision_param = dtype
    plain = copy.deepcopy(config)
    ours, theirs = on_tpu(config), on_cpu(plain)
    report(f"| {recipe.__name__} | {dtype} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |")


def main() -> None:
    report("| Recipe | Type | `tpu`, a rank | CPU | Speed |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for recipe in (titan.qwen3_debug, titan.qwen3_moe_debug):
            for dtype in ("float32", "bfloat16"):
                compare(recipe, dtype)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
