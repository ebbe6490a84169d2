"""Checks every architecture and pipeline, each in its own process, and writes docs/models.md."""

import argparse
import json
import multiprocessing
import os
import random
import re
import signal
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
import torch._inductor.compile_fx  # Imported once, for every process that is forked.

from models import architectures, pipelines, report

FOLDER = Path("build/sweep-models")
MODES = ("eager", "compiled")
SECONDS_TO_SHRINK, SECONDS_TO_COMPARE = 30, 200


def check(name, mode):
    """Raises at the first difference from the CPU."""
    if name in pipelines.MAKERS:
        pipelines.compare(name, mode == "compiled")
    else:
        architectures.compare(architectures.specimen_of(name), mode == "compiled")


class OutOfTime(BaseException):
    pass


def run_out_of_time(*_):
    raise OutOfTime("it took too long")


def fails_compiled_on_the_cpu(specimen):
    try:
        architectures.compare(specimen, True, "cpu", "aot_eager")
    except Exception:
        return True
    return False


def agreeing_dtype(specimen, is_compiled):
    """With random weights, rounding can flip a ReLU or a choice, or grow from layer to layer."""
    try:
        architectures.compare(specimen, is_compiled)
    except architectures.Differs:
        architectures.compare(specimen, is_compiled, dtype=torch.float64)
        return "float64"
    return "float32"


def outcome_of(name, mode):
    torch.set_num_threads(1)
    signal.signal(signal.SIGALRM, run_out_of_time)
    outcome, specimen = {}, None
    if name not in pipelines.MAKERS:
        signal.alarm(SECONDS_TO_SHRINK)
        try:
            specimen = architectures.specimen_of(name)
        except (architectures.LeftOut, OutOfTime) as error:
            return {"verdict": "left out", "why": str(error), "trace": traceback.format_exc()}
        kind = type(specimen.model).__name__
        outcome = {
            "class": kind,
            "inputs": specimen.kinds,
            "generates": specimen.generates,
            "has gradients": specimen.has_gradients,
        }
    # A handler would wait for the end of a backward pass.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS_TO_COMPARE)
    try:
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            if specimen:
                outcome["dtype"] = agreeing_dtype(specimen, mode == "compiled")
            else:
                pipelines.compare(name, mode == "compiled")
    except Exception as error:
        is_not_ours = mode == "compiled" and specimen and fails_compiled_on_the_cpu(specimen)
        why = f"{type(error).__name__}: {error}"
        verdict = "left out" if is_not_ours else "wrong"
        return outcome | {"verdict": verdict, "why": why, "trace": traceback.format_exc()}
    on_host = (re.match(r"aten::(\S+) runs on the host", str(each.message)) for each in warned)
    return outcome | {"verdict": "right", "on the host": [each[1] for each in on_host if each]}


def write_reproduction(path, name, mode):
    path.write_text(
        '"""Run from the repository\'s root, with PYTHONPATH=tests."""\n\n'
        f"from models.sweep import check\n\ncheck({name!r}, {mode!r})\n"
    )


def path_for(name, mode):
    return FOLDER / mode / f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)}.json"


def isolated_outcome(name, mode):
    eager = path_for(name, "eager")
    known = json.loads(eager.read_text()) if mode != "eager" and eager.exists() else {}
    if known.get("verdict") == "left out":
        return known
    began = time.monotonic()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(outcome_of, name, mode).result()
        except BrokenProcessPool:
            is_late = time.monotonic() - began > SECONDS_TO_COMPARE
            return {"verdict": "out of time" if is_late else "wrong", "why": "its process ended"}


def sweep_one(name, mode):
    began = time.monotonic()
    outcome = isolated_outcome(name, mode)
    path = path_for(name, mode)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(outcome | {"name": name}))
    path.with_suffix(".py").unlink(missing_ok=True)
    if outcome["verdict"] in ("wrong", "out of time"):
        write_reproduction(path.with_suffix(".py"), name, mode)
    why = " ".join(outcome.get("why", "").split())[:160]
    print(
        f"{name}, {mode}: {outcome['verdict']} in {time.monotonic() - began:.0f} s {why}",
        flush=True,
    )


def main():
    # In this order, a run that is cut short is a fair sample.
    shuffled = random.Random(0).sample(architectures.NAMES, len(architectures.NAMES))
    everything = [*pipelines.MAKERS, *shuffled]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only names that match this")
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    parser.add_argument("--resume", action="store_true", help="skip what has an outcome")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    wanted = [
        (name, mode)
        for mode in options.modes
        for name in everything
        if re.search(options.pattern, name)
        and not (options.resume and path_for(name, mode).exists())
    ]
    with ThreadPoolExecutor(options.jobs) as threads:
        list(threads.map(lambda case: sweep_one(*case), wanted))
    outcomes = {
        mode: {
            name: json.loads(path_for(name, mode).read_text())
            for name in everything
            if path_for(name, mode).exists()
        }
        for mode in MODES
    }
    Path("docs/models.md").write_text(report.page(architectures.NAMES, pipelines.MAKERS, outcomes))


if __name__ == "__main__":
    main()
