"""Ranks that disagree. Each case spoils a group of its own, and rank 1 is the odd one."""

import contextlib
import datetime
import time

import pytest
import torch
import torch.distributed as dist

TIMEOUT = 4


def ones(count=3):
    return torch.ones(count, device="tpu")


def new_group(warm_calls=0):
    """After a few equal calls, the next is launched without asking the peers."""
    group = dist.new_group()
    for _ in range(warm_calls):
        dist.all_reduce(ones(), group=group)
    torch.tpu.synchronize()
    dist.barrier()
    group.set_timeout(datetime.timedelta(seconds=TIMEOUT))
    return group


@contextlib.contextmanager
def fails_in_time(cause):
    began = time.monotonic()
    with pytest.raises(dist.DistBackendError, match=cause):
        yield
        torch.tpu.synchronize()
    assert time.monotonic() - began < TIMEOUT + 1


def check_another_collective():
    group = new_group()
    with fails_in_time(r"rank 1 called broadcast from rank 0 of float32\[3\]|rank 0 called"):
        if dist.get_rank() == 1:
            dist.broadcast(ones(), 0, group)
        else:
            dist.all_reduce(ones(), group=group)
    with fails_in_time("the ranks differ"):
        dist.all_reduce(ones(), group=group)


def check_another_size():
    group = new_group()
    with fails_in_time(r"rank 1 called all_reduce \(SUM\) of float32\[4\]"):
        dist.all_reduce(ones(4 if dist.get_rank() == 1 else 3), group=group)


def check_a_rank_that_is_absent():
    group = new_group()
    if dist.get_rank() != 1:
        with fails_in_time("timed out in all_gather.* No answer from rank 1:"):
            dist.all_gather_into_tensor(ones(3 * dist.get_world_size()), ones(), group)


def check_a_rank_that_leaves():
    group = new_group()
    if dist.get_rank() == 1:
        dist.destroy_process_group(group)
    else:
        with fails_in_time("rank 1 has exited or left the group after 0 calls"):
            dist.all_reduce(ones(), group=group)


def check_a_receive_of_another_size():
    group = new_group()
    if dist.get_rank() < 2:
        with fails_in_time("different sizes|the ranks differ"):
            if dist.get_rank() == 0:
                dist.send(ones(3), 1, group)
            else:
                dist.recv(ones(4), 0, group)


def another_collective_in_a_steady_loop():
    """On the device the others' collective stays launched, so nothing can follow this."""
    group = new_group(warm_calls=4)
    with fails_in_time("call number 5: rank 1 called barrier, and rank . called all_reduce"):
        if dist.get_rank() == 1:
            dist.barrier(group)
        else:
            dist.all_reduce(ones(), group=group)
