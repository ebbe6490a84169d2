"""Runs an engine's own serving benchmark against its server, beside peers on the same requests."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import servers

Figures = dict[str, Any]

_WITHOUT_TPU = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
_CPU_PEER = _WITHOUT_TPU | {"PYTHONPATH": str(Path(__file__).with_name("sglang_on_cpu"))}
_SGLANG_ON_CPU = "--device cpu --attention-backend torch_native --max-total-tokens 32768"
_TURNS = 6
_SHARED_TOKENS = 512
_TURN_TOKENS = 32


class Workload(NamedTuple):
    concurrency: int
    requests: int
    """Or conversations, if it has no lengths."""
    prompt: int = 0
    output: int = 0
    spread: float = 0
    """Lengths are uniform, within this share of their mean."""
    generate_on: str | None = None
    """The device on which Transformers' `generate` is the peer."""


WORKLOADS = {
    "Mixed, 1 at once": Workload(1, 4, 128, 64, 0.75, generate_on="tpu"),
    "Mixed, 8 at once": Workload(8, 16, 128, 64, 0.75),
    "Mixed, 32 at once": Workload(32, 64, 128, 64, 0.75, generate_on="cpu"),
    "7K in, 1K out": Workload(1, 1, 7000, 1000),
    "Conversations": Workload(8, 8),
}


