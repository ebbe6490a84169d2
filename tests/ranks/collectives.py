"""Each of c10d's collectives, against what the ranks' inputs give on the CPU."""

import functools

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp

from ranks.shared import assert_close, assert_equal, place, values

FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def everyone(*shape, dtype=torch.float32):
    return [values(rank, *shape, dtype=dtype) for rank in range(dist.get_world_size())]


def own(*shape, dtype=torch.float32):
    return values(dist.get_rank(), *shape, dtype=dtype).to("tpu")


def blank(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="tpu")


def assert_reduces(op, dtype, want):
    rank, size = place()
    x, share = own(2 * size, 3, dtype=dtype), blank(2, 3, dtype=dtype)
    dist.reduce_scatter_tensor(share, x, op)
    dist.all_reduce(x, op)
    assert_close((x, share), (want, want.chunk(size)[rank]))


def check_every_reduction():
    size = dist.get_world_size()
    for op, fold in FOLDS.items():
        is_bitwise = op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
        for dtype in (torch.int32 if is_bitwise else torch.float32, torch.bool):
            assert_reduces(op, dtype, functools.reduce(fold, everyone(2 * size, 3, dtype=dtype)))
    total = sum(everyone(2 * size, 3))
    assert_reduces(ReduceOp.AVG, torch.float32, total / size)
    assert_reduces(ReduceOp.AVG, torch.int64, (total / size).long())
    assert_reduces(dist._make_nccl_premul_sum(0.5), torch.float32, total / 2)
    large = torch.full((2,), 6e4, dtype=torch.float16, device="tpu")
    dist.all_reduce(large, ReduceOp.AVG)
    assert large.tolist() == [6e4] * 2


def check_every_type():
    size = dist.get_world_size()
    for dtype in (torch.bfloat16, torch.float64, torch.complex64, torch.int16, torch.uint8):
        assert_reduces(ReduceOp.SUM, dtype, sum(everyone(2 * size, 3, dtype=dtype)))
    for dtype in (torch.float16, torch.complex128, torch.float8_e4m3fn, torch.bool, torch.int64):
        x, joined = own(5, dtype=dtype), blank(5 * size, dtype=dtype)
        dist.all_gather_into_tensor(joined, x)
        dist.broadcast(x, 1)
        want = torch.cat([part.view(torch.uint8) for part in everyone(5, dtype=dtype)])
        assert_equal(joined.cpu().view(torch.uint8), want)
        assert_equal(x.cpu().view(torch.uint8), want.chunk(size)[1])


def check_broadcast_keeps_every_bit():
    bits = torch.tensor([-(2**31), 0x7FC12345, 1], dtype=torch.int32)
    x = (bits * (dist.get_rank() == 0)).view(torch.float32).to("tpu")
    dist.broadcast(x, 0)
    assert_equal(x.cpu().view(torch.int32), bits)


def check_views_scalars_and_empty_tensors():
    rank, size = place()
    whole = own(4, 6)
    dist.all_reduce(whole.t()[rank % 2 :: 2])
    want = values(rank, 4, 6)
    want.t()[rank % 2 :: 2] = sum(x.t()[r % 2 :: 2] for r, x in enumerate(everyone(4, 6)))
    scalar, gathered, empty = torch.tensor(rank + 1.0, device="tpu"), blank(size), blank(0, 3)
    dist.all_gather_into_tensor(gathered, scalar)
    dist.all_reduce(scalar)
    dist.all_reduce(empty)
    dist.all_gather_into_tensor(blank(0, 3), empty)
    counted = torch.arange(1.0, size + 1)
    assert_equal((whole, gathered, scalar), (want, counted, counted.sum()))


def check_rooted_collectives():
    rank, size = place()
    root, parts = size - 1, everyone(2, 3)
    x, gathered, share = own(2, 3), [blank(2, 3) for _ in parts], blank(2, 3)
    dist.gather(x, gathered if rank == root else None, root)
    dist.scatter(share, [part.to("tpu") for part in parts] if rank == root else None, root)
    dist.reduce(x, root)
    assert_equal((share, x), (parts[rank], sum(parts) if rank == root else parts[rank]))
    if rank == root:
        assert_equal(gathered, parts)


def check_uneven_lists():
    rank, size = place()
    gathered, share = [blank(r, 2) for r in range(size)], blank(rank, 2)
    dist.all_gather(gathered, own(rank, 2))
    dist.reduce_scatter(share, [own(r, 2) for r in range(size)])
    assert_equal(gathered, [values(r, r, 2) for r in range(size)])
    assert_equal(share, sum(everyone(rank, 2)))


