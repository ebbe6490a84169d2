"""Checks every architecture and pipeline, each in its own process, and writes docs/models.md."""

import argparse
import gc
import importlib
import json
import multiprocessing.connection
import os
import random
import re
import signal
import time
import traceback
import warnings
from pathlib import Path

import torch

from models import architectures, pipelines, records, report

FOLDER = Path("build/sweep-models")
# In CPU time, so that a busy machine changes no verdict. A process that hangs uses none.
SECONDS_TO_SHRINK, SECONDS_TO_COMPARE, SECONDS_TO_HANG = 30, 300, 3600
SHARED_MODULES = """
    torch._inductor.compile_fx torch._functorch.partitioners torch._dynamo.backends.common
    torch.fx.passes._tensorify_python_scalars torch.distributed.tensor torch.distributed.fsdp
    torch_tpu._compile transformers.modeling_utils transformers.generation.utils
"""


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
    signal.alarm(SECONDS_TO_HANG)
    signal.signal(signal.SIGPROF, run_out_of_time)
    outcome, specimen = {}, None
    if name not in pipelines.MAKERS:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_TO_SHRINK)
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
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_TO_COMPARE)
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
        '"""Run from the repository\'s root, with PYTHONPATH=tests:build/vision."""\n\n'
        f"from models.sweep import check\n\ncheck({name!r}, {mode!r})\n"
    )


def path_for(name, mode):
    return FOLDER / mode / f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)}.json"


def record(name, mode, outcome):
    script = path_for(name, mode).with_suffix(".py")
    script.unlink(missing_ok=True)
    if outcome["verdict"] in ("wrong", "out of time"):
        write_reproduction(script, name, mode)
    why = " ".join(outcome.get("why", "").split())[:160]
    print(f"{name}, {mode}: {outcome['verdict']} in {outcome.get('seconds')} s {why}", flush=True)
    lasting = {key: each for key, each in outcome.items() if key not in ("trace", "seconds")}
    records.add(mode, name, lasting | ({"why": why} if why else {}))


def sweep_one(name, mode):
    known = records.current("eager").get(name, {}) if mode != "eager" else {}
    outcome = known if known.get("verdict") == "left out" else outcome_of(name, mode)
    path_for(name, mode).write_text(json.dumps(outcome | {"seconds": round(time.process_time())}))


def outcome_at_exit(code, case):
    if code == -signal.SIGPROF:
        return {"verdict": "out of time", "why": f"over {SECONDS_TO_COMPARE} s"}
    if code:
        return {"verdict": "wrong", "why": f"it exited with {code}"}
    return json.loads(path_for(*case).read_text())


def sweep(cases, jobs):
    """Gives each case a process, which may crash or be ended."""
    running = {}
    while cases or running:
        while cases and len(running) < jobs:
            case = cases.pop(0)
            path_for(*case).parent.mkdir(parents=True, exist_ok=True)
            process = multiprocessing.get_context("fork").Process(target=sweep_one, args=case)
            process.start()
            running[process.sentinel] = process, case
        for sentinel in multiprocessing.connection.wait(running):
            process, case = running.pop(sentinel)
            process.join()
            record(*case, outcome_at_exit(process.exitcode, case))


def prepare_to_fork():
    """Each process would import these, and its garbage collector would keep walking them."""
    for name in SHARED_MODULES.split():
        importlib.import_module(name)
    gc.freeze()
    gc.set_threshold(100_000)


def main():
    # In this order, a run that is cut short is a fair sample.
    shuffled = random.Random(0).sample(architectures.NAMES, len(architectures.NAMES))
    everything = [*pipelines.MAKERS, *shuffled]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only names that match this")
    parser.add_argument("--modes", nargs="*", choices=records.MODES, default=records.MODES)
    parser.add_argument("--resume", action="store_true", help="skip what has an outcome")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    done = {mode: records.current(mode) if options.resume else {} for mode in options.modes}
    wanted = [
        (name, mode)
        for mode in options.modes
        for name in everything
        if re.search(options.pattern, name) and name not in done[mode]
    ]
    prepare_to_fork()
    try:
        sweep(wanted, options.jobs)
    finally:
        Path("docs/models.md").write_text(report.page())


if __name__ == "__main__":
    main()
