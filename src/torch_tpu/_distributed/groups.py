"""Creates process groups, and passes the binding's calls on to their meetings."""

import atexit
import contextlib
import itertools
import uuid
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from torch_tpu import _libtpu, _native, _runtime
from torch_tpu._distributed import job
from torch_tpu._distributed.meetings import Meetings

_PROCESS = uuid.uuid4().hex
_ids = itertools.count()
_meetings: dict[int, Meetings] = {}
_live: dict[int, dist.ProcessGroup] = {}


def _are_threads_of_one_process(store: Store, rank: int, size: int) -> bool:
    if rank < 2:
        store.set(f"process/{rank}", _PROCESS)
    return size == 1 or store.get(f"process/{int(rank == 0)}").decode() == _PROCESS


def _boxed_gloo(store: Store, name: str, options: Any, connects_now: bool) -> object:  # noqa: ANN401
    rank, size = options.group_rank, options.group_size
    gloo_class: Any = dist.ProcessGroupGloo
    settings = gloo_class._Options()
    settings._timeout = options.timeout
    interfaces = _libtpu.listed_in("GLOO_SOCKET_IFNAME")
    settings._devices = [
        gloo_class.create_device(interface=interface, lazy_init=not connects_now)
        for interface in interfaces
    ] or [gloo_class.create_default_device(lazy_init=not connects_now)]
    gloo = gloo_class(PrefixStore(name, store), rank, size, settings)
    holder = dist.ProcessGroup(options.store, rank, size)
    holder._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)
    return holder.boxed()


def create(options: Any) -> dist.ProcessGroup:  # noqa: ANN401
    rank, size = options.group_rank, options.group_size
    store = job.fresh_part_of(options.store, rank)
    are_threads = _are_threads_of_one_process(store, rank, size)
    if not options.global_ranks_in_group and not are_threads:
        job.offer(store, rank, size)
    uses_gloo = not are_threads and _runtime.devices()[0] == "cpu"
    number = next(_ids)
    _meetings[number] = Meetings(store, rank, options.global_ranks_in_group or range(size))
    # Gloo connects every pair, which on a large slice must wait until CPU tensors need it.
    boxed = _native.call(
        "create_process_group",
        number,
        _boxed_gloo(store, "cpu", options, connects_now=uses_gloo),
        _boxed_gloo(store, "transport", options, connects_now=True) if uses_gloo else None,
    )
    group = _live[number] = dist.ProcessGroup.unbox(boxed)
    return group


def _leave(group: int, calls: int) -> None:
    if _live.pop(group, None):
        _meetings[group].leave(calls)


@atexit.register
def _leave_all() -> None:
    """Peers may still need this rank's launches, and should learn at once that no more come."""
    for group in list(_live.values()):
        with contextlib.suppress(dist.DistError):
            group.shutdown()


_native.define(
    "meet(int group, int peer, int number, str call, str forecast, int device, float timeout)"
    " -> int[]",
    lambda group, *arguments: _meetings[group].meet(*arguments),
    "CPU",
)
_native.define(
    "watch(int group, int peer, int number, str call, float waited, float timeout, str trouble)"
    " -> ()",
    lambda group, *arguments: _meetings[group].watch(*arguments),
    "CPU",
)
_native.define("leave(int group, int calls) -> ()", _leave, "CPU")
