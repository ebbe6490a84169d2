"""A training loop that checkpoints and resumes: worker.py FOLDER FAULT TIMEOUT

In its first life, rank 1 meets FAULT at the third step. Each step's loss goes to FOLDER.
"""

import datetime
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks.checkpoints import Run

STEPS, FAULTY_STEP = 5, 2
FAULTS = {
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exit": sys.exit,
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "cut": lambda: os.system("ip link set wire down"),
    "none": lambda: None,
}


def main(folder, fault, timeout):
    dist.init_process_group()
    run = Run("tpu")
    first = len(list(folder.glob("step-*/.metadata")))
    if first:
        run.load(folder / f"step-{first - 1}")
    for step in range(first, STEPS):
        if step == FAULTY_STEP and not first:
            # Only now, so that it need not cover the start and the compiles.
            dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=timeout))
            if dist.get_rank() == 1:
                (folder / "fault").touch()
                FAULTS[fault]()
        began = time.monotonic()
        try:
            dist.all_reduce(loss := run.train([step]), dist.ReduceOp.AVG)
        except dist.DistBackendError as error:
            sys.exit(f"after {time.monotonic() - began} s: {error}")
        (folder / f"loss-{step}").write_text(str(loss.item()))
        dcp.save(run.state(), checkpoint_id=folder / f"step-{step}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
