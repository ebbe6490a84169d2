"""Trains a DLRM whose tables are sharded: torchrun --nproc-per-node 2 examples/dlrm.py"""

import torch
import torch.distributed as dist
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

FEATURES, BATCH = ["pages", "goods", "shops", "words"], 32
Batch = tuple[torch.Tensor, KeyedJaggedTensor, torch.Tensor]


def build(device: torch.device, rows: int) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    tables = EmbeddingBagCollection(
        [EmbeddingBagConfig(rows, 16, name, feature_names=[name]) for name in FEATURES],
        device=torch.device("meta"),
    )
    _apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.05})
    places = {name: table_wise(n % dist.get_world_size()) for n, name in enumerate(FEATURES)}
    plan = construct_module_sharding_plan(tables, places, device_type=device.type)
    torch.manual_seed(0)
    model = DistributedModelParallel(
        DLRM(tables, 8, [32, 16], [32, 1], dense_device=device),
        device=device,
        plan=ShardingPlan({"sparse_arch.embedding_bag_collection": plan}),
    )
    dense = dict(in_backward_optimizer_filter(model.named_parameters()))
    return model, torch.optim.SGD(dense.values(), lr=0.1)


def draw(rows: int) -> Batch:
    """Every bag has its own length. The label says whether the first feature's bag is long."""
    lengths = torch.randint(8, (len(FEATURES) * BATCH,))
    ids = torch.randint(rows, (int(lengths.sum()),))
    bags = KeyedJaggedTensor(FEATURES, ids, lengths=lengths)
    return torch.randn(BATCH, 8), bags, (lengths[:BATCH, None] > 3).float()


def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batch: Batch) -> float:
    numbers, bags, labels = (part.to(model.device) for part in batch)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(model(numbers, bags), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


if __name__ == "__main__":
    dist.init_process_group()
    model, optimizer = build(torch.device("tpu", dist.get_node_local_rank()), rows=100)
    torch.manual_seed(dist.get_rank())
    for count in range(1, 41):
        loss = step(model, optimizer, draw(rows=100))
        if count % 10 == 0 and dist.get_rank() == 0:
            print(f"step {count}: loss {loss:.3f}")
    dist.destroy_process_group()
