"""`python -m torch_tpu`, the profiler and the compiler's options."""

import json
import os
import pty
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from jupyter_client.manager import run_kernel
from simulation import machine
from support import FOR_JAX, counting, programs, run_python
from torch import nn

import torch_tpu
from torch_tpu import _hardware
from torch_tpu._tools import doctor, selftest, skills


def tool(*arguments, status=0, **environment):
    merged = {name: str(value) for name, value in (os.environ | environment).items() if value}
    command = [sys.executable, "-m", "torch_tpu", *arguments]
    finished = subprocess.run(command, env=merged, capture_output=True, text=True)
    assert finished.returncode == status, finished.stderr + finished.stdout
    return json.loads(finished.stdout) if "--json" in arguments else finished.stdout


def script(folder, code):
    (folder / "script.py").write_text(textwrap.dedent(code).lstrip())
    return folder / "script.py"


def test_the_selftest_passes_on_the_simulation(tmp_path):
    report = tool("doctor", "--selftest", "--json", **machine.build(tmp_path), **FOR_JAX)
    details = {check["name"]: check["detail"] for check in report["checks"]}
    assert details["start"] == "4 x TPU v6e, 8.0 GiB each"
    assert "libtpu 0.0.50" in details["versions"]
    assert "tpu_custom_call" in details["tuned kernels"], "only a TPU can compile them"
    assert (
        "on the tpu platform" in details["selftest"] and "0 host fallbacks" in details["selftest"]
    )


def test_installing_the_skills_keeps_a_users_changes(tmp_path):
    files = tool("skills", "--json", tmp_path / "my skills")["files"]
    assert len(files) == 3
    for path in map(Path, files):
        assert path.read_text().startswith(f"---\nname: {path.parent.name}\ndescription: ")
    path.write_text("mine")
    with pytest.raises(ValueError, match="has been changed"):
        skills.install_skills(tmp_path / "my skills", force=False)
    assert path.read_text() == "mine"
    skills.install_skills(tmp_path / "my skills", force=True)
    assert path.read_text() != "mine"


def test_the_selftest_can_fail():
    assert "not close" in selftest.problem_with(
        lambda device: torch.tensor(1 + 1e-3 * (device == "tpu"))
    )


def test_the_doctor_gives_a_fix_for_each_conflict(tmp_path, monkeypatch):
    for name in ("torch_tpu", "torch_xla"):
        machine.write(tmp_path / f"{name}-1.0.dist-info/METADATA", f"Name: {name}\nVersion: 1.0\n")
    machine.write(tmp_path / "dev/nvidia0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setenv("TORCH_TPU_CACHE_DIR", str(tmp_path / "dev/nvidia0/cache"))
    monkeypatch.setenv("TORCH_TPU_PLUGIN_PATH", "/absent.so")
    diagnosis = doctor.diagnose(selftest=True)
    assert diagnosis.has_problem
    for words in (
        "uninstall torch-tpu,",
        "uninstall torch-xla",
        "a GPU",
        "set TORCH_TPU_CACHE_DIR",
        "start: RuntimeError: cannot load",
    ):
        assert words in str(diagnosis)


def test_explain_finds_each_cost_at_its_line_and_cache_clears_its_programs(tmp_path):
    path = script(
        tmp_path,
        """
        import sys, torch
        print("noise", sys.argv[1:], torch.cuda.is_available())
        large = torch.ones(1000, 300, device="tpu")
        torch.tpu.synchronize()
        for size in range(20, 24):
            signal = torch.randn(size).to("tpu")
            spectrum = torch.fft.rfft(signal)
            spectrum.cpu()
        torch.linalg.eigvals(large[:3, :3])
        large.to("cuda")
        """,
    )
    cache = {"TORCH_TPU_CACHE_DIR": tmp_path / "cache"}
    report = tool("explain", "--json", path, "--json", status=1, **cache)
    found = {
        (each["kind"], int(each["where"].rpartition(":")[2])): each for each in report["findings"]
    }
    assert {
        ("CUDA call", 2),
        ("compile", 3),
        ("compile", 7),
        ("host fallback", 9),
        ("CUDA call", 10),
    } <= found.keys()
    assert (found["recompile", 7]["count"], found["stall", 8]["count"]) == (3, 4)
    assert found["stall", 8]["source"] == "spectrum.cpu()"
    seconds = [each["seconds"] for each in report["findings"]]
    assert seconds == sorted(seconds, reverse=True)
    assert report["largest_tensors"][0] == {
        "where": f"{path}:3",
        "what": "f32[1000, 300]",
        "bytes": 1200000,
    }

    (folder,) = (tmp_path / "cache").iterdir()
    (folder / "notes.txt").touch()
    assert tool("cache", "--json", **cache)["programs"] >= 5
    assert tool("cache", "--clear", **cache).startswith("Removed")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_compare_names_the_first_difference(tmp_path):
    # The CPU plugin flushes denormals to zero.
    path = script(
        tmp_path,
        """
        import torch
        x = torch.tensor([1e-40, 1.0]).to("tpu") + torch.tensor([0, 1.0]).to("tpu")
        y = torch.tensor([1e-40]).to("tpu").log()
        print((-x).sqrt())
        """,
    )
    first = tool("compare", "--json", path, status=1)["first"]
    assert (first["operator"], first["where"]) == ("aten.log.default", f"{path}:3")


def test_compare_finds_nothing_in_fused_and_padded_training():
    layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(9, 16),
        layer,
        nn.Unflatten(0, (1, 2)),
        nn.Conv2d(2, 2, 3),
        nn.BatchNorm2d(2),
        nn.Dropout(),
    ).to("tpu")
    optimizer = torch.optim.AdamW(model.parameters())
    with torch_tpu.compare(quiet=True) as comparison, counting() as grown:
        for length in (5, 6, 7):
            loss = model(torch.randint(9, (2, length)).to("tpu")).square().mean()
            loss.backward()
            optimizer.step()
            loss.item()
    assert comparison.first is None, str(comparison)
    assert comparison.checked > 3 * grown["launches"] and "dropout" in str(comparison)


