"""A sample of the cases in tests/ranks. `make test-cluster` runs them all."""

import re
import subprocess
import sys

import torch
from ranks import Job, cases_of, environment
from simulation import machine
from support import finish, run_python, start_python

from torch_tpu._distributed.meshes import arrange

TRAINING = ["training.check_ddp", "training.check_fsdp"]
MISMATCHES = ["faults.check_another_collective", "faults.check_a_rank_that_leaves"]


def test_stablehlo_collectives_on_four_threads(tmp_path):
    cases = cases_of("collectives", *TRAINING, *MISMATCHES)
    job = Job(tmp_path, 4, cases, on_threads=True)
    for case in cases:
        job.assert_passed(case)


def test_gloo_between_two_processes(tmp_path):
    cases = cases_of(
        "collectives",
        *TRAINING,
        "training.check_synchronized_batch_norm",
        "counts.check_ddp_adds_at_most_two_programs_a_bucket",
        *MISMATCHES,
        "faults.another_collective_in_a_steady_loop",
        "accelerated.ranks_do_not_train_alone",
    )
    job = Job(tmp_path, 2, cases)
    for case in cases:
        job.assert_passed(case)


def test_libtpu_learns_each_ranks_place_from_torchruns_variables(tmp_path):
    """Two hosts use two chips each, and the ranks of the slice's second host come first."""
    code = """
        import os, torch, torch.distributed as dist
        dist.init_process_group(init_method=os.environ["MEETING"], world_size=4,
                                rank=int(os.environ["RANK"]))
        print(os.getpid(), torch.ones(1, device="tpu:" + os.environ["LOCAL_RANK"]).item())
        assert "TPU_PROCESS_PORT" not in os.environ
    """
    common = machine.build(tmp_path) | {"MEETING": f"file://{tmp_path}/store"}
    common |= {"TPU_WORKER_HOSTNAMES": "first,second", "LOCAL_WORLD_SIZE": 2}
    ranks = [
        start_python(code, **common, RANK=rank, LOCAL_RANK=rank % 2, TPU_WORKER_ID=1 - rank // 2)
        for rank in range(4)
    ]
    for rank, process in enumerate(ranks):
        (log,) = tmp_path.glob(f"log/start-{finish(process)[0].removesuffix(' 1.0')}-*")
        started = dict(re.findall("(.*?)=(.*)", log.read_text()))
        wanted = {
            "TPU_VISIBLE_CHIPS": str(rank % 2),
            "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
            "TPU_PROCESS_BOUNDS": "2,2,1",
            "TPU_PROCESS_ADDRESSES": "first:8476,first:8477,second:8476,second:8477",
            "TPU_PROCESS_PORT": str(8476 + rank % 2),
            "CLOUD_TPU_TASK_ID": str((rank + 2) % 4),
        }
        assert wanted.items() <= started.items()


def test_the_fake_group_takes_the_device():
    code = """
        import torch, torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", rank=1, world_size=8, store=FakeStore())
        dist.all_reduce(x := torch.ones(1, device="tpu"))
        print(x.item())
    """
    assert run_python(code) == "1.0"


def test_the_launch_variables_are_printed(tmp_path):
    command = [sys.executable, "-m", "torch.tpu.distributed"]
    printed = subprocess.check_output(
        command, env=environment(**machine.build(tmp_path)), text=True
    )
    addresses = ",".join(f"localhost:{port}" for port in range(8476, 8480))
    assert printed.split() == [
        'WORLD_SIZE="4"',
        'TORCH_TPU_TOPOLOGY="2,2,1"',
        f'TORCH_TPU_SLICEBUILDER_ADDRESSES="{addresses}"',
    ]


def test_a_meshs_last_axis_joins_neighbours():
    places = torch.cartesian_prod(*map(torch.arange, (4, 2, 1, 2)))[torch.randperm(16)]
    for shape, shared_axes in {(8, 2): [0, 1], (2, 8): [1], (2, 4, 2): [0, 1]}.items():
        ranks = arrange(places, shape)
        assert sorted(ranks.flatten().tolist()) == list(range(16))
        rows = places[ranks][..., shared_axes]
        assert (rows == rows[..., :1, :]).all()
