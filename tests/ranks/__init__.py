"""Cases that every rank of a job runs, as processes under torchrun or as threads of one."""

import ast
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def cases_of(*names):
    """A module stands for its functions whose names begin with `check_`."""
    found = []
    for name in names:
        body = [] if "." in name else ast.parse((HERE / f"{name}.py").read_text()).body
        functions = [node.name for node in body if isinstance(node, ast.FunctionDef)]
        found += [f"{name}.{f}" for f in functions if f.startswith("check_")] or [name]
    return found


def environment(**changes):
    merged = os.environ | {"TORCH_TPU_CPU_DEVICES": None} | changes
    folders = [str(HERE.parent), merged.get("PYTHONPATH")]
    merged["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return {name: str(value) for name, value in merged.items() if value is not None}


def torchrun(size, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return [*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={size}", *arguments]


class Job:
    """Runs the cases once, so that each can be a test of its own."""

    def __init__(self, folder, size, names, on_threads=False, **variables):
        self.folder, self.size = folder, size
        program = ["-m", "ranks", str(folder), *names]
        command = [sys.executable, *program, f"--threads={size}"]
        self.process = subprocess.run(
            command if on_threads else torchrun(size, *program),
            env=environment(TORCH_TPU_CPU_DEVICES=size if on_threads else None, **variables),
            capture_output=True,
            text=True,
            timeout=1200,
        )

    def assert_passed(self, name):
        failures = [path.read_text() for path in self.folder.glob(f"{name}-*")]
        assert not any(failures), max(failures)
        assert len(failures) == self.size, f"it did not run:\n{self.process.stderr[-3000:]}"
