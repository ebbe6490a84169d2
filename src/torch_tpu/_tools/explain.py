"""Says which lines of a program cost time on the device, and what to do about each."""

import collections
import contextlib
import dataclasses
import functools
import linecache
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from torch_tpu import _journal, tpu
from torch_tpu._journal import Event, Line

_REMEDIES = {
    "compile": "Needed once for each new program. Keep the disk cache, and the next run loads it.",
    "recompile": (
        "The same operators came with other sizes or layouts. A size that changes is padded after "
        "two or three values, but not the sides of an image or an FFT: give those fixed sizes."
    ),
    "stall": (
        "Reading a tensor (.item(), print, if, .cpu(), a boolean mask) waits for the device. "
        "Keep the value there, or read it less often."
    ),
    "host fallback": (
        "It copies its tensors to the host and back. Use another operator or dtype, or move it out "
        "of the loop."
    ),
    "CUDA call": 'Say "tpu" for "cuda", and torch.tpu or torch.accelerator for torch.cuda.',
}
_CUDA_CALLS = (
    "is_available device_count current_device set_device synchronize empty_cache manual_seed "
    "manual_seed_all memory_allocated max_memory_allocated memory_reserved memory_summary "
    "mem_get_info reset_peak_memory_stats get_device_name get_device_properties "
    "get_device_capability is_bf16_supported current_stream stream"
)
_CUDA_CLASSES = (torch.cuda.amp.autocast, torch.cuda.amp.GradScaler)
_MOST_SHOWN = 20


@dataclasses.dataclass
class Finding:
    kind: str
    where: str
    source: str
    what: str
    count: int
    seconds: float
    remedy: str


@dataclasses.dataclass
class LiveTensor:
    where: str
    what: str
    bytes: int


@dataclasses.dataclass
class Explanation:
    findings: list[Finding] = dataclasses.field(default_factory=list)
    """The costliest first."""
    peak_bytes: int = 0
    largest_tensors: list[LiveTensor] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        # A CUDA call takes no time, but may be why the device was never used.
        shown = [
            each
            for place, each in enumerate(self.findings)
            if place < _MOST_SHOWN or each.kind == "CUDA call"
        ]
        lines = [] if shown else ["Nothing compiled, stalled or left the tpu device."]
        for each in shown:
            title = f"{each.count} x {each.kind} {each.what}".strip()
            lines += [f"{each.seconds:8.3f} s  {title} at {each.where}", f"{'':12}{each.source}"]
        if len(shown) < len(self.findings):
            lines.append(f"{'':12}and {len(self.findings) - len(shown)} more, which --json lists")
        remedies = {each.kind: each.remedy for each in shown}
        lines += ["", *(f"{kind}: {remedy}" for kind, remedy in remedies.items())]
        if self.largest_tensors:
            lines += ["", f"The largest tensors at the peak of {self.peak_bytes / 2**20:.1f} MiB:"]
        lines += [
            f"{each.bytes / 2**20:8.1f} MiB  {each.what} from {each.where}"
            for each in self.largest_tensors
        ]
        return "\n".join(lines)


@contextlib.contextmanager
def _noting_cuda_calls(events: list[Event]) -> Iterator[None]:
    def noting(name: str, original: Callable[..., object], in_libraries: bool = False) -> object:
        @functools.wraps(original)
        def call(*args: object, **kwargs: object) -> object:
            if torch.compiler.is_compiling():
                return original(*args, **kwargs)
            line, began = _journal.current_line(), time.perf_counter_ns()
            # Libraries ask about CUDA as a matter of course.
            counts = in_libraries or _journal.is_users(sys._getframe(1))
            try:
                return original(*args, **kwargs)
            finally:
                spent = time.perf_counter_ns() - began
                event = {"kind": "CUDA call", "name": name, "line": line, "nanoseconds": spent}
                events.extend([event] * counts)

        return call

    patches = [
        # Whatever puts a tensor on a GPU calls this.
        (torch.cuda, "_lazy_init", noting("for a tensor", torch.cuda._lazy_init, True)),
        *(
            (torch.cuda, name, noting(name, getattr(torch.cuda, name)))
            for name in _CUDA_CALLS.split()
        ),
        *((kind, "__init__", noting(kind.__name__, kind.__init__)) for kind in _CUDA_CLASSES),
    ]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


def _finding_of(event: Event) -> tuple[str, str, int] | None:
    """Its kind, its subject, and how much it counts."""
    match event["kind"]:
        case "compile" | "load" if event["name"] == "variant":
            return "recompile", "", 1
        case "compile":
            return "compile", "", 1
        case "wait" | "download":
            return "stall", "", int(event["kind"] == "download")
        case "host fallback" | "CUDA call":
            return event["kind"], event["name"], 1
    return None


def _findings(events: list[Event]) -> list[Finding]:
    counts: collections.Counter[tuple[str, str, Line]] = collections.Counter()
    nanoseconds = counts.copy()
    for event in events:
        if found := _finding_of(event):
            key = found[0], found[1], event["line"]
            counts[key] += found[2]
            nanoseconds[key] += event["nanoseconds"]
    on_host = {line for kind, _, line in counts if kind == "host fallback"}
    return [
        Finding(
            kind,
            _journal.describe(line),
            linecache.getline(*line).strip(),
            what,
            counts[kind, what, line],
            spent / 1e9,
            _REMEDIES[kind],
        )
        for (kind, what, line), spent in nanoseconds.most_common()
        # A wait with no read is the host running ahead, and a fallback's reads are its own.
        if counts[kind, what, line] and not (kind == "stall" and line in on_host)
    ]


def _fill(explanation: Explanation, events: list[Event]) -> None:
    explanation.findings = _findings(events)
    tensors: list[dict[str, Any]] = [event for event in events if event["kind"] == "tensor"]
    explanation.peak_bytes = max((each["peak"] for each in tensors), default=0)
    explanation.largest_tensors = [
        LiveTensor(_journal.describe(each["line"]), each["name"], each["bytes"])
        for each in tensors
        if each["peak"] == explanation.peak_bytes
    ]


@contextlib.contextmanager
def explain(*, quiet: bool = False) -> Iterator[Explanation]:
    """Watches a `with` block, and prints its report unless `quiet`. The report fills at the end."""
    explanation = Explanation()
    events: list[Event] = []
    try:
        with _journal.listening(_journal.Level.ORIGINS) as events, _noting_cuda_calls(events):
            yield explanation
            for index in range(tpu.device_count()):
                tpu.synchronize(index)
    finally:
        _fill(explanation, events)
        if not quiet:
            print(explanation)
