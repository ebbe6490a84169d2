"""A DLRM's step with ever larger tables and the same number of ids, under torchrun."""

import dlrm
import torch
import torch.distributed as dist
from timing import report, warm_milliseconds


def step_milliseconds(device: torch.device, rows: int) -> float:
    model = dlrm.build(device, rows)
    return warm_milliseconds(lambda: dlrm.step(*model, dlrm.draw(rows)), warm_up=30, repeats=30)


def main() -> None:
    dist.init_process_group()
    devices = torch.device("tpu", dist.get_node_local_rank()), torch.device("cpu")
    report("| Rows a table | `tpu`, ms | CPU, ms |\n|---|---|---|")
    for rows in (1000, 100_000, 4_000_000):
        ours, cpu = (step_milliseconds(device, rows) for device in devices)
        report(f"| {rows:,} | {ours:.1f} | {cpu:.1f} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
