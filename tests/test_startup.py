"""Loading and settings."""

import importlib.metadata
from pathlib import Path

import pytest
import torch
from simulation import machine
from support import finish, run_python, start_python

from torch_tpu import _hardware, _loader, _settings

# CPU code must be unharmed by whatever keeps the device from starting.
FIRST_USE = """
    import torch
    torch.manual_seed(0)
    net = torch.nn.Linear(2, 2)
    net(torch.ones(2)).sum().backward()
    torch.optim.AdamW(net.parameters()).step()
    for use in (lambda: torch.ones(1, device="tpu"), lambda: torch.ones(1).to("tpu")):
        try:
            use()
        except RuntimeError as error:
            print(error)
"""


def first_use_error(prelude="", **environment):
    first, second = run_python(f"\n    {prelude}{FIRST_USE}", **environment).splitlines()
    assert first == second
    return first


def test_import_starts_nothing():
    code = """
        import os, torch
        torch.manual_seed(0)
        assert torch.tpu.is_available() and torch.accelerator.current_accelerator().type == "tpu"
        torch.tpu.get_rng_state(), torch.tpu.stats(), torch.tpu.synchronize()
        torch.tpu.memory_summary(), torch.tpu.Stream(), torch.tpu.seed(), torch.ones(1).pin_memory()
        print(torch.tpu.is_initialized(), "xla_cpu_pjrt" in open("/proc/self/maps").read())
        torch.tpu.init()
        print(torch.tpu.is_initialized(), "xla_cpu_pjrt" in open("/proc/self/maps").read())
    """
    assert run_python(code).split() == ["False", "False", "True", "True"]


def test_no_tpu_and_a_host_fallback_are_each_said_once():
    code = """
        import torch_tpu, torch
        for _ in range(2):
            torch.linalg.eigvals(torch.ones(2, 2, device="tpu")).cpu()
        print(torch.tpu.platform(), torch.tpu.stats()["host_fallbacks"])
    """
    output, errors = finish(start_python(code, TORCH_TPU_PLATFORM=None))
    assert output == "cpu 2"
    assert errors.count("has no TPU") == errors.count("runs on the host") == 1


def test_a_host_fallback_can_be_an_error():
    code = """
        import torch
        x = torch.full((1,), 3.0, dtype=torch.cfloat, device="tpu")
        try:
            torch.linalg.eigvals(torch.ones(1, 1, device="tpu"), out=x)
        except RuntimeError as error:
            print(error, x.tolist())
    """
    output = run_python(code, TORCH_TPU_HOST_FALLBACK="error")
    assert "eigvals" in output
    assert output.endswith("TORCH_TPU_HOST_FALLBACK is 'error' [(3+0j)]")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        (
            "TORCH_TPU_PLATFORM",
            "tup",
            "TORCH_TPU_PLATFORM is 'tup', and must be one of: cpu, cuda, tpu",
        ),
        ("TORCH_TPU_PLATFORM", "tpu", "this machine has no TPU"),
        ("TORCH_TPU_CPU_DEVICES", "two", "TORCH_TPU_CPU_DEVICES is 'two'"),
        (
            "TORCH_TPU_PLUGIN_PATH",
            "/absent/plugin.so",
            "/absent/plugin.so: cannot open shared object",
        ),
        ("TORCH_TPU_PLUGIN_PATH", __file__, "invalid ELF header"),
        (
            "TORCH_TPU_PLUGIN_PATH",
            Path(torch.__file__).parent / "lib/libc10.so",
            "without GetPjrtApi",
        ),
    ],
)
def test_a_bad_setting_raises_at_first_use(variable, value, message):
    assert message in first_use_error(**{variable: value})


def test_a_truncated_plugin(tmp_path):
    with _settings.plugin_path("cpu").open("rb") as whole:
        (tmp_path / "plugin.so").write_bytes(whole.read(1 << 20))
    assert "truncated" in first_use_error(TORCH_TPU_PLUGIN_PATH=tmp_path / "plugin.so")


def test_a_missing_plugin():
    error = first_use_error("import sys; sys.modules['xla_plugins'] = None")
    assert "pip install xla-cpu-pjrt" in error


def test_another_pytorch_version():
    prelude = "import torch, torch_tpu._loader as l; torch.__version__ = '2.12.1+cpu'; l.load()"
    error = first_use_error(prelude, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    assert (
        f"built for PyTorch {torch.__version__.split('+')[0]}, but this is PyTorch 2.12.1" in error
    )


def test_the_package_requires_the_pytorch_of_its_build():
    assert f"torch=={torch.__version__.split('+')[0]}" in importlib.metadata.requires("torch-tpu-c")


def test_settings_as_people_type_them(monkeypatch):
    monkeypatch.setenv("TORCH_TPU_PLATFORM", " CPU\r")
    monkeypatch.setenv("TORCH_TPU_CACHE_DIR", "~/my cache ")
    monkeypatch.setenv("TORCH_TPU_CACHE_MB", "")
    assert _settings.platform() == "cpu"
    assert _settings.cache_folder() == Path.home() / "my cache"
    monkeypatch.setenv("TORCH_TPU_CACHE_MB", "0")
    assert _settings.cache_folder() is None


@pytest.mark.parametrize(
    ("pci_devices", "has_gpu", "requested", "expected"),
    [
        ([], False, "", "cpu"),
        (["0x0042"], False, "", "cpu"),
        (["0x006f"], True, "", "tpu"),
        ([], True, "", None),
        ([], True, "cuda", "cuda"),
    ],
)
def test_which_platform_appears(pci_devices, has_gpu, requested, expected, tmp_path, monkeypatch):
    for index, device in enumerate(pci_devices):
        machine.add_pci_device(tmp_path, index, device)
    (tmp_path / "dev").mkdir(exist_ok=True)
    if has_gpu:
        (tmp_path / "dev/nvidia0").touch()
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setenv("TORCH_TPU_PLATFORM", requested)
    assert (_settings.platform() if _loader._is_wanted() else None) == expected


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, 3), ("2", 1), ("2,0,7,1", 2), ("GPU-8932f937,GPU-1b2c3d4e", 2)]
)
def test_cuda_has_the_visible_gpus(visible, expected, tmp_path, monkeypatch):
    (tmp_path / "dev").mkdir()
    for name in ("nvidia0", "nvidia1", "nvidia5", "nvidiactl"):
        (tmp_path / "dev" / name).touch()
    monkeypatch.setattr(_hardware, "ROOT", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(RuntimeError, match="no visible NVIDIA GPU"):
        _settings.device_count("cuda")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert _settings.device_count("cuda") == expected


@pytest.mark.parametrize("level", [None, "0"])
def test_the_plugin_logs_only_on_request(level):
    # The CPU plugin logs a device count above its default, and has the CUDA plugin's logger.
    code = """
        import os, torch
        torch.ones(1, device="tpu:7").cpu()
        os.system("printenv TF_CPP_MIN_LOG_LEVEL")
    """
    inherited, log = finish(start_python(code, TORCH_TPU_CPU_DEVICES=8, TF_CPP_MIN_LOG_LEVEL=level))
    assert inherited == (level or "")
    assert "cpu_device_count" in log if level else log == ""


def test_optimizers_default_to_their_plain_loop():
    parameters = [torch.nn.Parameter(torch.ones(1, device="tpu"))]
    choose = torch.optim.Optimizer.step.__globals__["_default_to_fused_or_foreach"]
    assert choose(parameters, differentiable=False) == (False, False)
    # Once this fails, PyTorch no longer needs to be told.
    assert "tpu" in torch.utils._foreach_utils._get_foreach_kernels_supported_devices()
