"""What one rank does must not grow with the job."""

import fake_ranks
import pytest
from simulation import machine
from support import counting, programs, run_python


@pytest.mark.parametrize("kind", ["DDP", "FSDP"])
def test_a_step_launches_as_many_programs_among_8192_ranks(kind):
    launches = set()
    for size in (8, 8192):
        with fake_ranks.warm_step(kind, size) as step, counting() as grown:
            step()
        assert programs(grown) == grown["host_fallbacks"] == 0
        launches.add(grown["launches"])
    assert len(launches) == 1


def test_a_group_starts_with_as_many_requests_among_8192_ranks(tmp_path):
    code = """
        import torch.distributed as dist

        class Counted(dist.Store):
            "It answers for peers that never start."
            requests = 0
            def answer(self, value):
                self.requests += 1
                return value
            def set(self, key, value): self.answer(None)
            def wait(self, keys, timeout=None): self.answer(None)
            def add(self, key, amount): return self.answer(amount)
            def get(self, key): return self.answer(b"a peer")

        for size in (8, 8192):
            dist.init_process_group(store=(store := Counted()), rank=3, world_size=size)
            print(store.requests)
            dist.destroy_process_group()
    """
    few, many = map(int, run_python(code, **machine.build(tmp_path)).split())
    assert 0 < few == many < 8