def check_all_to_all():
    rank, size = place()
    even = blank(2 * size, 3)
    dist.all_to_all_single(even, own(2 * size, 3))
    assert_equal(even, torch.cat([x.chunk(size)[rank] for x in everyone(2 * size, 3)]))
    # Rank 0 sends nothing at all.
    splits = [[source * (target + 2) % 5 for target in range(size)] for source in range(size)]
    want = [values(r, sum(row), 3).split(row)[rank] for r, row in enumerate(splits)]
    x, received = own(sum(splits[rank]), 3), [len(part) for part in want]
    single, listed = blank(sum(received), 3), [blank(count, 3) for count in received]
    dist.all_to_all_single(single, x, received, splits[rank])
    dist.all_to_all(listed, list(x.split(splits[rank])))
    assert_equal((single, listed), (torch.cat(want), want))


def check_coalesced_and_asynchronous():
    rank, size = place()
    pair, gathered, share = [own(3), own(2, 2)], [blank(3 * size), blank(size)], [blank(2)]
    with dist._coalescing_manager(async_ops=True) as manager:
        dist.all_gather_into_tensor(gathered[0], pair[0])
        dist.all_gather_into_tensor(gathered[1], pair[0][:1])
    manager.wait()
    with dist._coalescing_manager():
        dist.reduce_scatter_tensor(share[0], own(2 * size))
    lists = [[blank(3), blank(2, 2)] for _ in range(size)]
    dist.group.WORLD.allgather_coalesced(lists, pair).wait()
    with dist._coalescing_manager():
        for x in pair:
            dist.all_reduce(x)
    assert_equal(gathered, [torch.cat(everyone(3)), torch.stack(everyone(3))[:, 0]])
    assert_equal(share, [sum(everyone(2 * size)).chunk(size)[rank]])
    assert_equal(lists, [[values(r, 3), values(r, 2, 2)] for r in range(size)])
    assert_equal(pair, [sum(everyone(3)), sum(everyone(2, 2))])
    work = dist.all_reduce(x := own(3), async_op=True)
    assert_equal(work.get_future().then(lambda done: done.value()[0] * 2).wait(), 2 * x)
    assert work.wait() and work.is_completed()


def check_objects_and_cpu_tensors():
    rank, size = place()
    gathered, sent, on_cpu = [None] * size, [{"from": rank}], values(rank, 3)
    dist.all_gather_object(gathered, "x" * rank)
    dist.broadcast_object_list(sent, 1, device=torch.device("tpu"))
    dist.all_reduce(on_cpu)
    assert (gathered, sent) == (["x" * r for r in range(size)], [{"from": 1}])
    assert_equal(on_cpu, sum(everyone(3)))


