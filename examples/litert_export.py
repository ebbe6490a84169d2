"""Trains on the device and exports for LiteRT: python examples/litert_export.py model.tflite"""

import sys

import litert_torch
import torch
from torch import nn


def draw(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy pictures, each labelled with its brightest colour."""
    labels = torch.randint(3, (count,))
    return torch.randn(count, 3, 8, 8) + torch.eye(3)[labels, :, None, None], labels


def train(device: str) -> nn.Module:
    torch.manual_seed(0)
    features = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(72, 3)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(30):
        pictures, labels = (part.to(device) for part in draw(16))
        nn.functional.cross_entropy(model(pictures), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


def export(model: nn.Module, path: str) -> None:
    """The converter reads the weights on the host."""
    litert_torch.convert(model.cpu(), (draw(1)[0],)).export(path)


if __name__ == "__main__":
    export(train("tpu"), sys.argv[1])
