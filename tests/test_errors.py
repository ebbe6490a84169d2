"""Bad input raises an error that names the cause, and the device keeps working."""

import contextlib
import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import counting
from torch import nn
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.sanitized


@pytest.fixture(autouse=True)
def _still_works():
    yield
    assert (torch.arange(4, device="tpu") * 2).tolist() == [0, 2, 4, 6]


def ones(*shape, device="tpu", dtype=None):
    return torch.ones(shape, device=device, dtype=dtype)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones(3) + ones(3, device="cpu"),
        lambda: ones(3, device="cpu").mul_(ones(3)),
        lambda: ones(device="cpu").add_(ones()),
        lambda: ones(3) + ones(3, device="tpu:1"),
        lambda: ones(2, 2) @ ones(2, 2, device="cpu"),
        lambda: torch.cat([ones(3), ones(3, device="cpu")]),
        lambda: torch.exp(ones(3), out=ones(3, device="cpu")),
        lambda: F.embedding(ones(2, device="cpu", dtype=torch.long), ones(3, 3)),
        lambda: torch.linalg.eigvals(ones(3, 3), out=ones(3, device="cpu", dtype=torch.cfloat)),
    ],
)
def test_mixed_devices(call):
    with pytest.raises(RuntimeError, match=r"same device.*tpu:0"):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda new: new(2, 3) + new(4),
        lambda new: new(2, 3) @ new(4, 5),
        lambda new: new(2, 3) @ new(3, 5).double(),
        lambda new: new(3).add_(new(2, 3)),
        lambda new: new(2, 3).copy_(new(4)),
        lambda new: torch.cat([new(2, 3), new(2, 4)]),
        lambda new: new(2, 3).sum(2),
        lambda new: new(3).long().mul_(0.5),
        lambda new: new(1).expand(3).add_(1),
        lambda new: (x := new(4))[1:].add_(x[:-1]),
        lambda new: new(3).byte().fill_(300),
        lambda new: new(0).amax(),
        lambda new: new(3).uniform_(2, 1),
        lambda new: new(3).topk(4),
    ],
)
def test_a_bad_call_raises_the_cpus_error_at_the_call(call):
    with pytest.raises((RuntimeError, IndexError)) as on_cpu:
        call(lambda *shape: torch.ones(shape))
    with counting() as grown, pytest.raises(on_cpu.type) as on_tpu:
        call(ones)
    assert str(on_tpu.value) == str(on_cpu.value)
    assert grown["host_fallbacks"] == 0


INDEXING = {
    "embedding": (IndexError, lambda x, i: F.embedding(i, x)),
    "index": (IndexError, lambda x, i: x[i]),
    "index_select": (IndexError, lambda x, i: x.index_select(0, i)),
    "_index_put_impl_": (IndexError, lambda x, i: x.index_put_((i,), x[0] * 5)),
    "gather": (RuntimeError, lambda x, i: x.gather(0, i[:, None])),
    "scatter": (RuntimeError, lambda x, i: x.scatter_(0, i[:, None], 5.0)),
    "take": (IndexError, lambda x, i: x[0].take(i)),
    "multi_margin_loss": (RuntimeError, lambda x, i: F.multi_margin_loss(x[:2], i)),
    "_embedding_bag": (RuntimeError, lambda x, i: F.embedding_bag(i[None], x)),
    "nll_loss_forward": (IndexError, lambda x, i: F.nll_loss(x[:2], i)),
}


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize("bad", [3, -4, 1 << 32])
def test_a_bad_index_raises_once_by_the_next_read(name, bad, every_mode):
    error, call = INDEXING[name]
    x = ones(3, 3)
    with pytest.raises(error, match=f"{name}: index out of"):
        call(x, torch.tensor([0, bad]).to("tpu") * 1)  # The result is dropped.
        torch.tpu.synchronize()
    assert x.tolist() == [[1] * 3] * 3


def test_a_checked_write_to_rows_of_a_flat_table_copies_nothing_and_can_be_undone():
    table, rows = ones(1 << 20), torch.tensor([3, 9]).to("tpu")
    torch.tpu.synchronize()
    torch.tpu.reset_peak_memory_stats()
    held = torch.tpu.memory_allocated()
    table.view(-1, 16).index_add_(0, rows * 1, ones(2, 16))
    assert torch.tpu.max_memory_reserved() - held < table.nbytes / 10
    with pytest.raises(RuntimeError, match="index out of"):
        table.view(-1, 16).index_add_(0, rows * 10_000, ones(2, 16))
        torch.tpu.synchronize()
    assert table.sum() == len(table) + 32


def test_the_blocking_mode_raises_at_the_call():
    indices = ones(2, dtype=torch.long) * 9
    blocking = torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_NEVER_AND_LAUNCH_BLOCKING)
    with blocking, pytest.raises(IndexError):
        ones(3)[indices]


def test_integer_division_by_zero():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (ones(3, dtype=torch.long) // 0).cpu()


def test_sampling_from_nan_probabilities():
    with pytest.raises(RuntimeError, match=r"multinomial.*nan"):
        torch.multinomial(ones(3) * torch.nan, 1).cpu()


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones(1 << 22, 1) * ones(1, 1 << 22),
        lambda: ones(1 << 22, 1) @ ones(1, 1 << 22),
        lambda: torch.zeros(1 << 50, device="tpu"),
        lambda: ones(1).expand(1 << 31, 1 << 31) + 1,
        lambda: ones(3).resize_(1 << 50),
    ],
)
def test_a_result_too_large_for_memory_is_refused_at_the_call(call):
    with pytest.raises(torch.OutOfMemoryError, match=r"tpu:0 is out of memory\. .* a tensor"):
        call()


