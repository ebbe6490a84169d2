import datetime
import threading

import torch
import torch.distributed as dist

timeout = datetime.timedelta(seconds=240)
compiles = False
ranks_in_process = 1
_seeding = threading.Lock()


def place():
    return dist.get_rank(), dist.get_world_size()


def seeded(make):
    """Threads share the CPU's generator."""
    with _seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return make()


def values(rank, *shape, dtype=torch.float32):
    """What `rank` passes. Every rank can work it out."""
    generator = torch.Generator().manual_seed(rank)
    if dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    numbers = torch.randint(0, 2 if dtype == torch.bool else 4, shape, generator=generator)
    return (numbers - 1 if dtype.is_signed else numbers).to(dtype)


def assert_equal(got, want):
    torch.testing.assert_close(got, want, check_device=False, rtol=0, atol=0)


def assert_close(got, want):
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-4, atol=1e-5)


def prepared(model):
    return torch.compile(model) if compiles else model
