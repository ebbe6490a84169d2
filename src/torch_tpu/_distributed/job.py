"""The processes of a job, each of which owns one chip. They meet before their runtimes start."""

import datetime
import json
import os
import socket
from typing import NamedTuple

from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from torch_tpu import _libtpu, _native


class Member(NamedTuple):
    worker: int
    """Its host's place in the slice, or -1 if that is not known."""
    host: str
    rank: int
    local_rank: int
    visible: list[int]

    @property
    def chip(self) -> int:
        return self.visible[0 if len(self.visible) == 1 else self.local_rank]


class Job(NamedTuple):
    members: list[Member]
    """By host, and within a host by chip."""
    own: Member


_offered: list[tuple[Store, int, int]] = []


def fresh_part_of(store: Store, rank: int) -> Store:
    """A restarted job, or a group that is made again, may find the old one's keys."""
    return PrefixStore(str(store.add(f"lives/{rank}", 1)), store)


def offer(store: Store, rank: int, size: int) -> None:
    """Describes the default process group, for a runtime that starts after it."""
    _offered[:] = [(store, rank, size)]


def _number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if text and not text.isdecimal():
        raise RuntimeError(f"{name} is {text!r}, and must be a whole number")
    return int(text or default)


def _find_store() -> tuple[Store, int, int] | None:
    if _offered:
        return _offered[0]
    if _number("WORLD_SIZE", 1) < 2 or not {"RANK", "MASTER_ADDR"} <= os.environ.keys():
        return None
    store, rank, size = next(rendezvous("env://"))
    return fresh_part_of(PrefixStore("torch_tpu", store), rank), rank, size


def _own_host(worker: int) -> str:
    listed = _libtpu.listed_in("TPU_WORKER_HOSTNAMES")
    return listed[worker] if len(listed) > 1 and 0 <= worker < len(listed) else socket.gethostname()


def _gather(store: Store, own: Member, size: int) -> list[Member]:
    store.append("members", json.dumps(own) + "\n")  # type: ignore[attr-defined]
    if store.add("joined", 1) == size:
        store.set("complete", "")
    store.wait(["complete"])
    return [Member(*json.loads(line)) for line in store.get("members").splitlines()]


def _placed(members: list[Member]) -> list[Member]:
    by_host: dict[str, list[Member]] = {}
    for member in sorted(members, key=lambda member: (member.worker, member.rank)):
        neighbours = by_host.setdefault(member.host, [])
        place = len(neighbours) if member.local_rank < 0 else member.local_rank
        member = member._replace(local_rank=place)
        is_short = 1 < len(member.visible) <= place
        if is_short or any(other.chip == member.chip for other in neighbours):
            raise RuntimeError(
                f"rank {member.rank} finds no device of its own on {member.host}, where it sees "
                f"{len(member.visible)}: start at most one process a device"
            )
        neighbours.append(member)
    return [m for same_host in by_host.values() for m in sorted(same_host, key=lambda m: m.chip)]


def _lend(store: Store) -> None:
    """The CUDA plugin's keys and values are any bytes, so they come as integers."""

    def put(key: list[int], value: list[int]) -> None:
        store.set(str(key), bytes(value))  # type: ignore[arg-type]

    def get(key: list[int], milliseconds: int) -> list[int]:
        if milliseconds == 0 and not store.check([str(key)]):
            raise KeyError(key)
        if milliseconds > 0:
            store.wait([str(key)], datetime.timedelta(milliseconds=milliseconds))
        return list(store.get(str(key)))

    _native.define("put_in_store(int[] key, int[] value) -> ()", put, "CPU")
    _native.define("get_from_store(int[] key, int milliseconds) -> int[]", get, "CPU")


def join(visible: list[int]) -> Job | None:
    """Waits for the other processes, if there are any. `visible` has this one's choice of chips."""
    if not (found := _find_store()):
        return None
    store, rank, size = found
    worker = _number("TPU_WORKER_ID", -1)
    own = Member(worker, _own_host(worker), rank, _number("LOCAL_RANK", -1), visible)
    members = _placed(_gather(store, own, size))
    _lend(store)
    return Job(members, next(member for member in members if member.rank == rank))
