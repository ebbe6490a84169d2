"""Seeded random programs of views, in-place writes and reads, at sizes that change between rounds.

Every value stays a small integer, so the device must match the CPU exactly. TORCH_TPU_TEST_PROGRAMS
sets how many programs each mode runs.
"""

import os
import random

import pytest
import torch
from support import counting

PROGRAMS = int(os.environ.get("TORCH_TPU_TEST_PROGRAMS", "4"))
STEPS = 22
ROUNDS = [(3, 5, 4), (3, 7, 4), (5, 6, 4), (2, 11, 4), (6, 17, 4), (5, 9, 3), (1, 4, 2)]


def poisoned(x):
    """The same values. Padding, which starts as zeros, becomes NaN or an infinity."""
    one = x.abs().sign() + (x == 0) * torch.ones_like(x, device="cpu").to(x.device)
    return x * (one / one) + one.log()


class Program:
    """Draws the same numbers in every round, and fits them to that round's sizes."""

    def __init__(self, seed, sizes, device):
        self.random = random.Random(seed)
        self.device = device
        self.reads = []
        shapes = [sizes, sizes[::-1], (sizes[0] * sizes[1], sizes[2])]
        self.pool = [self.fresh(shape) for shape in shapes]

    def fresh(self, shape):
        generator = torch.Generator().manual_seed(self.random.getrandbits(30))
        return poisoned(torch.randint(-4, 5, shape, generator=generator).float().to(self.device))

    def below(self, end):
        return int(self.random.random() * end)

    def view(self, x):
        kind, axis, other = self.below(10), self.below(x.dim()), self.below(x.dim())
        start, step, trim = self.below(2), 1 + self.below(3), self.below(2)
        size = x.shape[axis]
        start = min(start, size - 1)
        index = self.below(size)
        before = (slice(None),) * axis
        match kind:
            case 0 | 1:
                return x.transpose(axis, other)
            case 2 | 3:
                return x[(*before, slice(start, max(size - trim, start + 1)))]
            case 4:
                return x[(*before, slice(start, None, step))]
            case 5:
                return x.select(axis, index) if x.dim() > 1 else x.unsqueeze(1)
            case 6:
                return x.flatten(min(axis, other), max(axis, other))
            case 7:
                return x.diagonal(0, axis, other) if axis != other else x.unsqueeze(axis)
            case 8:
                return x.unfold(axis, min(2, size), 2)
            case _:
                return x.reshape(-1).view(x.shape[::-1])

    def compute(self, x):
        kind, axis = self.below(12), self.below(x.dim())
        last = x.movedim(axis, -1)
        positions = torch.arange(x.shape[axis], device=self.device)
        results = [
            lambda: x + x.sum(axis, keepdim=True),
            lambda: x.amax(axis, keepdim=True) - x.amin(),
            lambda: x.cumsum(axis),
            lambda: x.flip(axis),
            lambda: torch.cat([x, x.narrow(axis, 0, 1) + 1], axis),
            lambda: torch.cat([x.narrow(axis, 0, 1), x, -x], axis),
            lambda: last.reshape(-1, last.shape[-1]).T @ last.reshape(-1, last.shape[-1]),
            lambda: x.sort(dim=axis, stable=True).indices.float(),
            lambda: x + x.argmax(axis, keepdim=True) + x.argmin(),
            lambda: x.index_select(axis, positions.flip(0)),
            lambda: torch.zeros_like(x).index_add(axis, positions // 2, x),
            lambda: (
                x.unsqueeze(0).expand(2, *x.shape).sum(0) + (x > 0).any() - (x < 9).all().float()
            ),
        ]
        return poisoned(results[kind]().remainder(7) - 3)

    def write(self, x):
        kind, number = self.below(6), self.below(5) - 2
        other = self.fresh(x.shape)
        writes = [
            lambda: x.add_(number),
            lambda: x.fill_(number),
            lambda: x.copy_(other),
            lambda: x.mul_(other).clamp_(-5, 5),
            lambda: x.masked_fill_(other > 0, number),
            lambda: torch.sub(other, other.amax(), out=x),
        ]
        writes[kind]()

    def run(self):
        for _ in range(STEPS):
            action, x = self.below(10), self.pool[self.below(len(self.pool))]
            if action < 4:
                self.pool.append(self.view(x))
            elif action < 6:
                self.pool.append(self.compute(x))
            elif action < 9:
                self.write(x)
            else:
                self.reads.append(x.to("cpu", copy=True))
            if len(self.pool) > 6:
                del self.pool[self.below(len(self.pool))]
        return self.reads + [x.to("cpu", copy=True) for x in self.pool]


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.sanitized] * (n % 3 == 1)) for n in range(PROGRAMS)]
)
def test_random_program(seed, every_mode):
    seed = seed * len(torch.tpu.EagerMode) + every_mode.value
    for sizes in ROUNDS:
        want = Program(seed, sizes, "cpu").run()
        with counting() as grown:
            got = Program(seed, sizes, "tpu").run()
        torch.testing.assert_close(
            got, want, rtol=0, atol=0, msg=lambda text, at=sizes: f"{at}: {text}"
        )
        assert grown["host_fallbacks"] == 0
