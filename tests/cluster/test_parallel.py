"""Every case of tests/ranks, on 2 and 4 ranks, eager and compiled."""

import subprocess
from pathlib import Path

import pytest
from ranks import Job, cases_of, checkpoints, environment, torchrun
from simulation import machine

JOBS = {
    "2 processes": (2, ["training", "pretrained", "counts"], False),
    "4 processes": (4, ["collectives", "faults", "training", "pretrained", "counts"], False),
    "2 processes, compiled": (2, ["--compile", "training", "pretrained", "counts"], False),
    "4 processes, compiled": (4, ["--compile", "training", "pretrained"], False),
    "2 threads": (2, ["collectives", "faults", "training"], True),
    "4 threads": (4, ["training", "counts"], True),
}


@pytest.mark.parametrize("name", JOBS)
def test_cases(tmp_path, name):
    size, arguments, on_threads = JOBS[name]
    job = Job(tmp_path, size, arguments, on_threads)
    for case in cases_of(*(module for module in arguments if module != "--compile")):
        job.assert_passed(case)


def test_collectives_on_the_simulated_tpu(tmp_path):
    job = Job(tmp_path, 4, ["collectives"], True, **machine.build(tmp_path / "machine"))
    for case in cases_of("collectives"):
        job.assert_passed(case)
    assert any("all_to_all" in text for text in machine.logs(tmp_path / "machine", "program"))


def test_a_checkpoint_of_four_ranks_loads_on_two_and_on_the_cpu(tmp_path):
    for size, case in ((4, "checkpoints.save"), (2, "checkpoints.resume")):
        Job(tmp_path, size, [case]).assert_passed(case)
    checkpoints.resume(tmp_path, "cpu")


def test_the_example():
    example = Path(__file__).parents[2] / "examples/data_parallel.py"
    printed = subprocess.check_output(torchrun(2, example), env=environment(), text=True)
    assert float(printed.split()[-1]) < 0.1
