"""How a group's ranks agree on an unforeseen collective, and find out why one does not finish.

Both go through the c10d store, with a few requests a rank. csrc/engine/forecast.h says when.
"""

import contextlib
import json
import textwrap
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, NoReturn

import torch.distributed as dist
from torch._C._distributed_c10d import Store

_WHOLE_GROUP = -1
_LONGEST_SLEEP = 0.01


def _in_background[T](function: Callable[[], T]) -> Future[T]:
    """A request over a cut link would block its thread, even at exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="torch_tpu store", daemon=True).start()
    return future


def _patience(timeout: float) -> float:
    """How long a wait goes before the store is asked, and again between two such looks."""
    return min(0.5, timeout / 16)


class Meetings:
    """`peer` names a pair's channel. Calls are numbered from one in each channel."""

    def __init__(self, store: Store, rank: int, global_ranks: Sequence[int]) -> None:
        self._store, self._rank, self._global_ranks = store, rank, global_ranks
        self._failure = ""
        self._latest_meetings: dict[int, int] = {}
        self._look: Future[str] | None = None
        self._looked_at = self._roll_called_at = 0.0
        self._own_roll = self._answered_roll = 0
        self._present: set[int] = set()
        self._seen_gone: tuple[int, int] | None = None

    def meet(
        self, peer: int, number: int, call: str, forecast: str, device: int, timeout: float
    ) -> list[int]:
        """Returns the members' device ids, if `device` is this rank's and not negative."""
        self._raise_earlier_failure()
        began, has_doubted = time.monotonic(), False
        meeting = _in_background(lambda: self._attend(peer, number, call, device))
        try:
            while not wait([meeting], min(0.1, _patience(timeout))).done:
                waited = time.monotonic() - began
                if not has_doubted and waited > _patience(timeout):
                    has_doubted = True
                    doubt = json.dumps([self._rank, number, call, forecast])
                    _in_background(lambda: self._store.set(f"{self._channel(peer)}/doubt", doubt))  # noqa: B023
                self.watch(peer, number, call, waited, timeout, "", is_meeting=True)
        except KeyboardInterrupt:
            self._failure = f"{self._name(self._rank)} was interrupted in {call}"
            raise
        ids = self._outcome(meeting)
        if isinstance(ids, str):
            self._fail(ids)
        self._latest_meetings[peer] = number
        return ids

    def watch(
        self,
        peer: int,
        number: int,
        call: str,
        waited: float,
        timeout: float,
        trouble: str,
        is_meeting: bool = False,
    ) -> None:
        """Raises if the wait is in vain. `trouble` is a transport's error, which ends any wait."""
        self._raise_earlier_failure()
        patience = _patience(timeout)
        # The ranks that still wait get this long to answer, which shows who does not.
        roll_time = 5 * patience
        launched = number - is_meeting
        if trouble:
            for _ in range(5):
                self._look_around(peer, number, launched, patience, roll_time)
                time.sleep(patience)
            self._fail(f"{call} lost its connection. {self._absentees(peer)} Gloo said: {trouble}")
        is_late = waited > timeout - roll_time - patience
        if waited > patience:
            self._look_around(peer, number, launched, patience, roll_time if is_late else None)
        if waited > timeout - patience:
            self._fail(
                f"{self._name(self._rank)} timed out in {call}, after the group's {timeout:g} s. "
                + self._absentees(peer)
            )

    def leave(self, calls: int) -> None:
        # These two expect no reply, so they are safe when the store's host has left already.
        if len(self._global_ranks) > 1 and not self._failure:
            with contextlib.suppress(dist.DistError):
                self._store.set("left", json.dumps([self._rank, calls]))
                self._store.set(f"left/{self._rank}", "1")

    def _name(self, rank: int) -> str:
        return f"rank {self._global_ranks[rank]}"

    def _channel(self, peer: int) -> str:
        return "all" if peer == _WHOLE_GROUP else str(sorted((self._rank, peer)))

    def _members(self, peer: int) -> Sequence[int]:
        return range(len(self._global_ranks)) if peer < 0 else sorted((self._rank, peer))

    def _read(self, key: str) -> Any:  # noqa: ANN401
        """Unlike `get`, it does not wait for the key."""
        return json.loads(self._store.compare_set(key, "", "") or "null")

    def _count_in(self, key: str, count: int, waits: bool = True) -> bool:
        """Returns whether this rank was the last."""
        is_last = (arrived := self._store.add(key, 1)) == count
        sleep = 5e-5
        while waits and arrived < count and not self._failure:
            time.sleep(sleep := min(1.5 * sleep, _LONGEST_SLEEP))
            arrived = self._store.add(key, 0)
        return is_last

    def _attend(self, peer: int, number: int, call: str, device: int) -> list[int] | str:
        """Returns the device ids, or what is wrong."""
        channel, members = self._channel(peer), self._members(peer)
        own = json.dumps([self._rank, call])
        first, its_call = json.loads(self._store.compare_set(f"{channel}/{number}/call", "", own))
        if its_call != call:
            return self._mismatch(number, self._rank, call, first, its_call)
        if device >= 0:
            self._store.append(f"{channel}/devices", f"{self._rank} {device} ")  # type: ignore[attr-defined]
        if self._count_in(f"{channel}/{number}/arrived", len(members)):
            for key in ("call", "arrived", "passed"):
                self._store.delete_key(f"{channel}/{self._latest_meetings.get(peer, 0)}/{key}")
        numbers = self._store.get(f"{channel}/devices").split() if device >= 0 else []
        # Rank 0 may host the store, and exit after this call.
        self._count_in(f"{channel}/{number}/passed", len(members), waits=self._rank == 0)
        ids = dict(zip(map(int, numbers[::2]), map(int, numbers[1::2]), strict=True))
        if len(set(ids.values())) < len(ids):
            return (
                "several ranks have the same device. Start them with torchrun, or call "
                "init_process_group before the first tpu tensor"
            )
        return [ids[rank] for rank in sorted(ids)]

    def _mismatch(self, number: int, rank: int, call: str, other: int, its_call: str) -> str:
        return (
            f"the ranks differ in the group's call number {number}: {self._name(rank)} called "
            f"{call}, and {self._name(other)} called {its_call}"
        )

    def _look_around(
        self, peer: int, number: int, launched: int, patience: float, roll_time: float | None
    ) -> None:
        now = time.monotonic()
        if self._look and self._look.done():
            look, self._look = self._look, None
            if cause := self._outcome(look):
                self._fail(cause)
        if not self._look and now - self._looked_at > patience * 0.9:
            calls_roll = roll_time is not None and now - self._roll_called_at > 2 * roll_time
            self._roll_called_at = now if calls_roll else self._roll_called_at
            self._looked_at = now
            self._look = _in_background(
                lambda: self._find_cause(peer, number, launched) or self._take_roll(calls_roll)
            )

    def _find_cause(self, peer: int, number: int, launched: int) -> str:
        if failure := self._read("failure"):
            return str(failure)
        if doubt := self._read(f"{self._channel(peer)}/doubt"):
            rank, doubted, call, forecast = doubt
            if self._latest_meetings.get(peer, 0) < doubted <= launched:
                return self._mismatch(doubted, rank, call, self._rank, forecast)
        if peer != _WHOLE_GROUP and self._read(f"left/{peer}"):
            # What it sent last may have been under way at the first look.
            was_gone, self._seen_gone = self._seen_gone == (peer, number), (peer, number)
            return f"{self._name(peer)} has exited or left the group" if was_gone else ""
        if peer == _WHOLE_GROUP and (left := self._read("left")) and left[1] < number:
            return (
                f"{self._name(left[0])} has exited or left the group after {left[1]} calls, and "
                f"{self._name(self._rank)} has made {number}"
            )
        return ""

    def _take_roll(self, calls_roll: bool) -> str:
        roll = self._store.add("roll", int(calls_roll))
        self._own_roll = roll if calls_roll else self._own_roll
        if roll > self._answered_roll:
            self._answered_roll = roll
            self._store.append("present", f"{roll}:{self._rank} ")  # type: ignore[attr-defined]
        if self._own_roll:
            answers = (answer.split(b":") for answer in self._store.get("present").split())
            self._present = {int(rank) for roll, rank in answers if int(roll) >= self._own_roll}
        return ""

    def _absentees(self, peer: int) -> str:
        if self._rank not in self._present:
            return "The store does not answer, so its host has died or the network is cut."
        absent = [self._global_ranks[r] for r in self._members(peer) if r not in self._present]
        if not absent:
            return (
                "Every rank is waiting, so they use their groups or their sends and receives in "
                "different orders, or with different sizes, or a link between them is cut."
            )
        listed = textwrap.shorten(", ".join(map(str, absent)), 100)
        return f"No answer from rank {listed}: killed, cut off, or busy with something else."

    def _outcome[T](self, future: Future[T]) -> T:
        try:
            return future.result()
        except dist.DistError as error:
            self._fail(f"the store was lost, so its host has exited or died: {error}")

    def _raise_earlier_failure(self) -> None:
        if self._failure:
            raise dist.DistBackendError(f"tpu_dist: {self._failure}")

    def _fail(self, cause: str) -> NoReturn:
        self._failure = cause
        wait(
            [_in_background(lambda: self._store.compare_set("failure", "", json.dumps(cause)))],
            0.05,
        )
        raise dist.DistBackendError(f"tpu_dist: {cause}")
