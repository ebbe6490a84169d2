"""Trains a small network with DDP: torchrun --nproc-per-node 2 examples/data_parallel.py"""

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group()
layers = nn.Sequential(nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 1)).to("tpu")
model = nn.parallel.DistributedDataParallel(layers)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

torch.manual_seed(dist.get_rank())
for step in range(1, 101):
    x = torch.randn(32, 8, device="tpu")
    loss = nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}")
dist.destroy_process_group()
