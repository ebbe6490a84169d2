"""Trains on a Ray cluster's 2x2 slice, fed by Ray Data: python examples/ray_train.py FOLDER"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import ray.data
import ray.train.torch
import torch
from ray import train
from torch import nn

EPOCHS, BATCH = 4, 64


def examples() -> dict[str, torch.Tensor]:
    x = torch.randn(BATCH, 8, generator=torch.Generator().manual_seed(0))
    return {"x": x, "y": x.sum(1, keepdim=True)}


def network() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 1))
    return layers, torch.optim.AdamW(layers.parameters(), lr=0.01)


def work() -> None:
    layers, optimizer = network()
    model = train.torch.prepare_model(layers)
    done = 0
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            done, weights, moments = torch.load(Path(folder, "state.pt"))
        layers.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    context, shard = train.get_context(), train.get_dataset_shard("train")
    for epoch in range(done + 1, EPOCHS + 1):
        for batch in shard.iter_torch_batches(batch_size=BATCH // context.get_world_size()):
            loss = nn.functional.mse_loss(model(batch["x"]), batch["y"])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        with tempfile.TemporaryDirectory() as folder:
            torch.save((epoch, layers.state_dict(), optimizer.state_dict()), f"{folder}/state.pt")
            saved = None if context.get_world_rank() else train.Checkpoint.from_directory(folder)
            train.report({"epoch": epoch, "loss": loss.item(), "device": str(loss.device)}, saved)


def fit(work: Callable[[], None], folder: str, workers: int) -> train.Result:
    table = {name: values.numpy() for name, values in examples().items()}
    rows = [{name: values[row] for name, values in table.items()} for row in range(BATCH)]
    return train.torch.TorchTrainer(
        work,
        datasets={"train": ray.data.from_items(rows, override_num_blocks=workers)},
        scaling_config=train.ScalingConfig(
            num_workers=workers,
            use_tpu=True,
            accelerator_type="TPU-V6E",
            topology="2x2",
            resources_per_worker={"TPU": 4 // workers},
        ),
        run_config=train.RunConfig(
            storage_path=str(Path(folder).absolute()),
            failure_config=train.FailureConfig(max_failures=1),
        ),
    ).fit()


if __name__ == "__main__":
    print(fit(work, sys.argv[1], workers=4).metrics)
