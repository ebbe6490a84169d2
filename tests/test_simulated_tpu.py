"""What only a TPU does, on the simulation. `make test-simulated` runs other tests on it."""

import os
import subprocess
from pathlib import Path

import pytest
from simulation import machine
from support import run_python

from torch_tpu import _hardware, _libtpu

FIRST_USE = """
    import torch
    for _ in range(2):
        try:
            torch.ones(1, device="tpu")
        except RuntimeError as error:
            print(error)
"""


def settings_at_start(root):
    (log,) = machine.logs(root, "start")
    return dict(line.split("=", 1) for line in log.splitlines() if line)


def test_a_whole_host(tmp_path):
    code = """
        import torch
        chip = torch.tpu.get_device_properties(7)
        print(torch.tpu.platform(), torch.tpu.device_count(), chip.name, chip.topology())
        print(chip.hbm_bytes_per_device >> 30, chip.total_memory >> 20)
        x = torch.arange(6.0, device="tpu:7").view(2, 3)
        print((x.to("tpu:1") * torch.ones(2, 1, device="tpu:1")).tolist())
        try:
            [torch.ones(10 << 20, device="tpu").neg().sum().item() for _ in range(3)]
            kept = [torch.ones(10 << 20, device="tpu") for _ in range(3)]
            torch.tpu.synchronize()
        except torch.OutOfMemoryError:
            print("full after", len(kept))
    """
    environment = machine.build(tmp_path, machine.V7, 8, memory=100 << 20)
    user = {"LIBTPU_INIT_ARGS": "--mine=1", "TPU_PREMAPPED_BUFFER_SIZE": 4096}
    assert run_python(code, **environment, **user).splitlines() == [
        "tpu 8 TPU v7 2,2,1,2",
        "96 100",
        "[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]",
        "full after 3",
    ]
    started = settings_at_start(tmp_path)
    assert started["LIBTPU_INIT_ARGS"] == "--mine=1 --xla_tpu_use_enhanced_launch_barrier=false"
    assert (started["ml_framework_name"], started["premapped_buffer_size"]) == (
        "torch-tpu-c",
        "4096",
    )
    assert not {"TPU_VISIBLE_CHIPS", "TPU_PROCESS_BOUNDS"} & started.keys()


def test_chips_may_be_chosen_after_the_import(tmp_path):
    code = """
        import os, torch
        print(torch.tpu.device_count())
        torch.ones(1, requires_grad=True).backward()
        os.environ["TPU_VISIBLE_DEVICES"] = " 2, 3"
        print(torch.tpu.device_count(), torch.accelerator.device_count())
        x = torch.ones(1, device="tpu:1", requires_grad=True)
        (x * 2).backward()
        assert os.environ.pop("TPU_VISIBLE_DEVICES") == " 2, 3"
        assert "TPU_VISIBLE_CHIPS" not in os.environ, "a child would inherit it"
        print(x.grad.item(), torch.tpu.device_count())
    """
    user = {
        "LIBTPU_INIT_ARGS": "--xla_tpu_use_enhanced_launch_barrier=true",
        "TPU_HOST_BOUNDS": "7",
    }
    assert run_python(code, **machine.build(tmp_path), **user).split() == [
        "4",
        "2",
        "2",
        "2.0",
        "2",
    ]
    expected = {"TPU_VISIBLE_CHIPS": "2,3", "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,2,1"} | user
    assert expected.items() <= settings_at_start(tmp_path).items()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setattr(os, "environ", {})
    return tmp_path


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"TPU_VISIBLE_CHIPS": "4"}, "different numbers from 0 to 3"),
        ({"TPU_VISIBLE_CHIPS": "1,1"}, "different numbers"),
        ({"TPU_VISIBLE_DEVICES": "all"}, "TPU_VISIBLE_DEVICES is 'all'"),
        ({"TPU_VISIBLE_DEVICES": "0", "TPU_VISIBLE_CHIPS": "1"}, "differ: unset one"),
        ({"TPU_VISIBLE_CHIPS": "0,1,2"}, "3 devices of a TPU v6e form no topology"),
        ({"TPU_PREMAPPED_BUFFER_SIZE": "1G"}, "a number of bytes"),
    ],
    ids=str,
)
def test_bad_variables_are_named(variables, message, root):
    machine.build(root, release=None)
    os.environ.update(variables)
    with pytest.raises(RuntimeError, match=message):
        _libtpu.prepared().__enter__()


@pytest.mark.parametrize("pci_id", _hardware._CHIPS)
def test_one_device_of_each_chip(pci_id, root):
    machine.build(root, pci_id, release=None)
    os.environ["TPU_VISIBLE_CHIPS"] = "3"
    parts = 4 if pci_id in (machine.V7, "0x0083") else 3
    with _libtpu.prepared():
        assert os.environ["TPU_CHIPS_PER_PROCESS_BOUNDS"].split(",") == ["1"] * parts


