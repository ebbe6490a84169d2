"""Runs cases on every rank: python -m ranks FOLDER [--threads=N] [--compile] MODULE[.CASE]...

Without --threads it is one rank under torchrun. Each case's failure, or nothing, goes to FOLDER.
"""

import argparse
import importlib
import inspect
import os
import sys
import threading
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

from ranks import cases_of, shared


def run_cases(folder, names):
    for name in names:
        module, case = name.split(".")
        function = getattr(importlib.import_module(f"ranks.{module}"), case)
        if shared.compiles:
            torch.compiler.reset()
        takes_folder = inspect.signature(function).parameters
        try:
            function(folder) if takes_folder else function()
            dist.barrier()
            failure = ""
        except BaseException:
            failure = traceback.format_exc()
        (folder / f"{name}-{dist.get_rank()}").write_text(failure)
        if failure:
            print(name, failure, file=sys.stderr, flush=True)
            os._exit(1)
    dist.destroy_process_group()


def run_on_threads(size, function):
    """The collectives are then StableHLO. No rank has the device of its own number."""
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from torch.testing._internal.distributed.multi_threaded_pg import ThreadLocalWorld

    dist.distributed_c10d._world = ThreadLocalWorld()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    store = dist.HashStore()
    ShardingPropagator._fake_mode_lock = threading.Lock()

    def run_rank(rank):
        torch.tpu.set_device((rank + 1) % size if size < 4 else (2, 0, 3, 1)[rank])
        torch._dynamo.config.fake_tensor_cache_enabled = False  # It assumes one device.
        # Hooks must find this thread's groups.
        with torch.autograd.set_multithreading_enabled(False):
            dist.init_process_group(store=store, rank=rank, world_size=size, timeout=shared.timeout)
            function()

    threads = [threading.Thread(target=run_rank, args=(rank,)) for rank in range(size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("names", nargs="+")
    arguments = parser.parse_args()
    shared.compiles, shared.ranks_in_process = arguments.compile, arguments.threads or 1
    names = cases_of(*arguments.names)
    if arguments.threads:
        run_on_threads(arguments.threads, lambda: run_cases(arguments.folder, names))
    else:
        dist.init_process_group(timeout=shared.timeout)
        torch.tpu.set_device(int(os.environ["LOCAL_RANK"]))
        run_cases(arguments.folder, names)


if __name__ == "__main__":
    main()
