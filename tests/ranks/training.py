"""Each kind of parallel training, against one CPU process that has the whole batch."""

import copy

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from ranks import shared
from ranks.shared import assert_close, place, seeded, values

STEPS, BATCH, WIDTH, WORDS = 3, 8, 16, 23
# Dynamo refuses buckets that are smaller than its first.
dist._DEFAULT_FIRST_BUCKET_BYTES = 1024
TENSOR_PLAN = {"up": ColwiseParallel(), "down": RowwiseParallel()}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


def language_model():
    """Its vocabulary divides evenly among no number of ranks."""
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))


def ids(step):
    return torch.randint(WORDS, (BATCH, 6), generator=torch.Generator().manual_seed(step))


def cross_entropy(logits, batch):
    return F.cross_entropy(logits.flatten(0, 1), batch.flatten())


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def train(model, batches, loss=cross_entropy):
    """Returns the state that it ends with."""
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    run = shared.prepared(model) if device.type == "tpu" else model
    for batch in batches:
        batch = batch.to(device)
        loss(run(batch), batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    return [whole(x).detach() for x in model.state_dict().values()]


def assert_trains_like_cpu(make, parallelize, share=None, batch=ids, loss=cross_entropy):
    """`share` is this rank's part of the batch, and the number of parts."""
    part, parts = share or place()
    reference, batches = seeded(make), [batch(step) for step in range(STEPS)]
    model = parallelize(copy.deepcopy(reference).to("tpu"))
    got = train(model, [x.chunk(parts)[part] for x in batches], loss)
    assert {x.device.type for x in got} == {"tpu"}
    assert_close(got, train(reference, batches, loss))


def shard(model, mesh=None):
    for part in (model[1], model[2], model):
        fully_shard(part, mesh=mesh)
    return model


def split_blocks(model, mesh):
    for block in model[1:3]:
        parallelize_module(block, mesh, TENSOR_PLAN)
    return model


def check_ddp():
    def replicate(model):
        if dist.get_rank():
            nn.init.zeros_(model[0].weight)  # DDP starts from rank 0's weights.
        return DistributedDataParallel(model, [torch.tpu.current_device()], bucket_cap_mb=0.004)

    assert_trains_like_cpu(language_model, replicate)


def check_ddp_with_unused_parameters_and_bucket_views():
    def with_spare():
        model = language_model()
        model[1].spare = nn.Linear(3, 3)
        return model

    options = {"find_unused_parameters": True, "gradient_as_bucket_view": True}
    assert_trains_like_cpu(with_spare, lambda model: DistributedDataParallel(model, **options))


def check_fsdp():
    mesh = init_device_mesh("tpu", (dist.get_world_size(),))
    assert_trains_like_cpu(language_model, lambda model: shard(model, mesh))


def check_tensor_parallel():
    mesh = init_device_mesh("tpu", (dist.get_world_size(),))
    assert_trains_like_cpu(language_model, lambda model: split_blocks(model, mesh), (0, 1))


def check_fsdp_over_tensor_parallel():
    mesh = init_device_mesh(
        "tpu", (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "model")
    )
    assert_trains_like_cpu(
        language_model,
        lambda model: shard(split_blocks(model, mesh["model"]), mesh["data"]),
        (mesh.get_local_rank("data"), mesh.size(0)),
    )


def check_dtensor_on_two_axes():
    mesh = init_device_mesh("tpu", (dist.get_world_size() // 2, 2))
    x, w = values(0, 6, 5).requires_grad_(), values(1, 5, 7).requires_grad_()
    spread_x = distribute_tensor(x.detach(), mesh, [Shard(0), Shard(1)]).requires_grad_()
    spread_w = distribute_tensor(w.detach(), mesh, [Replicate(), Shard(0)]).requires_grad_()
    assert (spread_x @ spread_w).placements[1] == Partial()

    def spread_loss(x, w):
        product = (x @ w).redistribute(placements=[Shard(1), Shard(0)])
        return product.redistribute(placements=[Shard(0), Shard(1)]).tanh().sum().full_tensor()

    got, want = shared.prepared(spread_loss)(spread_x, spread_w), (x @ w).tanh().sum()
    torch.autograd.backward([got]), want.backward()
    assert_close([got, whole(spread_x.grad), whole(spread_w.grad)], [want, x.grad, w.grad])


def check_synchronized_batch_norm():
    def network():
        layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(16, 5), nn.BatchNorm1d(5, affine=False))

    assert_trains_like_cpu(
        network,
        lambda model: DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(model)),
        batch=lambda step: values(step, BATCH, 2, 4, 4),
        loss=lambda output, _: output.sin().mean(),
    )


def check_pipeline():
    rank, size = place()
    reference = seeded(lambda: nn.Sequential(*(Block() for _ in range(size))))
    own = copy.deepcopy(reference[rank]).to("tpu")
    x, target = values(0, BATCH, WIDTH), values(1, BATCH, WIDTH)
    stage = PipelineStage(shared.prepared(own), rank, size, next(own.parameters()).device)
    schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=F.mse_loss)
    for _ in range(2):
        own.zero_grad()
        inputs = [x.to("tpu")] if rank == 0 else []
        schedule.step(*inputs, target=target.to("tpu") if rank == size - 1 else None)
    F.mse_loss(reference(x), target).backward()
    assert_close([p.grad for p in own.parameters()], [p.grad for p in reference[rank].parameters()])


def check_expert_parallel():
    """Each rank has one expert, and tokens travel there and back in uneven splits."""
    rank, size = place()
    router, experts = seeded(lambda: (nn.Linear(WIDTH, size), [Block() for _ in range(size)]))
    own_router, own_expert = (copy.deepcopy(part).to("tpu") for part in (router, experts[rank]))

    def route(x):
        gate, choice = own_router(x).softmax(1).max(1)
        sent = F.one_hot(choice, size).sum(0)
        received = functional.all_to_all_single(sent, None, None, dist.group.WORLD).tolist()
        order, sent = choice.argsort(stable=True), sent.tolist()
        arrived = functional.all_to_all_single_autograd(x[order], received, sent, dist.group.WORLD)
        answers = own_expert(arrived)
        back = functional.all_to_all_single_autograd(answers, sent, received, dist.group.WORLD)
        return back[order.argsort()] * gate[:, None]

    tokens = torch.randn(size, 12, WIDTH, generator=torch.Generator().manual_seed(0))
    got = shared.prepared(route)(tokens[rank].to("tpu"))
    gate, choice = router(tokens).softmax(2).max(2)
    want = sum((gate * (choice == i))[..., None] * e(tokens) for i, e in enumerate(experts))
    got.square().sum().backward(), want.square().sum().backward()
    dist.all_reduce(own_router.weight.grad)
    assert_close(
        [got, own_expert.up.weight.grad, own_router.weight.grad],
        [want[rank], experts[rank].up.weight.grad, router.weight.grad],
    )
