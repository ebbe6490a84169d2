"""Training steps under torchrun: `tpu` with tpu_dist, against the CPU device with Gloo."""

import argparse
import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist
import transformers
from timing import report, warm_milliseconds
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

# Layers, width, and a rank's batch of sequences.
MODELS = {"small": (4, 128, (4, 32)), "medium": (6, 512, (4, 128))}


def step_of(name: str, kind: str, device: str, group: dist.ProcessGroup) -> Callable[[], None]:
    layers, width, batch = MODELS[name]
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=3 * width,
        num_attention_heads=width // 64,
        vocab_size=8 * width,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).to(device)
    if kind == "DDP":
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group)
    else:
        mesh = DeviceMesh.from_group(group, device)
        for part in (*model.model.layers, model):
            fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        ids = torch.randint(config.vocab_size, batch).to(device)
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        assert loss.isfinite()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--kinds", nargs="+", choices=["DDP", "FSDP"], default=["DDP", "FSDP"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    dist.init_process_group()
    groups = {"tpu": dist.group.WORLD, "cpu": dist.new_group(backend="gloo")}
    report("| Step | `tpu`, ms | CPU, ms | Speed |\n|---|---|---|---|")
    for name in options.models:
        for kind in options.kinds:
            steps = [step_of(name, kind, device, group) for device, group in groups.items()]
            rounds = [
                [warm_milliseconds(step, warm_up=1 if later else 3, repeats=3) for step in steps]
                for later in range(options.rounds)
            ]
            ours, cpu = map(statistics.median, zip(*rounds, strict=True))
            report(f"| {kind}, {name} | {ours:.0f} | {cpu:.0f} | {cpu / ours:.2f}x |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
