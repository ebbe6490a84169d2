"""Python's half of csrc/engine/journal.h. Several listeners may be open at once."""

import contextlib
import enum
import functools
import json
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

import torch_tpu
from torch_tpu import _native

Event = dict[str, Any]
Line = tuple[str, int]


class Level(enum.IntEnum):
    CLOSED = 0
    TIMES = 1
    ORIGINS = 2
    LOCATIONS = 3


def _prefixes(*folders: str) -> tuple[str, ...]:
    return ("<frozen", "<eval_with_key", *(f"{folder}/" for folder in folders))


_STANDARD = sysconfig.get_path("stdlib")
_FRAMEWORK = _prefixes(*torch.__path__, *torch_tpu.__path__)
_INSTALLED = _FRAMEWORK + _prefixes(_STANDARD, *site.getsitepackages(), site.getusersitepackages())

_lock = threading.RLock()
_listeners: dict[object, tuple[Level, list[Event]]] = {}
_origins: dict[Line, int] = {}


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_INSTALLED)


def current_line(skipped: tuple[str, ...] = _INSTALLED) -> Line:
    """The innermost line outside those folders. Autograd's threads take the main thread's."""
    main = threading.main_thread().ident
    for thread in (threading.get_ident(), main or 0):
        frame = sys._current_frames().get(thread)
        while frame and frame.f_code.co_filename.startswith(skipped):
            frame = frame.f_back
        if frame:
            return frame.f_code.co_filename, frame.f_lineno or 0
    return "", 0


def _level() -> Level:
    return max((level for level, _ in _listeners.values()), default=Level.CLOSED)


def current_origin() -> int:
    # A profile wants a model's own lines, and advice the lines that the user can change.
    line = current_line(_FRAMEWORK if _level() is Level.LOCATIONS else _INSTALLED)
    with _lock:
        if line not in _origins:
            if not _native.library().torch_tpu_name_origin(os.fsencode(line[0]), line[1]):
                raise MemoryError
            _origins[line] = len(_origins) + 1
        return _origins[line]


@functools.cache
def _register() -> None:
    _native.define("current_origin() -> int", current_origin, "CPU")


def _distribute() -> None:
    lines = [("", 0), *_origins]
    for text in _native.call("take_journal").numpy().tobytes().splitlines():
        event = json.loads(text)
        event["line"] = lines[event.pop("origin")]
        for _, events in _listeners.values():
            events.append(event)


@contextlib.contextmanager
def listening(level: Level) -> Iterator[list[Event]]:
    """The list is complete after the block. Recorded work is launched only by the caller."""
    name = object()
    with _lock:
        _register()
        _distribute()
        _listeners[name] = level, []
        _native.library().torch_tpu_set_journal_level(_level())
    try:
        yield _listeners[name][1]
    finally:
        with _lock:
            _distribute()
            del _listeners[name]
            _native.library().torch_tpu_set_journal_level(_level())


def describe(line: Line) -> str:
    file, number = line
    with contextlib.suppress(ValueError):
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{number}" if number else "outside your code"
