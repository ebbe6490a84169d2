"""Ranks that die, and links that break. Two hosts are two network namespaces."""

import contextlib
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import environment, torchrun
from ranks.checkpoints import Run

WORKER = str(Path(__file__).with_name("worker.py"))
TIMEOUT = 20


def losses(folder):
    return [float(path.read_text()) for path in sorted(folder.glob("loss-*"))]


def assert_unbroken(folder):
    run = Run("cpu")
    assert losses(folder) == pytest.approx([run.train([s]).item() for s in range(5)], rel=1e-4)


@contextlib.contextmanager
def running(commands):
    """`commands` has each process's arguments and variables."""
    processes = [
        subprocess.Popen(command, env=environment(**variables), stderr=subprocess.PIPE, text=True)
        for command, variables in commands
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def failure_of(process):
    errors = process.communicate(timeout=300)[1]
    found = re.search(r"after (\S+) s: (.*)", errors)
    assert found and process.returncode == 1, errors
    assert float(found[1]) < TIMEOUT
    return found[2]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("kill", "No answer from rank 1: killed"),
        ("freeze", "No answer from rank 1: killed, cut off, or busy"),
        ("exit", "rank 1 has exited"),
    ],
)
def test_the_others_say_which_rank_is_gone(tmp_path, fault, cause):
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": server.getsockname()[1], "WORLD_SIZE": 4}
    command = [sys.executable, WORKER, tmp_path, fault, str(TIMEOUT)]
    with running([(command, job | {"RANK": rank}) for rank in range(4)]) as processes:
        for rank in (3, 2, 0):
            assert cause in failure_of(processes[rank])


def test_torchrun_restarts_from_the_checkpoint(tmp_path):
    command = torchrun(2, "--max-restarts=1", WORKER, tmp_path, "kill", str(TIMEOUT))
    subprocess.run(command, env=environment(), check=True, timeout=300)
    assert (tmp_path / "fault").exists()
    assert_unbroken(tmp_path)


@pytest.fixture
def hosts():
    steps = ["netns add h0", "netns add h1", "-n h0 link add wire type veth peer wire netns h1"]
    for host in range(2):
        setup = ["link set lo up", f"addr add 10.9.0.{host + 1}/24 dev wire", "link set wire up"]
        steps += [f"-n h{host} {step}" for step in setup]
    for step in steps:
        subprocess.run(["ip", *step.split()], check=True)
    yield [["ip", "netns", "exec", f"h{host}", sys.executable] for host in range(2)]
    for host in range(2):
        subprocess.run(["ip", "netns", "delete", f"h{host}"], check=True)


def on_hosts(hosts, folder, fault):
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=10.9.0.1"]
    arguments = [WORKER, folder, fault, str(TIMEOUT)]
    # These hosts share one name, so Gloo must be told its way.
    return running(
        ([*python, *launcher, f"--node-rank={node}", *arguments], {"GLOO_SOCKET_IFNAME": "wire"})
        for node, python in enumerate(hosts)
    )


def test_two_hosts(tmp_path, hosts):
    with on_hosts(hosts, tmp_path, "none") as processes:
        for process in processes:
            errors = process.communicate(timeout=300)[1]
            assert process.returncode == 0, errors
    assert_unbroken(tmp_path)


def test_a_cut_link(tmp_path, hosts):
    with on_hosts(hosts, tmp_path, "cut") as (with_store, cut_off):
        assert "No answer from rank 1: killed, cut off" in failure_of(with_store)
        assert "its host has died or the network is cut" in failure_of(cut_off)
