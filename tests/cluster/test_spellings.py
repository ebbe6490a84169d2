"""The ways in which programs start a job."""

import subprocess

from ranks import environment, torchrun

PROGRAM = """
import os, torch, torch.distributed as dist

own = torch.device("tpu", int(os.environ["LOCAL_RANK"]))
for options in (
    {"backend": "tpu"},
    {"backend": "tpu_dist", "device_id": own},
    {"backend": "cpu:gloo,tpu:tpu_dist"},
    {"backend": "gloo"},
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
