"""PyTorch's operator and foreach databases, on tpu and on the CPU. --all-samples runs them all."""

import random
from functools import partial

import opinfo
import pytest
import sweep_report
import torch
from comparison import JUDGED_IN_FLOAT64
from exceptions import DIFFERS, ON_HOST, expected

# The share of entries that a sample draws in each dtype, and how many checks of each.
SAMPLED_SHARES = dict.fromkeys(opinfo.DTYPES, 0.05) | {"float32": 1}
SAMPLED_CHECKS = 2


def pytest_generate_tests(metafunc):
    if "op" not in metafunc.fixturenames:
        return
    sweeps = metafunc.config.getoption("--all-samples")
    draw = random.Random(0)
    cases = [
        pytest.param(
            op,
            dtype,
            id=f"{op.full_name}-{dtype}",
            marks=[pytest.mark.sanitized] * (dtype == "float32" and index % 8 == 0)
            + [pytest.mark.simulated] * (index % 8 == 1),
        )
        for dtype in opinfo.DTYPES
        for index, op in enumerate(opinfo.entries(getattr(torch, dtype)))
        if sweeps or draw.random() < SAMPLED_SHARES[dtype]
    ]
    metafunc.parametrize(("op", "dtype"), cases)


def host_fallbacks():
    return torch.tpu.stats()["host_fallbacks"]


def test_entry(op, dtype, sweeps):
    checks = list(opinfo.checks(op, getattr(torch, dtype)))
    if not sweeps:
        checks = random.Random(op.full_name).sample(checks, min(SAMPLED_CHECKS, len(checks)))
    # For each kind of exception, the first instance in each kind of check.
    found = {DIFFERS: {}, ON_HOST: {}}
    JUDGED_IN_FLOAT64.clear()
    for check, sample in checks:
        name, before = check.__name__.removeprefix("check_"), host_fallbacks()
        if failure := opinfo.failure_of(check, op, sample):
            found[DIFFERS].setdefault(name, failure)
        # On a TPU, whatever needs float64 runs there.
        if host_fallbacks() > before and torch.tpu.platform() != "tpu":
            found[ON_HOST].setdefault(name, sample.summary())
    if sweeps:
        sweep_report.note(
            op, dtype, len(checks), found | {sweep_report.JUDGED: len(JUDGED_IN_FLOAT64)}
        )
    if not checks:
        pytest.skip("it has no dense samples")
    for kind, instances in found.items():
        allowed = expected(kind, op.full_name, dtype)
        for name, instance in instances.items():
            assert name in allowed, f"{kind} in {name}: {instance}"
        assert instances or not (sweeps and allowed), f"it no longer {kind}: remove its exception"


@pytest.mark.parametrize("dtype", [torch.int32, torch.float16], ids=str)
def test_an_out_of_another_dtype_is_filled_or_refused_as_on_the_cpu(dtype):
    failures = [
        (op.full_name, failure)
        for op in opinfo.entries(torch.float32)
        if opinfo.takes_out(op)
        for sample in opinfo.samples(op, torch.float32)[:1]
        if (failure := opinfo.failure_of(partial(opinfo.check_out, dtype=dtype), op, sample))
    ]
    assert not failures
