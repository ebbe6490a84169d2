"""`torch.tpu.profiler`: the device's part in torch.profiler."""

import contextlib
import json
import os
import socket
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from torch_tpu import _journal, _native, _proto

__all__ = ["TpuProfilerConfig"]

# Fields of tensorflow.ProfileOptions.
_HOST_LEVEL, _DEVICE_LEVEL, _PYTHON_LEVEL, _VERSION, _HLO, _ADVANCED, _STRICT = (
    2,
    3,
    4,
    5,
    7,
    12,
    13,
)


class TpuProfilerConfig(torch._C._profiler._ExperimentalConfig):
    """As a profiler's `experimental_config`, it starts the plugin's own profiler, for XProf."""

    def __init__(
        self,
        *,
        host_tracer_level: int = 2,
        device_tracer_level: int = 1,
        python_tracer_level: int = 0,
        run_dir: os.PathLike[str] | str | None = None,
        worker_rank: str | int | None = None,
        experimental_options: Mapping[str, _proto.Value] | None = None,
        check_experimental_options: bool = True,
    ) -> None:
        super().__init__()
        if "/" in str(worker_rank):
            raise ValueError(f"worker_rank becomes part of a file's name, and is {worker_rank!r}")
        numbers = {
            _HOST_LEVEL: host_tracer_level,
            _DEVICE_LEVEL: device_tracer_level,
            _PYTHON_LEVEL: python_tracer_level,
            _VERSION: 1,
            _HLO: True,
            _STRICT: check_experimental_options,
        }
        self._options = b"".join(_proto.field(key, int(value)) for key, value in numbers.items())
        self._options += _proto.option_map(_ADVANCED, experimental_options or {})
        self._run_dir, self._worker_rank = run_dir, worker_rank

    def _new_path(self) -> Path:
        """Laid out as XProf expects."""
        root = os.environ.get("TORCH_TPU_PROFILER_OUTPUT_DIR") or self._run_dir
        run = os.environ.get("TORCH_TPU_XPROF_SESSION_ID") or time.strftime("%Y_%m_%d_%H_%M_%S")
        suffix = "" if self._worker_rank is None else f"_{self._worker_rank}"
        folder = Path(root or tempfile.gettempdir(), "plugins/profile", run).expanduser()
        path = folder / f"{socket.gethostname()}{suffix}.xplane.pb"
        while path.exists():
            path = Path(f"{path.parent}+", path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@contextlib.contextmanager
def _plugin_profiler(config: TpuProfilerConfig) -> Iterator[bool]:
    """Says whether the plugin has one."""
    if not (session := _native.call("start_profiler", config._options)):
        warnings.warn("this plugin has no profiler, so no .xplane.pb is written", stacklevel=1)
        yield False
        return
    try:
        yield True
    finally:
        trace = _native.call("stop_profiler", session).numpy().tobytes()
        config._new_path().write_bytes(trace)


class Profile(torch.autograd.profiler.profile):
    """What a profile becomes when it is asked for the device."""

    def _start_trace(self) -> None:
        config = self.experimental_config
        with contextlib.ExitStack() as stack:
            is_located = isinstance(config, TpuProfilerConfig) and stack.enter_context(
                _plugin_profiler(config)
            )
            level = _journal.Level.LOCATIONS if is_located else _journal.Level.TIMES
            self._device_events = stack.enter_context(_journal.listening(level))
            super()._start_trace()  # type: ignore[no-untyped-call]
            self._open_parts = stack.pop_all()

    def __exit__(self, *failure: object) -> Any:  # noqa: ANN401
        # PyTorch's own exit first waits for the device.
        with vars(self).pop("_open_parts", contextlib.nullcontext()):
            return super().__exit__(*failure)  # type: ignore[no-untyped-call]

    def export_chrome_trace(self, path: str, *args: object, **kwargs: object) -> None:
        super().export_chrome_trace(path, *args, **kwargs)  # type: ignore[no-untyped-call]
        trace = json.loads(Path(path).read_text(errors="replace"), strict=False)
        trace["traceEvents"] += [
            {
                "ph": "X",
                "cat": "tpu",
                "name": f"tpu: {event['kind']} {event['name']}".strip(),
                "pid": os.getpid(),
                "tid": event["thread"],
                "ts": (event["began"] - trace.get("baseTimeNanoseconds", 0)) / 1e3,
                "dur": event["nanoseconds"] / 1e3,
                "args": {"bytes": event["bytes"]},
            }
            for event in self._device_events
            if "began" in event
        ]
        Path(path).write_text(json.dumps(trace))