def _write_conversations(path: Path, count: int) -> None:
    """vLLM's benchmark replays a trace, in which equal numbers stand for equal runs of tokens."""
    shared = list(range(_SHARED_TOKENS // _TURN_TOKENS))
    with path.open("w") as trace:
        for turn in range(_TURNS):
            for conversation in range(1, count + 1):
                runs = shared + [1000 * conversation + run for run in range(2 * turn + 1)]
                sizes = {"input_length": len(runs) * _TURN_TOKENS, "output_length": _TURN_TOKENS}
                print(json.dumps({"timestamp": 0, "hash_ids": runs, **sizes}), file=trace)


def _flags(**options: object) -> list[object]:
    """True stands for a flag with no value."""
    pairs = ((f"--{name.replace('_', '-')}", value) for name, value in options.items())
    return [word for pair in pairs for word in pair if word is not True]


def _vllm_client(work: Workload, results: Path) -> list[object]:
    command = ["vllm", "bench", "serve", "--ignore-eos", "--save-result", "--save-detailed"]
    if work.prompt:
        requests = _flags(
            num_prompts=work.requests,
            random_input_len=work.prompt,
            random_output_len=work.output,
            random_range_ratio=work.spread,
        )
    else:
        _write_conversations(trace := results.with_name("trace"), work.requests)
        requests = _flags(
            dataset_name="timed_trace",
            dataset_path=trace,
            no_self_timed=True,
            num_prompts=work.requests * _TURNS,
            timed_trace_chunk_hash_size=_TURN_TOKENS,
        )
    return [*command, *requests, "--result-filename", results]


def _sglang_client(work: Workload, results: Path) -> list[object]:
    command = [sys.executable, "-m", "sglang.benchmark.server_traffic", "--output-details"]
    if work.prompt:
        most = 1 + work.spread
        requests = _flags(
            backend="sglang",
            dataset_name="random-ids",
            tokenize_prompt=True,
            num_prompts=work.requests,
            random_input_len=round(work.prompt * most),
            random_output_len=round(work.output * most),
            random_range_ratio=(1 - work.spread) / most,
        )
    else:
        requests = _flags(
            backend="sglang-oai-chat",
            dataset_name="generated-shared-prefix",
            gsp_num_groups=1,
            gsp_prompts_per_group=work.requests,
            gsp_num_turns=_TURNS,
            gsp_system_prompt_len=_SHARED_TOKENS,
            gsp_question_len=_TURN_TOKENS,
            gsp_output_len=_TURN_TOKENS,
        )
    return [*command, *requests, "--warmup-requests", 0, "--output-file", results]


def _output_of(command: list[object], variables: dict[str, str], given: str = "") -> str:
    arguments, environment = list(map(str, command)), os.environ | variables
    done = subprocess.run(arguments, env=environment, input=given, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr[-4000:]}")
    return done.stdout


@contextlib.contextmanager
def _memory_samples(server: servers.Server) -> Iterator[list[float]]:
    samples, finished = [], threading.Event()

    def watch() -> None:
        while not finished.wait(2):
            samples.append(server.megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        finished.set()
        watcher.join()


def measure(server: servers.Server, name: str) -> Figures:
    work = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder, _memory_samples(server) as samples:
        results = Path(folder, "results.json")
        command = (_vllm_client if server.engine == "vllm" else _sglang_client)(work, results)
        command += "--base-url", server.url, "--model", server.model, "--temperature", 0
        # With one seed, a workload would find the last one's prompts in the cache.
        command += "--max-concurrency", work.concurrency, "--seed", list(WORKLOADS).index(name)
        _output_of(command, {})
        figures: Figures = json.loads(results.read_text())
    if failures := [error for error in figures["errors"] if error]:
        sys.exit(f"{len(failures)} requests of {name!r} failed:\n{failures[0]}")
    return figures | {"megabytes": max(samples)}


def generate_throughput(model: str, dtype: str, work: Workload, served: Figures) -> float:
    script = Path(__file__).with_name("batched_generate.py")
    command = [sys.executable, script, model, dtype, work.generate_on, work.concurrency]
    lengths = json.dumps(list(zip(served["input_lens"], served["output_lens"], strict=True)))
    return float(_output_of(command, _WITHOUT_TPU if work.generate_on == "cpu" else {}, lengths))


def cents_a_million(tokens_a_second: float, dollars_an_hour: float) -> float:
    return 100 * dollars_an_hour / (3600 * tokens_a_second) * 1e6


def _print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{x:.1f}" if isinstance(x, float) else str(x) for x in cells),
        "|",
        flush=True,
    )


def _serve_all(options: argparse.Namespace, names: list[str]) -> dict[str, Figures]:
    served = {}
    with servers.serve(options.engine, options.model, dtype=options.dtype) as server:
        print(next(line for line in server.log().splitlines() if "Warmed up" in line), end="\n\n")
        headings = ["Work", "Output tokens a second", "With the prompts'", "First token, ms"]
        headings += "ms a token", "Peak MB", "Steps that compiled", "Cents a million tokens"
        _print_row(*headings)
        _print_row(*["---"] * len(headings))
        for name in names:
            logged = len(server.log())
            served[name] = figures = measure(server, name)
            total = (sum(figures["input_lens"]) + sum(figures["output_lens"])) / figures["duration"]
            _print_row(
                name,
                figures["output_throughput"],
                total,
                round(figures["median_ttft_ms"]),
                figures["median_tpot_ms"],
                round(figures["megabytes"]),
                server.log()[logged:].count("A step compiled"),
                f"{cents_a_million(total, options.price):.2f}" if options.price else "",
            )
    return served


def _compare(name: str, peer: str, theirs: float, served: Figures) -> None:
    ratio = served["output_throughput"] / theirs
    print(
        f"\n{name}: {peer} gives {theirs:.1f} tokens a second, a ratio of {ratio:.2f}", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["vllm", "sglang"])
    parser.add_argument("work", nargs="*", default=[""], help="text in the workloads' names")
    parser.add_argument("--model", default=servers.MODEL)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--price", type=float, help="of the machine, in dollars an hour")
    parser.add_argument(
        "--against", nargs="*", choices=["generate", "sglang"], default=["generate", "sglang"]
    )
    options = parser.parse_args()
    names = [name for name in WORKLOADS if any(text in name for text in options.work)]
    if not names:
        parser.error(f"the workloads are: {'; '.join(WORKLOADS)}")
    for name, served in _serve_all(options, names).items():
        work = WORKLOADS[name]
        if work.generate_on and "generate" in options.against:
            theirs = generate_throughput(options.model, options.dtype, work, served)
            _compare(name, f"`generate` on {work.generate_on}", theirs, served)
        if work.generate_on == "cpu" and options.engine == "sglang" and "sglang" in options.against:
            flags = _SGLANG_ON_CPU.split()
            with servers.serve(
                "sglang", options.model, flags, _CPU_PEER, dtype=options.dtype
            ) as peer:
                _compare(name, "SGLang on cpu", measure(peer, name)["output_throughput"], served)


if __name__ == "__main__":
    main()
