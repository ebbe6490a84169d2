"""The commands that the skills name. tests/serving runs those of the server."""

import json
import subprocess
from pathlib import Path

import pytest
from skills import commands_of

EXAMPLE = (Path(__file__).parents[2] / "examples/three_faults.py").read_text()
STEPS = 8


def run(command, folder, code):
    (folder / "script.py").write_text(code)
    return subprocess.check_output(command, shell=True, cwd=folder, text=True)


@pytest.mark.parametrize("command", [c for c in commands_of() if not c.startswith("vllm")])
def test_each_command_works(tmp_path, command):
    printed = run(command, tmp_path, EXAMPLE)
    if "--json" in command:
        assert json.loads(printed).keys() & {"checks", "findings", "first"}
    else:
        assert ("mean loss" if "script.py" in command else "versions") in printed


def test_diagnosing_finds_the_three_faults_and_its_fixes_end_them(tmp_path):
    (explain,) = (command for command in commands_of("tpu-diagnosing") if "explain" in command)

    def faults(code):
        # The skill's table says which findings to act on.
        least = {"CUDA call": 1, "recompile": STEPS // 2, "stall": STEPS, "host fallback": 1}
        findings = json.loads(run(explain, tmp_path, code))["findings"]
        return {
            (f["kind"], f["source"]) for f in findings if f["count"] >= least.get(f["kind"], 99)
        }

    assert faults(EXAMPLE) == {
        ("CUDA call", "torch.cuda.empty_cache()"),
        ("recompile", "loss = model(images).square().mean()"),
        ("stall", "total += loss.item()"),
    }
    fixed = EXAMPLE.replace("cuda", "tpu").replace("16 + step", "16").replace("item()", "detach()")
    assert not faults(fixed)
