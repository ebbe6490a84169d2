"""Accelerate and Trainer on several ranks follow one CPU process that has the whole batch."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from ranks import environment, torchrun

SCRIPT = str(Path(__file__).with_name("fine_tune.py"))


def accelerate_launch(size, *arguments):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port=29517"]
    return [*launcher, f"--num_processes={size}", *arguments]


def steps_of(command, folder, **variables):
    subprocess.run(command, env=environment(**variables), check=True, timeout=900)
    return torch.tensor(json.loads((folder / "steps.json").read_text()))


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cpu")
    return steps_of([sys.executable, SCRIPT, folder, "cpu", "eager"], folder)


@pytest.mark.parametrize(
    ("launcher", "size", "kind", "mode"),
    [
        (torchrun, 2, "ddp", "eager"),
        (accelerate_launch, 2, "fsdp", "eager"),
        (torchrun, 2, "fsdp", "compiled"),
        (accelerate_launch, 2, "ddp", "compiled"),
        (torchrun, 4, "fsdp", "eager"),
        (accelerate_launch, 4, "ddp", "eager"),
    ],
)
def test_losses_and_gradient_norms(tmp_path, on_cpu, launcher, size, kind, mode):
    command = launcher(size, SCRIPT, tmp_path, kind, mode)
    got = steps_of(command, tmp_path, TORCH_TPU_CPU_DEVICES=size)
    torch.testing.assert_close(got, on_cpu, rtol=1e-3, atol=0)
