"""A simulated TPU VM in a folder. As a program, it runs a command on one: machine.py COMMAND..."""

import functools
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

V6E, V7 = "0x006f", "0x0076"
HERE = Path(__file__).resolve().parent
PLUGIN = Path(
    importlib.metadata.distribution("xla-cpu-pjrt").locate_file("xla_plugins/xla_cpu_pjrt")
)
_built = tempfile.TemporaryDirectory()


@functools.cache
def library():
    path = Path(_built.name, "libtpu.so")
    includes = [f"-I{HERE.parents[1] / 'csrc'}", "-isystem", PLUGIN / "include"]
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", *warnings, *includes, HERE / "libtpu.c"]
    plugin = f"-DCPU_PLUGIN_PATH={json.dumps(str(PLUGIN / 'xla_cpu_pjrt.so'), ensure_ascii=False)}"
    subprocess.run([*command, plugin, "-o", path, "-ldl", "-lpthread"], check=True)
    return path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def add_pci_device(root, index, pci_id):
    folder = root / f"sys/bus/pci/devices/0000:00:{index + 4:02x}.0"
    write(folder / "vendor", "0x1ae0\n")
    write(folder / "device", f"{pci_id}\n")
    (folder / "iommu_group").symlink_to(f"../../../../kernel/iommu_groups/{index}")
    write(root / f"dev/vfio/{index}")


def build(root, pci_id=V6E, devices=4, memory=8 << 30, release="0.0.50"):
    """Returns the variables that put a Python process on it. None stands for an unset one."""
    for index in range(devices):
        add_pci_device(root, index, pci_id)
    site = root / "site"
    redirect = f"import pathlib, torch_tpu._hardware as h\nh.ROOT = pathlib.Path({str(root)!r})\n"
    write(site / "sitecustomize.py", redirect)
    if release:
        write(
            site / "libtpu/__init__.py", f"def get_library_path():\n    return {str(library())!r}\n"
        )
        write(site / f"libtpu-{release}.dist-info/METADATA", f"Name: libtpu\nVersion: {release}\n")
    (root / "log").mkdir()
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "TORCH_TPU_PLATFORM": None,
        "TORCH_TPU_CACHE_DIR": root / "cache",
        "SIMULATED_DEVICES": devices,
        "SIMULATED_MEMORY": memory,
        "SIMULATED_LOG": root / "log",
    }


def logs(root, kind):
    return [path.read_text("latin-1") for path in sorted(root.glob(f"log/{kind}-*"))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        variables = build(Path(folder)) | {"TORCH_TPU_PLATFORM": "tpu"}
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        sys.exit(subprocess.run(sys.argv[1:], env=environment).returncode)
