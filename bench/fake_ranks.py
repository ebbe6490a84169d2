"""One rank's step in jobs of 8 to 8,192 ranks, with PyTorch's fake process group as the others."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_collectives import (
    DefaultAllGather,
    DefaultReduceScatter,
)
from torch.testing._internal.distributed.fake_pg import FakeStore

SIZES = (8, 64, 512, 8192)
WIDTH, LAYERS, WARM_UP = 16, 8, 4


class Layer(nn.Linear):
    """Its rows divide among the largest job's ranks."""

    def __init__(self) -> None:
        super().__init__(WIDTH, SIZES[-1])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x).tanh().unflatten(1, (WIDTH, -1)).mean(2)


class AllGatherInOneCall(DefaultAllGather):
    """The fake group's own makes a copy for each rank, which a real one does not."""

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        async_op: bool = False,
    ) -> None:
        output_tensor.view(group.size(), -1).copy_(input_tensor.clone())


class ReduceScatterInOneCall(DefaultReduceScatter):
    """The fake group's own makes a view for each rank."""

    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        **_: object,
    ) -> None:
        output_tensor.copy_(input_tensor.view(group.size(), -1)[group.rank()])


def average(_: object, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """As DDP's own hook, which needs a result that the fake group does not give."""
    dist.all_reduce(bucket.buffer().div_(dist.get_world_size()))
    done = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


@contextlib.contextmanager
def warm_step(kind: str, size: int) -> Iterator[Callable[[], None]]:
    dist.init_process_group("fake", rank=3, world_size=size, store=FakeStore())
    model = nn.Sequential(*(Layer() for _ in range(LAYERS))).to("tpu")
    if kind == "DDP":
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1, init_sync=False)
        model.register_comm_hook(None, average)
    else:
        for part in (*model, model):
            fully_shard(part).set_custom_all_gather(AllGatherInOneCall())
            part.set_custom_reduce_scatter(ReduceScatterInOneCall())
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(torch.ones(2, WIDTH, device="tpu")).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.tpu.synchronize()

    try:
        for _ in range(WARM_UP):
            step()
        yield step
    finally:
        dist.destroy_process_group()


def cell(kind: str, size: int) -> str:
    # With backward on this thread, its CPU time is the host's whole work.
    with torch.autograd.set_multithreading_enabled(False), warm_step(kind, size) as step:
        times = []
        for _ in range(25):
            launches, began = torch.tpu.stats()["launches"], time.thread_time()
            step()
            times.append(time.thread_time() - began)
    return f"{statistics.median(times) * 1e3:.1f} ms, {torch.tpu.stats()['launches'] - launches}"


if __name__ == "__main__":
    print("| Ranks | DDP: host time, programs | FSDP: host time, programs |\n|---|---|---|")
    for ranks in SIZES:
        print(f"| {ranks:,} | {cell('DDP', ranks)} | {cell('FSDP', ranks)} |", flush=True)