SLOW_COMPILE = """
import torch, torch_tpu._progress as progress, interrupted, tqdm
tqdm.tqdm.get_lock()  # Its first use can outlast a compile on a busy machine.
progress._PATIENCE_SECONDS, progress._PERIOD_SECONDS = 0.01, 0.01
for _ in range(3):
    results = interrupted.slow_to_compile(interrupted.fresh_input().to("tpu"))
    results[0].cpu()
"""


@pytest.fixture
def uncached(monkeypatch):
    monkeypatch.setenv("TORCH_TPU_CACHE_MB", "0")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(machine.HERE.parent), prepend=os.pathsep)


def test_the_tools_in_a_notebook(uncached):
    def run(code):
        messages = []
        reply = kernel.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return "".join(message["content"].get("text", "") for message in messages)

    with run_kernel() as kernel:
        assert "torch_tpu: compiling" in run(SLOW_COMPILE)
        run("import torch_tpu\nx = torch.ones(3, device='tpu')")
        assert "(x * 2).sum().item()" in run("with torch_tpu.explain():\n    (x * 2).sum().item()")
        report = run("with torch_tpu.compare():\n    y = x - 2\n    z = y.sqrt() + 1")
        assert "aten.sqrt" in report and "z = y.sqrt() + 1" in report and "NaN" in report


def test_progress_shows_on_a_terminal_and_not_in_a_log(uncached):
    reader, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", SLOW_COMPILE], stderr=terminal, check=True)
    os.write(terminal, b"end")
    assert b"torch_tpu: compiling" in os.read(reader, 1 << 16)
    assert (
        subprocess.run([sys.executable, "-c", SLOW_COMPILE], capture_output=True, check=True).stderr
        == b""
    )


@pytest.mark.sanitized
def test_the_chrome_trace_has_the_device_beside_the_operators(tmp_path):
    activities = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[activities.CPU, activities.TPU]) as profile:
        x = torch.randn(601, 601).to("tpu")
        (x @ x @ x).cpu()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = {
        each["name"]: each
        for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert {"tpu: upload", "tpu: compile", "tpu: launch", "tpu: wait", "aten::mm"} <= events.keys()
    outer, inner = events["aten::copy_"], events["tpu: download"]
    assert outer["ts"] - 1e3 < inner["ts"] < outer["ts"] + outer["dur"] + 1e3
    assert (inner["tid"], inner["args"]["bytes"]) == (outer["tid"], x.nbytes)


def test_a_plugin_without_a_profiler_says_so(tmp_path):
    config = torch.tpu.profiler.TpuProfilerConfig(run_dir=tmp_path)
    activities = [torch.profiler.ProfilerActivity.TPU]
    with (
        pytest.warns(match="has no profiler"),
        torch.profiler.profile(activities=activities, experimental_config=config),
    ):
        torch.ones(1, device="tpu").cpu()


@pytest.mark.sanitized
def test_custom_compiler_options():
    def largest():
        with counting() as grown:
            return torch.maximum(x[0], x[1].neg().sqrt()).isnan().all().item(), grown

    x = torch.ones(2, 64).to("tpu")
    options = {"xla_cpu_enable_fast_min_max": "true", "xla_optimization_level": "O1"}
    assert largest()[0]
    with torch.tpu.compiler.custom_compiler_options(options):
        assert programs(largest()[1]) == 1
    assert programs(largest()[1]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"xla_no_such_flag": "1"}, "xla_no_such_flag"),
        ({"xla_optimization_level": "fast"}, "O0, O1"),
        ({"xla_backend_optimization_level": 1.5}, "a str, bool or int"),
    ],
    ids=str,
)
def test_a_bad_compiler_option_loses_nothing(options, message):
    x = torch.ones(3, device="tpu").add_(1)
    with (
        pytest.raises(Exception, match=message),
        torch.tpu.compiler.custom_compiler_options(options),
    ):
        x.zero_()
    assert x.tolist() == [2, 2, 2]


def test_the_variables_of_googles_package(tmp_path):
    code = "import torch; torch.ones(1, device='tpu').cpu(); print(torch.tpu.eager_mode.name)"
    variables = {"TORCH_TPU_TIER3_COMPILATION_CACHE_ROOT": tmp_path, "TORCH_TPU_CACHE_DIR": None}
    assert run_python(code, TORCH_TPU_DEFER_AND_FUSE="False", **variables) == "DEFER_NEVER"
    assert list(tmp_path.glob("*/program-*"))
    assert run_python(code, TORCH_TPU_LAUNCH_BLOCKING=1).endswith("BLOCKING")
