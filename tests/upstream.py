"""Runs the offline tests of PEFT's and Accelerate's source distributions on the CPU, then on tpu.

It is also the pytest plugin of those runs, which picks the tests and writes down what passed.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import zlib
from importlib.metadata import version
from pathlib import Path

FOLDER = Path("build/upstream").resolve()
LIBRARIES = ("accelerate", "peft")
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "WANDB_MODE": "offline"}
DEVICES = {"cpu": {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}, "tpu": {}}


def pytest_collection_modifyitems(items):
    """Drops tests without a report, so that a sample is quick."""
    job = json.loads(Path(os.environ["UPSTREAM_JOB"]).read_text())
    only = job["only"] and set(job["only"])
    items[:] = [
        item
        for item in items
        if zlib.crc32(item.nodeid.encode()) % job["every"] == 0
        and (not only or item.nodeid in only)
    ]


def pytest_runtest_logreport(report):
    # A class's teardown is charged to whichever of its tests ran last.
    is_verdict = report.when == "call" or (report.when == "setup" and not report.passed)
    if is_verdict and "PYTEST_XDIST_WORKER" not in os.environ:
        with Path(os.environ["UPSTREAM_LOG"]).open("a") as log:
            print(
                json.dumps([report.nodeid, report.outcome, report.longreprtext[-1500:]]), file=log
            )


def fetch(library):
    source = FOLDER / f"{library}-{version(library)}"
    if not source.exists():
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", FOLDER]
        subprocess.run([*pip, "--no-binary", library, f"{library}=={version(library)}"], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(FOLDER, filter="data")
        (source / "tests/__init__.py").touch()
    return source


def outcomes(source, device, every, only=None):
    job, log = source / f"{device}-job.json", source / f"{device}.jsonl"
    job.write_text(json.dumps({"every": every, "only": only}))
    log.write_text("")
    files = sorted({test.partition("::")[0] for test in only}) if only else ["tests"]
    inherited = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    plugin = {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).resolve().parent), *inherited]),
        "UPSTREAM_JOB": str(job),
        "UPSTREAM_LOG": str(log),
    }
    options = [
        "-p",
        "upstream",
        "--rootdir=.",
        "-o",
        "addopts=",
        "-n",
        "auto",
        "--continue-on-collection-errors",
    ]
    with (source / f"{device}.txt").open("w") as output:
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=short", *options, *files],
            cwd=source,
            env=os.environ | OFFLINE | DEVICES[device] | plugin,
            stdout=output,
            stderr=output,
        )
    return {test: outcome for test, outcome, _ in map(json.loads, log.read_text().splitlines())}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES)
    parser.add_argument("--every", type=int, default=1, help="take one test in this many")
    options = parser.parse_args()
    for library in options.libraries:
        source = fetch(library)
        on_cpu = outcomes(source, "cpu", options.every)
        passing = [test for test, outcome in on_cpu.items() if outcome == "passed"]
        if not passing:
            sys.exit(f"no test of {library} passed on the CPU: see {source / 'cpu.txt'}")
        on_tpu = outcomes(source, "tpu", options.every, passing)
        others = {
            test: on_tpu.get(test, "not run") for test in passing if on_tpu.get(test) != "passed"
        }
        for test, outcome in others.items():
            print(outcome, test)
        skipped = sum(outcome == "skipped" for outcome in others.values())
        passed = len(passing) - len(others)
        print(
            f"{source.name}: {len(passing)} pass on the CPU, and {skipped} of them skip on tpu. "
            f"Of the rest, {passed} pass: {passed / (len(passing) - skipped):.1%}"
        )


if __name__ == "__main__":
    main()
