import contextlib
import os
import subprocess
import sys
import textwrap

import torch

# JAX reads the same variable, and aborts on this flag, which only the older plugin has.
FOR_JAX = {
    "XLA_FLAGS": os.getenv("XLA_FLAGS", "").replace("--xla_cpu_use_fusion_emitters=false", "")
}


@contextlib.contextmanager
def counting():
    """Yields a dict that afterwards holds how much each counter grew."""
    torch.tpu.synchronize()
    before = torch.tpu.stats()
    grown = {}
    yield grown
    torch.tpu.synchronize()
    grown.update({name: value - before[name] for name, value in torch.tpu.stats().items()})


def programs(grown):
    """New programs, whether compiled here or by another worker."""
    return grown["compiles"] + grown["disk_cache_hits"]


def start_python(code, **environment):
    """None removes a variable."""
    merged = {
        name: str(value) for name, value in (os.environ | environment).items() if value is not None
    }
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=merged,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process):
    """Returns what it printed, and what it wrote to stderr."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip(), errors


def run_python(code, **environment):
    return finish(start_python(code, **environment))[0]


def assert_like_cpu(program, **tolerances):
    """`program` takes a device, and returns tensors in any nesting."""
    torch.manual_seed(0)
    want = program("cpu")
    torch.manual_seed(0)
    with counting() as grown:
        got = program("tpu")
    torch.testing.assert_close(got, want, check_device=False, equal_nan=True, **tolerances)
    return grown
