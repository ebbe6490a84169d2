"""Programs and memory."""

import torch
import torch.distributed as dist
from support import counting, programs
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from ranks import shared
from ranks.shared import seeded
from ranks.training import WIDTH, Block


def steady_step(model):
    """A rank's launches in a step, once the steps repeat. Threads share the counters."""
    optimizer, run = torch.optim.AdamW(model.parameters()), shared.prepared(model)
    x = torch.ones(4, WIDTH, device="tpu")
    for _ in range(5):
        dist.barrier()
        with counting() as grown:
            dist.barrier()
            run(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.tpu.synchronize()
            dist.barrier()
    dist.barrier()
    assert programs(grown) == grown["host_fallbacks"] == 0, grown
    return grown["launches"] / shared.ranks_in_process


class Stack(nn.Sequential):
    """Under DDP, Dynamo would compile each part of an nn.Sequential by itself."""

    def forward(self, x):
        for block in self:
            x = block(x)
        return x


def deep_model():
    return seeded(lambda: Stack(*(Block() for _ in range(8)))).to("tpu")


def check_ddp_adds_at_most_two_programs_a_bucket():
    model = DistributedDataParallel(deep_model(), bucket_cap_mb=0.01)
    added = steady_step(model) - steady_step(deep_model())
    buckets = len(model.reducer._get_zeros_like_grad_buckets())
    assert buckets > 2 and added <= 2 * buckets, (added, buckets)


def check_fsdp_repeats_its_programs():
    model = deep_model()
    for part in (*model, model):
        fully_shard(part)
    steady_step(model)


def check_fsdp_memory_falls_with_the_ranks():
    torch.tpu.synchronize()
    before = torch.tpu.memory_allocated()
    model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(4)))
    whole_bytes = sum(weight.nbytes for weight in model.parameters())
    for part in (*model, model):
        fully_shard(part)
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 256, device="tpu")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.tpu.synchronize()
    # The weights and two moments.
    share = (torch.tpu.memory_allocated() - before) / (3 * whole_bytes)
    assert 1 <= share * dist.get_world_size() < 1.05, share
