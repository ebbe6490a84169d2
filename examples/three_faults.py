"""A loop with three faults to find: python -m torch_tpu explain examples/three_faults.py"""

import torch
from torch import nn

model = nn.Conv2d(3, 4, 3).to("tpu")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
total = 0
for step in range(8):
    side = 16 + step
    images = torch.randn(2, 3, side, side).to("tpu")
    loss = model(images).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    total += loss.item()
    torch.cuda.empty_cache()
print(f"mean loss {total / 8:.3f}")