def test_device_files_that_are_missing_or_forbidden(root, monkeypatch):
    machine.build(root, devices=2, release=None)
    (root / "dev/vfio/0").unlink()
    assert [device.file.name for device in _hardware.tpu_devices()] == ["1"]
    monkeypatch.setattr(os, "access", lambda *_: False)  # The tests may run as root.
    with pytest.raises(RuntimeError, match=r"may not open .*vfio/1: sudo chmod"):
        _libtpu.prepared().__enter__()
    (root / "dev/vfio/1").unlink()
    with pytest.raises(RuntimeError, match="--device"):
        _libtpu.prepared().__enter__()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"release": None}, "libtpu is missing: pip install"),
        ({"release": "0.0.9"}, "libtpu 0.0.9 is too old: pip install 'libtpu>=0.0.50'"),
        ({"pci_id": "0x005e"}, "older than v5e"),
    ],
    ids=str,
)
def test_a_tpu_that_cannot_be_used_is_an_error(options, message, tmp_path):
    assert run_python(FIRST_USE, **machine.build(tmp_path, **options)).count(message) == 2


def test_a_held_chip_names_its_holder(tmp_path):
    environment = machine.build(tmp_path)
    failure = "TPU initialization failed: open(/dev/vfio/1): Device or resource busy"
    with (
        (tmp_path / "dev/vfio/1").open() as chip,
        subprocess.Popen(["sleep", "60"], stdin=chip) as holder,
    ):
        chip.close()
        output = run_python(FIRST_USE, **environment, SIMULATED_FAILURE=failure)
        holder.kill()
    assert output.count(f"held by the process {holder.pid} (sleep)") == 2
    assert len(machine.logs(tmp_path, "start")) == 1


def test_wide_floats_keep_every_bit_and_compute_on_the_host(tmp_path):
    code = """
        import torch
        for dtype in (torch.float64, torch.complex128):
            want = torch.randn(3, 4, dtype=dtype) * 1e300
            x = want.to("tpu")
            for each in (x, want):
                each[1, ::2] = each[0, 1::2].clone()
                each[2].mul_(0.3)
            assert torch.equal(x.t().contiguous().cpu(), want.t())
            assert torch.equal((x / 1e300).cfloat().cpu(), (want / 1e300).cfloat())
        before = torch.tpu.stats()["host_fallbacks"]
        total = torch.full((3,), 0.1, device="tpu").sum(dtype=torch.float64)
        assert total.item() == torch.full((3,), 0.1).sum(dtype=torch.float64).item()
        print(torch.tpu.stats()["host_fallbacks"] > before > 0)
    """
    assert run_python(code, **machine.build(tmp_path)) == "True"


def test_a_program_with_thousands_of_arguments(tmp_path):
    code = """
        import torch
        parts = [torch.full((2,), index).to("tpu") for index in range(2100)]
        print(torch.cat(parts).tolist() == [index // 2 for index in range(4200)])
    """
    assert run_python(code, **machine.build(tmp_path)) == "True"
    assert (
        max(text.partition("->")[0].count("%") for text in machine.logs(tmp_path, "program")) > 2000
    )


def test_the_profile_for_xprof(tmp_path):
    script = tmp_path / 'my "model\\.py'
    script.write_text(
        "import torch, torch.tpu.profiler as profiler\n"
        "options = {'worker_rank': '3', 'experimental_options': {'mode': 'x'}}\n"
        f"config = profiler.TpuProfilerConfig(run_dir={str(tmp_path)!r}, **options)\n"
        "with torch.autograd.profiler.profile(use_device='tpu', experimental_config=config):\n"
        "    x = torch.ones(2, 3, device='tpu')\n"
        "    y = x.tanh()\n"
        "x.sin().cpu()\n"
    )
    code = f"import runpy; runpy.run_path({str(script)!r})"
    run_python(code, **machine.build(tmp_path), TORCH_TPU_XPROF_SESSION_ID="run")
    (trace,) = tmp_path.glob("plugins/profile/run/*_3.xplane.pb")
    assert trace.read_bytes() == b"\x0a\x0f\x12\x0d/device:TPU:0"
    assert machine.logs(tmp_path, "profiler")[0].startswith("\x10\x02\x18\x01")
    located, plain = machine.logs(tmp_path, "program")
    (line,) = (line for line in located.splitlines() if "tanh" in line)
    assert line.endswith('/my \\22model\\5C.py":6:0)') and "loc(" not in plain


def test_the_main_job(tmp_path):
    example = Path(__file__).parents[1] / "examples/generate.py"
    code = f"""
        import runpy, sys
        sys.argv = ["generate.py", "--prompt=What is the capital of France?", "--max-new-tokens=8"]
        runpy.run_path({str(example)!r}, run_name="__main__")
    """
    output = run_python(code, **machine.build(tmp_path), TORCH_TPU_HOST_FALLBACK="error")
    assert "Paris" in output and "on the tpu platform" in output
