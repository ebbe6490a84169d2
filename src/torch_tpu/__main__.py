"""Tools for the tpu device."""

import argparse
import contextlib
import dataclasses
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import torch_tpu

_WATCHERS = {
    "explain": "run a script, and list the lines that compiled, stalled or left the device",
    "compare": "run a script, and name the first operator that differs from the CPU or gives NaN",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m torch_tpu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        command.add_argument(
            "--json", action="store_true", help="print JSON, and nothing else on stdout"
        )
        return command

    doctor = add("doctor", "check the installation, and say how to fix each problem")
    doctor.add_argument(
        "--selftest", action="store_true", help="also compare with the CPU, for about a minute"
    )
    for name, summary in _WATCHERS.items():
        watcher = add(name, summary)
        watcher.add_argument("script", type=Path)
        watcher.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    add("cache", "show the disk cache").add_argument(
        "--clear", action="store_true", help="empty it"
    )
    skills = add("skills", "install the skills for coding agents into a project")
    skills.add_argument(
        "folder", type=Path, nargs="?", default=".agents/skills", help="default: %(default)s"
    )
    skills.add_argument("--force", action="store_true", help="replace those that differ")
    return parser


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also that of C code and of child processes."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _watch(options: argparse.Namespace) -> tuple[Any, int]:
    """A script that fails still gets its report."""
    sys.argv = [str(options.script), *options.arguments]
    sys.path[0] = str(options.script.resolve().parent)
    report, status = None, 0
    try:
        with getattr(torch_tpu, options.command)(quiet=True) as report:
            try:
                runpy.run_path(str(options.script), run_name="__main__")
            except SystemExit as stop:
                status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
                print(end=f"{stop.code}\n" if isinstance(stop.code, str) else "", file=sys.stderr)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        status = 1
    return report, status or int(getattr(report, "first", None) is not None)


def _run(options: argparse.Namespace) -> tuple[Any, int]:
    from torch_tpu._tools import cache, doctor, skills

    if options.command == "doctor":
        diagnosis = doctor.diagnose(options.selftest)
        return diagnosis, int(diagnosis.has_problem)
    if options.command == "cache":
        return cache.cache_use(options.clear), 0
    if options.command == "skills":
        return skills.install_skills(options.folder, options.force), 0
    if not options.script.is_file():
        raise ValueError(f"there is no script {options.script}")
    if not (hasattr(torch, "tpu") and torch.tpu.is_available()):
        raise ValueError("the tpu device is not loaded: `python -m torch_tpu doctor` says why")
    return _watch(options)


def main() -> int:
    options = _parser().parse_args()
    try:
        with _stdout_to_stderr() if options.json else contextlib.nullcontext():
            report, status = _run(options)
    except (ValueError, OSError) as error:
        sys.exit(f"torch_tpu: {error}")
    print(json.dumps(dataclasses.asdict(report), indent=2) if options.json else report)
    return status


if __name__ == "__main__":
    sys.exit(main())
