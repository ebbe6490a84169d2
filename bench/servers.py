"""Starting vLLM's or SGLang's own server on loopback, for the benchmark and for the tests."""

import contextlib
import dataclasses
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_COMMANDS = {
    "vllm": "vllm serve --enable-prompt-tokens-details",
    "sglang": "sglang serve --enable-metrics --enable-cache-report --model-path",
}
# Each setting's flag in vLLM, and in SGLang.
_FLAGS = {
    "dtype": ("--dtype", "--dtype"),
    "context": ("--max-model-len", "--context-length"),
    "requests": ("--max-num-seqs", "--max-running-requests"),
    "chunk": ("--max-num-batched-tokens", "--chunked-prefill-size"),
    "page": ("--block-size", "--page-size"),
    "ranks": ("--tensor-parallel-size", "--tp-size"),
}
_START_SECONDS = 900


@dataclasses.dataclass
class Server:
    engine: str
    model: str
    url: str
    process: subprocess.Popen[bytes]
    log_file: Path

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def get(self, path: str) -> str:
        with urllib.request.urlopen(self.url + path, timeout=60) as response:
            return response.read().decode()

    def metric(self, name: str) -> float:
        """Summed over its labels."""
        lines = self.get("/metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{"))

    def processes(self) -> list[psutil.Process]:
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]

    def megabytes(self) -> float:
        """Resident in all its processes, with what they share counted once."""
        return sum(process.memory_full_info().pss for process in self.processes()) / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_for(server: Server) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            server.get("/health")
            return
        time.sleep(0.5)
    raise RuntimeError(f"the server did not start:\n{server.log()[-8000:]}")


@contextlib.contextmanager
def running(
    command: Sequence[object], model: str | Path, port: int, variables: Mapping[str, str] = {}
) -> Iterator[Server]:
    words = list(map(str, command))
    with tempfile.NamedTemporaryFile(prefix=f"{words[0]}-", suffix=".log") as log:
        environment = os.environ | variables
        process = subprocess.Popen(words, stdout=log, stderr=log, env=environment, process_group=0)
        try:
            url = f"http://127.0.0.1:{port}"
            server = Server(words[0], str(model), url, process, Path(log.name))
            _wait_for(server)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def serve(
    engine: str,
    model: str | Path,
    more: Sequence[object] = (),
    variables: Mapping[str, str] = {},
    **settings: object,
) -> contextlib.AbstractContextManager[Server]:
    port = free_port()
    command = [*_COMMANDS[engine].split(), model, "--host", "127.0.0.1", "--port", port, *more]
    for name, value in settings.items():
        command += _FLAGS[name][engine == "sglang"], value
    return running(command, model, port, variables)
