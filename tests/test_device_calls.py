"""torch.tpu and torch.accelerator."""

import gc
import importlib

import pytest
import torch
from simulation import machine
from support import counting, programs, run_python

from torch_tpu import _hardware
from torch_tpu.tpu import properties


def test_the_module_and_its_parts_import_under_torchs_name():
    assert importlib.import_module("torch.tpu") is torch.tpu is torch.get_device_module()
    assert importlib.import_module("torch.tpu.random").manual_seed is torch.tpu.manual_seed


def test_choosing_a_device():
    with torch.accelerator.device_index(1):
        assert torch.tpu.current_device() == 1
        torch.tpu.set_device("tpu:0")
        assert torch.accelerator.current_device_index() == 0
    with torch.tpu.device_of(torch.empty(1, device="tpu:1")):
        assert torch.empty(1, device="tpu").device.index == 1
    assert torch.accelerator.device_count() == 2
    assert torch.bfloat16 in torch.accelerator.get_device_capability()["supported_dtypes"]
    for call in (torch.tpu.set_device, torch.tpu.synchronize, torch.tpu.get_device_name):
        with pytest.raises(RuntimeError, match="there is no tpu:300"):
            call(300)
        with pytest.raises(ValueError, match="expected a tpu device"):
            call("cpu")


def test_the_cpu_plugin_does_not_pose_as_a_chip():
    found = torch.tpu.get_device_properties("tpu:1")
    assert (torch.tpu.get_device_name(), found.version, found.hbm_bytes_per_device) == (
        "cpu",
        None,
        0,
    )
    assert found.total_memory == torch.accelerator.get_memory_info(1)[1] > 0


def test_a_chips_properties_follow_its_pci_id(tmp_path, monkeypatch):
    for index in range(2):
        machine.add_pci_device(tmp_path, index, machine.V7)
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setattr(properties, "platform", lambda: "tpu")
    found = torch.tpu.get_device_properties()
    assert (found.name, found.version) == ("TPU v7", torch.tpu.TpuVersion.V7)
    assert found.hbm_bytes_per_device == 96 << 30
    assert (found.topology(), found.topology(8)) == ("1,1,1,2", "2,2,1,2")
    with pytest.raises(ValueError, match="not 3"):
        found.topology(3)


def test_default_generators_are_the_ones_that_draw():
    def draws():
        return [torch.rand(2, device=f"tpu:{index}").tolist() for index in range(2)]

    torch.tpu.seed_all()
    states, first = torch.tpu.get_rng_state_all(), draws()
    assert first[0] == first[1]
    torch.tpu.set_rng_state_all(states)
    torch.tpu.default_generators[1].manual_seed(5)
    again = draws()
    assert again[0] == first[0] != again[1]
    with torch.tpu.device(1):
        assert torch.tpu.initial_seed() == 5
        torch.tpu.seed()
        assert torch.tpu.initial_seed() != 5


def test_streams_and_events():
    side = torch.tpu.Stream(1, priority=-1)
    start, end = torch.tpu.Event(enable_timing=True), torch.tpu.Event(True)
    with torch.tpu.stream(side):
        assert torch.tpu.current_stream() == torch.accelerator.current_stream(1) == side
        start.record()
        x = torch.ones(2, device="tpu") + 1
        launches = torch.tpu.stats()["launches"]
        side.record_event(end)
        assert torch.tpu.stats()["launches"] > launches
    assert torch.tpu.current_stream(1) == torch.tpu.default_stream(1) != side
    assert torch.tpu.current_device() == 0
    torch.tpu.current_stream(1).wait_event(end)
    x.record_stream(side)
    assert isinstance(end, torch.tpu.Event) and end.query() and start.elapsed_time(end) > 0
    assert x.tolist() == [2, 2]


def test_memory_figures_are_true():
    def figures(*keys):
        return [torch.tpu.memory_stats()[key] for key in keys]

    gc.collect()
    torch.tpu.init()
    torch.tpu.reset_peak_memory_stats(), torch.tpu.reset_accumulated_memory_stats()
    before, (free, _) = torch.tpu.memory_allocated(), torch.tpu.mem_get_info()
    computed, uploaded = torch.ones(1 << 18, device="tpu"), torch.ones(1 << 18).to("tpu")
    assert torch.tpu.memory_allocated() - before == free - torch.tpu.mem_get_info()[0] == 2 << 20
    del computed
    assert torch.tpu.memory_allocated() - before == 1 << 20
    assert torch.tpu.max_memory_allocated() - before == 2 << 20
    assert figures("allocated_bytes.all.freed", "allocation.all.allocated") == [1 << 20, 2]
    assert f"{before + (2 << 20):,}" in torch.tpu.memory_summary()
    uploaded.repeat(4).sort().values.sum().item()
    assert torch.tpu.max_memory_reserved() > torch.tpu.max_memory_allocated() + (2 << 20)
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 50, device="tpu")
    assert figures("num_ooms") == [1]


def test_a_memory_query_leaves_a_failure_to_the_next_call():
    x = torch.ones(4, device="tpu")
    torch.tpu.synchronize()
    x.add_(1)
    torch.tpu.set_per_process_memory_fraction(0)
    assert torch.tpu.get_per_process_memory_fraction() == torch.tpu.mem_get_info()[0] == 0
    torch.tpu.set_per_process_memory_fraction(1)
    with pytest.raises(torch.OutOfMemoryError):
        x.add_(2)
    assert x.tolist() == [1] * 4


def test_precision_reaches_the_programs_of_forward_and_backward(tmp_path):
    # The CPU plugin ignores the precision, so only the programs in the disk cache show it.
    code = f"""
        import pathlib, re, torch

        def precisions():
            torch.tpu.synchronize()
            found = set()
            for entry in pathlib.Path("{tmp_path}").glob("*/program-*"):
                found |= set(re.findall(rb"precision = .([A-Z]+)", entry.read_bytes()))
                entry.unlink()
            return b"+".join(found).decode()

        x = torch.ones(2, 2, device="tpu", requires_grad=True)
        with torch.tpu.precision(torch.tpu.Precision.DEFAULT):
            y = x @ x
            print(precisions(), torch.get_float32_matmul_precision())
            with torch.tpu.precision(torch.tpu.Precision.HIGH):
                y.sum().backward()
        print(precisions())
        y = x @ x
        print(precisions())
    """
    output = run_python(code, TORCH_TPU_CACHE_DIR=tmp_path)
    assert output.split() == ["DEFAULT", "highest", "HIGH", "HIGHEST"]


def test_excess_precision_has_programs_of_its_own():
    x = torch.ones(2).to("tpu")
    new_programs = []
    for allows in (False, True, False):
        with counting() as grown:
            torch.tpu.allow_excess_precision = allows
            assert torch.tpu.allow_excess_precision is allows
            y = x.bfloat16().float() - 3
            torch.tpu.allow_excess_precision = False  # Too late for what is recorded.
        new_programs.append(programs(grown))
    assert (new_programs[1:], y.tolist()) == ([1, 0], [-2, -2])
    with pytest.raises(TypeError, match="True or False"):
        torch.tpu.allow_excess_precision = "no"