@contextlib.contextmanager
def room_for(mebibytes):
    torch.tpu.synchronize()
    total = torch.tpu.mem_get_info()[1]
    torch.tpu.set_per_process_memory_fraction(
        (torch.tpu.memory_allocated() + (mebibytes << 20)) / total
    )
    try:
        yield
    finally:
        torch.tpu.set_per_process_memory_fraction(1.0)


def test_running_out_of_memory_late_loses_only_what_did_not_fit():
    small = ones(3)
    with room_for(20):
        before = small + 1
        blocks = [ones(2 << 20) for _ in range(3)]  # 8 MiB each.
        dependent, independent = blocks[2].sum(), small + 2
        with pytest.raises(torch.OutOfMemoryError, match="room for a program"):
            torch.tpu.synchronize()
    assert (before.tolist(), independent.tolist()) == ([2] * 3, [3] * 3)
    assert blocks[1].sum().item() == 2 << 20
    for lost in (blocks[2].exp, dependent.item):
        with pytest.raises(torch.OutOfMemoryError, match="never computed"):
            lost()
    assert blocks[2].fill_(2).amax().item() == 2


@pytest.mark.sanitized
def test_running_out_of_memory_among_segments_that_wait_for_their_programs():
    def count_up(x, function):
        for _ in range(100):
            x = function(x + 1)
        return x

    weight = ones(7, 1, 3)
    with room_for(20):
        before = count_up(weight, torch.floor)
        blocks = [ones(2 << 20) for _ in range(3)]  # 8 MiB each.
        after = count_up(before, torch.ceil)
        weight.add_(after)
        last = count_up(after, torch.round)
        with pytest.raises(torch.OutOfMemoryError, match="room for a program"):
            torch.tpu.synchronize()
    firsts = [x.flatten()[0].item() for x in (weight, before, after, last, blocks[1])]
    assert firsts == [1, 101, 201, 301, 1]


class Trainer:
    def __init__(self, make_optimizer):
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 8)).to("tpu")
        self.optimizer = make_optimizer(self.net.parameters(), lr=0.1, weight_decay=0.1)

    def step(self, fail=None, place=None):
        def closure():
            self.optimizer.zero_grad()
            y = self.net(torch.arange(4, device="tpu"))
            if place == "backward":
                y.register_hook(fail)
            loss = (fail(y) if place in ("forward", "closure") else y).square().mean()
            loss.backward()
            return loss

        if place == "closure":
            return self.optimizer.step(closure).item()
        loss = closure()
        if place == "update":
            torch.tpu.synchronize()
            torch.tpu.set_per_process_memory_fraction(0)
        self.optimizer.step()
        return loss.item()

    def snapshot(self):
        state = self.net.state_dict(), self.optimizer.state_dict()["state"]
        return tree_map_only(torch.Tensor, lambda x: x.cpu().clone(), state)


FAILURES = {
    IndexError: lambda y: y[torch.arange(4, device="tpu") + 1],
    # Each tensor fits, and the two together do not.
    torch.OutOfMemoryError: lambda y: y * y.repeat(1 << 17, 1).sort(0).values[:4],
}


@pytest.mark.parametrize(
    "make_optimizer",
    [partial(torch.optim.SGD, momentum=0.9)]
    + [partial(torch.optim.Adam, **form) for form in ({}, {"foreach": True}, {"fused": True})],
    ids=["SGD", "Adam", "foreach", "fused"],
)
def test_a_failed_training_step_is_as_if_it_had_not_been(make_optimizer):
    untroubled, troubled = Trainer(make_optimizer), Trainer(make_optimizer)
    with room_for(20), pytest.raises(torch.OutOfMemoryError):
        troubled.step(place="update")  # Where the state is created.
    for _ in range(2):
        before = troubled.snapshot()
        for error, place in itertools.product(FAILURES, ("forward", "backward", "closure")):
            with room_for(20), pytest.raises(error):
                troubled.step(FAILURES[error], place)
            torch.testing.assert_close(troubled.snapshot(), before, rtol=0, atol=0)
        assert troubled.step() == untroubled.step()
        torch.testing.assert_close(troubled.snapshot(), untroubled.snapshot())
    weights, _ = troubled.snapshot()
    with room_for(20), pytest.raises(torch.OutOfMemoryError):
        troubled.step(place="update")
    torch.testing.assert_close(troubled.snapshot()[0], weights, rtol=0, atol=0)
    assert troubled.step() == untroubled.step()
    assert not torch.equal(troubled.net[1].bias.cpu(), weights["1.bias"])


@pytest.mark.parametrize("fused", [False, True])
def test_optimizer_state_that_half_fits_changes_no_weight(fused):
    weights = [torch.ones(1 << 18).to("tpu").requires_grad_() for _ in range(4)]  # 1 MiB each.
    for x in weights:
        x.grad = torch.ones_like(x)
    optimizer = torch.optim.Adam(weights, fused=fused)
    with room_for(6), pytest.raises(torch.OutOfMemoryError):
        optimizer.step()
    assert ([x[0].item() for x in weights], optimizer.state) == ([1] * 4, {})
    optimizer.step()
    assert [x[0].item() for x in weights] == pytest.approx([0.999] * 4)


def test_a_device_that_does_not_exist():
    with pytest.raises(RuntimeError, match="there is no tpu:2"):
        ones(1, device="tpu:2")


@pytest.mark.parametrize(
    "call",
    [
        lambda: ones(3, 3).to_sparse_csr(),
        lambda: ones(3, 3).to_sparse().to_sparse_csr(),
        lambda: torch.eye(3).to_sparse_csr().to("tpu") @ ones(3, 3),
    ],
)
def test_a_compressed_sparse_tensor_names_its_layout(call):
    with pytest.raises(NotImplementedError, match="Sparse"):
        call()
