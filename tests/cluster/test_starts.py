"""The ways in which programs start a job."""

import subprocess

from ranks import environment, torchrun
from simulation import machine

PROGRAM = """
import os, torch, torch.distributed as dist

own = torch.device("tpu", int(os.environ["LOCAL_RANK"]))
# PyTorch's second Gloo group in one store may dial the addresses that the first left there.
new_store = {"store": dist.FileStore(f"{__file__}.store", 2), "rank": own.index, "world_size": 2}
for options in (
    {"backend": "tpu"},
    {"backend": "tpu_dist", "device_id": own},
    {"backend": "cpu:gloo,tpu:tpu_dist"},
    {"backend": "gloo", **new_store},
):
    dist.init_process_group(**options)
    devices = ["cpu"] if options["backend"] == "gloo" else ["cpu", own]
    mesh = dist.init_device_mesh(torch.device(devices[-1]).type, (1, 2))
    for device in devices:
        dist.all_reduce(x := torch.ones(2, device=device), group=mesh.get_group(1))
        assert x.tolist() == [2, 2], options
    dist.barrier()
    dist.destroy_process_group()
"""


def test_each_spelling_of_the_backend(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    subprocess.run(torchrun(2, tmp_path / "program.py"), env=environment(), check=True, timeout=300)


def test_a_cuda_plugin_gets_its_node_and_the_store(tmp_path):
    """The runtime starts before any process group does."""
    variables = machine.build(tmp_path, devices=0) | {"SIMULATED_DEVICES": 1}
    variables |= {"TORCH_TPU_PLATFORM": "cuda", "TORCH_TPU_PLUGIN_PATH": machine.library()}
    for gpu in range(2):
        machine.write(tmp_path / f"dev/nvidia{gpu}")
    (tmp_path / "program.py").write_text("import torch; assert torch.ones(1, device='tpu') == 1")
    command = torchrun(2, tmp_path / "program.py")
    subprocess.run(command, env=environment(**variables), check=True, timeout=300)
    logs = [set(log.split()) for log in machine.logs(tmp_path, "start")]
    for node in range(2):
        (log,) = (log for log in logs if f"node_id={node}" in log)
        assert {"num_nodes=2", f"visible_devices={node}", f"received=00800{1 - node}"} <= log
