"""TorchRec's sharded tables, against the same job on the CPU, where FBGEMM's own kernels run."""

import dlrm
import torch
import torch.distributed as dist
from support import counting, programs
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.types import ShardingPlan

from ranks.shared import assert_close

CPU = torch.device("cpu")


def own_device():
    return torch.device("tpu", torch.tpu.current_device())


def local_parts(model):
    return [
        part
        for value in model.state_dict().values()
        for part in (
            [shard.tensor for shard in value.local_shards()]
            if isinstance(value, ShardedTensor)
            else [value]
        )
    ]


def copy_weights(source, target):
    for old, new in zip(local_parts(source), local_parts(target), strict=True):
        new.detach().copy_(old)


def check_a_dlrm_follows_the_cpu_and_stops_compiling():
    ours, theirs = dlrm.build(own_device(), 100), dlrm.build(CPU, 100)
    copy_weights(theirs[0], ours[0])
    torch.manual_seed(dist.get_rank())
    for _ in range(5):
        batch = dlrm.draw(100)
        assert_close(dlrm.step(*ours, batch), dlrm.step(*theirs, batch))
    assert_close(local_parts(ours[0]), local_parts(theirs[0]))

    for _ in range(40):
        dlrm.step(*ours, dlrm.draw(100))
    batches = [dlrm.draw(100) for _ in range(20)]
    assert len({len(bags.values()) for _, bags, _ in batches}) > 10
    with counting() as grown:
        for batch in batches:
            dlrm.step(*ours, batch)
    assert programs(grown) == grown["host_fallbacks"] == 0, grown


def check_a_step_makes_nothing_of_a_tables_size():
    rows = 500_000
    model, batch = dlrm.build(own_device(), rows), dlrm.draw(rows)
    dlrm.step(*model, batch)
    torch.accelerator.reset_peak_memory_stats()
    held = torch.accelerator.memory_allocated()
    dlrm.step(*model, batch)
    torch.accelerator.synchronize()
    assert torch.accelerator.max_memory_reserved() - held < rows * 16 * 4 / 10


def sharded_in_every_way(device):
    configs = [EmbeddingBagConfig(50, 16, name, feature_names=[name]) for name in dlrm.FEATURES]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    ways = [
        sharding_plan.table_wise(1),
        sharding_plan.row_wise(),
        sharding_plan.column_wise([1, 0]),
        sharding_plan.data_parallel(),
    ]
    plan = sharding_plan.construct_module_sharding_plan(
        tables, dict(zip(dlrm.FEATURES, ways, strict=True)), device_type=device.type
    )
    return DistributedModelParallel(tables, device=device, plan=ShardingPlan({"": plan}))


def check_every_way_to_shard():
    ours, theirs = sharded_in_every_way(own_device()), sharded_in_every_way(CPU)
    copy_weights(theirs, ours)
    torch.manual_seed(dist.get_rank())
    _, bags, _ = dlrm.draw(50)

    def outcome(model):
        pooled = model(bags.to(model.device)).values()
        pooled.square().sum().backward()
        return (
            pooled,
            local_parts(model),
            [p.grad for p in model.parameters() if p.grad is not None],
        )

    assert_close(outcome(ours), outcome(theirs))