def check_send_and_receive():
    rank, size = place()
    if rank == 1:
        dist.send(own(2, 3).t(), 0)
        torch.tpu.ops.recv([x := blank(2, dtype=torch.complex64)], 0, 7)
        assert_equal(x, values(0, 2, dtype=torch.complex64))
    elif rank == 0:
        x = blank(3, 2)
        assert dist.recv(x, 1) == 1
        assert_equal(x, values(1, 2, 3).t())
        torch.tpu.ops.send([own(2, dtype=torch.complex64)], 1, 7)
    before, after, x = (rank - 1) % size, (rank + 1) % size, blank(4)
    ring = [dist.P2POp(dist.isend, own(4), after), dist.P2POp(dist.irecv, x, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert_equal(x, values(before, 4))


def check_subgroups():
    rank, size = place()
    groups = [dist.new_group(list(range(first, size, 2))) for first in (0, 1)]
    dist.all_reduce(x := own(3), group=groups[rank % 2])
    assert_equal(x, sum(everyone(3)[rank % 2 :: 2]))
    dist.destroy_process_group(groups[rank % 2])


def check_functional_collectives():
    rank, size = place()

    def exchange(x):
        x = functional.all_reduce(x * 2, "max", dist.group.WORLD) + x
        x = torch.tpu.ops.reduce_scatter_dim(x, 1)
        x = functional.all_to_all_single(x.contiguous(), None, None, dist.group.WORLD)
        return torch.tpu.ops.all_gather_dim(x - 1, 1)

    parts = everyone(size, 2 * size)
    total = size * 2 * torch.stack(parts).amax(0) + sum(parts)
    want = torch.cat([total[r].view(size, 2) for r in range(size)], 1) - 1
    assert_equal(exchange(own(size, 2 * size)), want)
    x = own(2, 3).requires_grad_()
    (torch.tpu.ops.all_gather_dim(x, -1) * own(2, 3 * size)).sum().backward()
    assert_equal(x.grad, sum(everyone(2, 3 * size)).chunk(size, 1)[rank])


def check_ragged_all_to_all():
    rank, size = place()
    # Each rank sends row t to rank t, twice to rank 0, and they arrive in reverse order.
    sizes = torch.tensor([2] + [1] * (size - 1))
    vectors = [torch.arange(size), sizes, torch.full((size,), 2 * (size - 1 - rank))]
    vectors.append(sizes[rank].repeat(size))
    output = torch.full((2 * size, 3), 9.0, device="tpu")
    got = torch.tpu.ops.ragged_all_to_all(
        own(size, 3), output, *(v.int().to("tpu") for v in vectors), dist.group.WORLD.group_name
    )
    want = output.cpu().view(size, 2, 3)
    for source, x in enumerate(everyone(size, 3)):
        want[size - 1 - source, : sizes[rank]] = x[rank : rank + sizes[rank]]
    assert_equal(got, want.view(-1, 3))


def check_bad_arguments_leave_the_group_usable():
    rank, size = place()
    for message, call in {
        "does not hold": lambda: dist.all_gather_into_tensor(blank(size + 1), own(1)),
        "no all_reduce \\(BAND\\) of float32": lambda: dist.all_reduce(own(1), ReduceOp.BAND),
        "one device and type": lambda: dist.reduce_scatter_tensor(blank(1).int(), own(size)),
        "do not share": lambda: dist.all_to_all_single(blank(size), own(size), None, [2] * size),
        "cannot send to itself": lambda: dist.group.WORLD.send([own(1)], rank, 0),
        "has no rank": lambda: dist.group.WORLD.broadcast(own(1), size),
        "sends a split of 1": lambda: dist.all_to_all_single(blank(0), own(size), [0] * size),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def check_a_late_error_reaches_every_rank():
    weight = own(3)
    index = torch.zeros(1, dtype=torch.long, device="tpu") + 5 * (dist.get_rank() == 1)
    dist.all_reduce(gradient := weight[index].expand(3).clone())
    weight -= gradient
    with pytest.raises(IndexError, match="index"):
        weight.cpu()
    assert_equal(weight, values(dist.get_rank(), 3))


def check_a_rank_that_runs_out_of_memory_still_takes_part():
    x = own(3)
    torch.tpu.synchronize()
    if dist.get_rank() == 1:
        _, capacity = torch.tpu.mem_get_info()
        torch.tpu.set_per_process_memory_fraction((torch.tpu.memory_allocated() + 1e6) / capacity)
        blocks = [torch.full((100_000,), float(i), device="tpu") for i in range(4)]
        x = x + blocks[-1][:3]
    error = torch.OutOfMemoryError if dist.get_rank() == 1 else RuntimeError
    with pytest.raises(error, match=r"out of memory|another rank"):
        dist.all_reduce(x)
        x.cpu()
    torch.tpu.set_per_process_memory_fraction(1.0)
    dist.all_reduce(x := own(3))
    assert_equal(x, sum(everyone(3)))


def check_ranks_that_differ():
    """Each has its own lengths, and one reads and evaluates in between."""
    rank, size = place()
    weight = torch.ones(8, device="tpu")
    want = torch.ones(8)
    for step in range(5):
        gradient = (own(3 + step * (rank + 1), 8) * weight).sum(0)
        if rank == 0 and step % 2:
            assert (gradient.exp() + weight).isfinite().all()
        dist.all_reduce(gradient)
        weight = weight - gradient / 16
        want -= sum((values(r, 3 + step * (r + 1), 8) * want).sum(0) for r in range(size)) / 16
    assert_close(weight, want)


def check_spmd_safe():
    rank, size = place()
    pair = [dist.new_group([first, first + 1]) for first in range(0, size, 2)][rank // 2]

    @torch.tpu.distributed.spmd_safe
    def layers(x):
        for layer in range(40):
            x = (x + 1).sin() * 0.5
            dist.all_reduce(x, ReduceOp.AVG, group=pair if layer == 20 else None)
        return x

    # This rank has learnt to pad that size, and to cut elsewhere.
    for length in range(4, 9 if rank == 0 else 0):
        functools.reduce(lambda x, _: (x + 1).sin() * 0.5, range(60), own(length)).cpu()
    want = sum((x + 1).sin() * 0.5 for x in everyone(6)) / size
    for _ in range(39):
        want = (want + 1).sin() * 0.5
    assert_close(layers(own(6)), want)


def check_topology_aware_mesh():
    size = dist.get_world_size()
    ranks = torch.tpu.topology_aware_mesh((size // 2, 2))
    assert_equal(ranks, torch.arange(size).view(-1, 2))
