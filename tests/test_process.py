"""Signals, forks, long runs and exit."""

from pathlib import Path

import pytest
import torch
from support import finish, run_python, start_python


def test_ctrl_c_ends_compiles_and_waits_and_loses_nothing():
    code = Path(__file__).with_name("interrupted.py").read_text()
    output, errors = finish(start_python(code, TORCH_TPU_CACHE_MB=0))
    assert (output.split()[-1], errors) == ("in_a_wait_and_then_exit", "")


def test_forks_while_threads_use_the_device_and_exit_with_work_pending():
    code = """
        import os, signal, sys, threading, torch

        x = torch.ones(3, device="tpu") + 1
        pinned = torch.ones(3).pin_memory()

        def hold_locks():
            while not done.is_set():
                torch.rand(3, device="tpu").sum().item(), torch.empty(9, pin_memory=True)

        done, thread = threading.Event(), threading.Thread(target=hold_locks, daemon=True)
        thread.start()
        for turn in range(20):
            if os.fork() == 0:
                signal.alarm(60)
                torch.manual_seed(1), torch.tpu.stats(), torch.tpu.empty_cache()
                assert pinned.is_pinned()
                del pinned
                try:
                    x.tolist()
                except RuntimeError as error:
                    (os._exit if turn else sys.exit)("spawn" not in str(error))
                os._exit(1)
            assert os.wait()[1] == 0
        done.set(), thread.join()

        data = torch.utils.data.DataLoader(range(8), 2, num_workers=2, pin_memory=True)
        batches = list(data)
        print(all(batch.is_pinned() for batch in batches), x.tolist())
        print(sum(batch.to("tpu", non_blocking=True) for batch in batches).tolist())

        y = torch.ones(300, 300, device="tpu")
        for _ in range(400):
            y = y @ y
    """
    output, errors = finish(start_python(code, PYTHONWARNINGS="ignore"))
    assert (output.splitlines(), errors) == (["True [2.0, 2.0, 2.0]", "[12, 16]"], "")


@pytest.mark.slow
def test_a_million_steps_without_a_read_hold_everything_flat():
    code = """
        import resource, torch

        rows = torch.zeros(1000, 2, dtype=torch.int64, device="tpu")

        def run(steps):
            for i in steps:
                rows[i % 1000].add_(i)
            stats = torch.tpu.stats()
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            return stats["compiles"] + stats["disk_cache_hits"], stats["live_buffers"], resident

        early, late = run(range(100_000)), run(range(100_000, 1_000_000))
        print(*(after - before for before, after in zip(early, late)), rows[:, 0].sum().item())
    """
    new_programs, new_buffers, new_mebibytes, total = map(int, run_python(code).split())
    assert (new_programs, new_buffers, total) == (0, 0, torch.arange(1_000_000).sum())
    assert new_mebibytes < 8


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux has no huge pages here"
)
def test_only_the_plugins_large_buffers_ask_for_huge_pages():
    run_python(
        r"""
        import re, torch

        def advised_mebibytes():
            areas = re.findall(r"^Size: +(\d+).*?^VmFlags:(.*?)$", open("/proc/self/smaps").read(),
                               re.M | re.S)
            return sum(int(size) for size, flags in areas if "hg" in flags.split()) / 1024

        torch.ones(1, device="tpu").item()
        before = advised_mebibytes()
        on_host = torch.ones(64, 2**20, dtype=torch.uint8)
        assert advised_mebibytes() == before
        on_device = torch.ones(64, 2**20, dtype=torch.uint8, device="tpu")
        torch.tpu.synchronize()
        assert advised_mebibytes() > before + 60
        """
    )
