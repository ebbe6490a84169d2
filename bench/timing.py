"""What every workload measures with. It imports no framework, since the peers differ in theirs."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Figures = dict[str, float]
"""By name. Less is better in each."""
FIRST_CALL = "first call, s"
ONLY_FIRST_CALL = "BENCH_ONLY_FIRST_CALL"
"""The variable that asks for no other figure."""
ENOUGH_CALLS, ENOUGH_SECONDS = 3, 15


def report(line: str) -> None:
    """Under torchrun, only the first rank prints."""
    if os.environ.get("RANK", "0") == "0":
        print(line, flush=True)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def median_after(warm_up: int, times: Iterable[float]) -> float:
    return statistics.median(itertools.islice(times, warm_up, None))


def warm_milliseconds(work: Callable[[], object], warm_up: int, repeats: int) -> float:
    return median_after(warm_up, (seconds(work) for _ in range(warm_up + repeats))) * 1e3


def time_copies(send: Callable[[], object], fetch: Callable[[], object], repeats: int) -> Figures:
    def microseconds(copy: Callable[[], object]) -> float:
        def repeat() -> None:
            for _ in range(repeats):
                copy()

        return warm_milliseconds(repeat, warm_up=2, repeats=9) / repeats * 1e3

    return {"µs to the device": microseconds(send), "µs to the host": microseconds(fetch)}


def peak_megabytes() -> float:
    """Unlike getrusage, this leaves out the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def time_calls(
    call: Callable[[Any], object], inputs: Iterable[Any], warm_up: int, unit: str, count: int = 1
) -> Figures:
    """Each call does `count` of the unit. A slow contender stops once it has been timed enough."""
    times = []
    for each in inputs:
        times.append(seconds(call, each))
        if ONLY_FIRST_CALL in os.environ:
            return {FIRST_CALL: times[0]}
        if len(times) - warm_up >= ENOUGH_CALLS and sum(times[warm_up:]) > ENOUGH_SECONDS:
            break
    return {
        f"ms a {unit}": median_after(warm_up, times) / count * 1e3,
        FIRST_CALL: times[0],
        "peak memory, MB": peak_megabytes(),
    }
