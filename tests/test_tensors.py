"""Strides, aliasing, storages and copies."""

import copy
import io
import pickle
import threading
from functools import partial

import pytest
import torch
from support import assert_like_cpu, counting, run_python
from torch import nn

pytestmark = pytest.mark.sanitized


def ramp(*shape, device, dtype=torch.float32):
    return torch.arange(torch.Size(shape).numel()).view(shape).to(device, dtype)


def test_addresses_tell_storages_apart_and_follow_offsets():
    x, y = ramp(4, 6, device="tpu"), ramp(4, 6, device="tpu")
    assert len({x.data_ptr(), y.data_ptr(), x.clone().data_ptr()}) == 3
    assert x[1, 2].data_ptr() - x.data_ptr() == 8 * 4
    address = x.data_ptr()
    assert x.add_(1).data_ptr() == address
    on_the_host = torch.empty(4, dtype=torch.cfloat, device="tpu")
    address = on_the_host.data_ptr()
    assert torch.linalg.eigvals(x[:, :4], out=on_the_host).data_ptr() == address


@pytest.mark.parametrize(
    ("sizes", "strides", "offset"),
    [
        ((5, 4), (2, 1), 1),
        ((3, 3), (7, 2), 3),
        ((2, 3, 2), (0, 5, 11), 2),
        ((7,), (1,), 4),
        ((), (), 23),
    ],
)
def test_any_strides_read_and_write_the_storage(sizes, strides, offset):
    def program(device):
        base = ramp(4, 6, device=device)
        view = base.as_strided(sizes, strides, offset)
        before = view * 1
        view.fill_(-1)
        return before, base

    assert assert_like_cpu(program)["host_fallbacks"] == 0


def test_results_keep_the_cpus_strides():
    def strides(device):
        x = ramp(2, 3, 4, 5, device=device)
        images = x.contiguous(memory_format=torch.channels_last)
        results = [
            images + 1,
            x.permute(3, 0, 2, 1).exp(),
            x[..., ::2].mT * 2,
            torch.cat([images] * 2),
            images + x,
        ]
        return [y.stride() for y in results]

    assert strides("tpu") == strides("cpu")


@pytest.mark.parametrize(
    "dtype", [torch.int32, torch.uint8, torch.bfloat16, torch.float64, torch.complex64]
)
def test_a_view_with_another_dtype_shares_the_bytes(dtype):
    def program(device):
        x = ramp(3, 4, device=device) + 0.3
        other = x.view(dtype)
        seen = other.clone()
        other[1].zero_()
        x[2].neg_()
        return seen, x, other.clone()

    assert_like_cpu(program)


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.float16, torch.float8_e4m3fn, torch.complex128]
)
def test_every_dtype_moves_both_ways(dtype):
    x = ramp(3, 4, device="cpu", dtype=dtype)
    moved = x.T.to("tpu")[1:].clone()
    assert moved.cpu().to(torch.complex128).tolist() == x.T[1:].to(torch.complex128).tolist()


def test_resizing_keeps_the_contents():
    x = ramp(2, 3, device="tpu") + 1
    alias = x.view(-1)
    x.resize_(4, 3)[2:] = 0
    alias[0] = 9
    assert x.tolist() == [[9, 2, 3], [4, 5, 6], [0, 0, 0], [0, 0, 0]]


def test_a_tensor_whose_storage_was_freed_raises():
    x = ramp(2, 3, device="tpu")
    x.untyped_storage().resize_(0)
    for use in (x.cpu, x.exp):
        with pytest.raises(RuntimeError, match="storage"):
            use()


def test_more_dimensions_than_the_device_takes_go_through_the_host():
    assert_like_cpu(lambda device: (ramp(*[2] * 13, device=device).transpose(0, 5) + 1).sum(3))


def test_an_upload_is_a_snapshot():
    host = torch.ones(3)
    moved = host.to("tpu", non_blocking=True)
    host.zero_()
    assert moved.to("cpu", non_blocking=True).tolist() == [1, 1, 1]


def test_tied_parameters_stay_tied():
    net = nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6, bias=False))
    net[1].weight = net[0].weight
    assert net.to("tpu")[0].weight is net[1].weight
    assert net[0].weight.is_tpu
    assert net.cpu()[0].weight is net[1].weight


def saved_and_loaded(state, **options):
    blob = io.BytesIO()
    torch.save(state, blob, **options)
    # The older format loads only as a plain pickle.
    return torch.load(io.BytesIO(blob.getvalue()), weights_only=not options)


@pytest.mark.parametrize(
    "duplicate",
    [
        saved_and_loaded,
        partial(saved_and_loaded, _use_new_zipfile_serialization=False),
        copy.deepcopy,
    ],
)
def test_saving_and_copying_keep_sharing(duplicate):
    base = ramp(4, 6, device="tpu") * 2
    with counting() as grown:
        restored = duplicate({"base": base, "part": base[1:, ::2], "empty": base[:0].clone()})
        assert restored["base"].is_tpu
        restored["part"].add_(1)
        assert (restored["base"] - base).sum().item() == 9
    assert grown["host_fallbacks"] == 0


def test_pickling():
    assert_like_cpu(lambda device: pickle.loads(pickle.dumps(ramp(2, 3, device=device).T + 1)))


def test_a_checkpoint_loads_where_the_package_is_absent(tmp_path):
    base = ramp(2, 3, device="tpu") + 1
    torch.save([base, base[1], nn.Linear(1, 1).to("tpu").state_dict()], tmp_path / "state.pt")
    code = f"""
        import sys
        sys.modules["torch_tpu"] = None
        import torch
        base, row, _ = torch.load("{tmp_path}/state.pt", map_location="cpu")
        row.neg_()
        print(hasattr(torch, "tpu"), base.tolist())
    """
    output = run_python(code, TORCH_DEVICE_BACKEND_AUTOLOAD=0)
    assert output == "False [[1.0, 2.0, 3.0], [-4.0, -5.0, -6.0]]"


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("map_location", ["tpu", {"cuda:3": "tpu:0"}], ids=str)
def test_a_checkpoint_from_cuda_loads(map_location, mmap, tmp_path, monkeypatch):
    path, base = tmp_path / "state.pt", torch.arange(4.0)
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    torch.save([base, base[2:]], path)
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.load(path)
    loaded, part = torch.load(path, map_location, mmap=mmap)
    part.neg_()
    assert (loaded.is_tpu, loaded.tolist()) == (True, [0, 1, -2, -3])


def test_a_storages_own_methods():
    def program(device):
        x = ramp(3, device=device) + 1
        storage = x.untyped_storage()
        twin = storage.clone()
        storage[7] = 65
        edited = x.clone()
        storage.byteswap(torch.float32)
        swapped = storage.tolist()
        storage.copy_(twin.cpu())
        return edited, swapped, x, twin.fill_(1).resize_(2).tolist()

    assert_like_cpu(program)
    with pytest.raises(RuntimeError, match="slice a tensor instead"):
        ramp(3, device="tpu").untyped_storage()[4:8].tolist()


def test_printing():
    x = ramp(40, 50, device="cpu") / 7
    assert repr(x.to("tpu")) == repr(x).removesuffix(")") + ", device='tpu:0')"
    assert (
        repr(x[0, 7].to("tpu").requires_grad_()) == "tensor(1., device='tpu:0', requires_grad=True)"
    )
    assert f"{x.to('tpu')[0, 1]:.2f}" == "0.14"


def test_two_devices():
    x = ramp(3, device="tpu:1")
    with torch.tpu.device(1):
        assert torch.ones(1, device="tpu").device == x.device
    assert torch.tpu.current_device() == 0
    assert ((x + 1).to("tpu:0") * 2).tolist() == [2, 4, 6]
    target = torch.zeros(2, 3, dtype=torch.int32, device="tpu:0")
    target.T[1:].copy_(x[1:], non_blocking=True)
    assert target.tolist() == [[0, 1, 1], [0, 2, 2]]
    x.requires_grad_().to("tpu:0").square().sum().backward()
    assert (x.grad.device, x.grad.tolist()) == (x.device, [0, 2, 4])


def test_threads_that_share_a_tensor_get_right_values():
    shared = ramp(50, device="tpu")
    counts = torch.zeros(4, device="tpu")
    sums = {}

    def work(index):
        for _ in range(30):
            counts[index] += 1
        sums[index] = (shared * index).sum().item()

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counts.tolist() == [30] * 4
    assert sums == {index: 1225 * index for index in range(4)}


def test_a_host_fallback_keeps_aliasing_and_is_counted():
    def program(device):
        x = ramp(4, 4, device=device, dtype=torch.cfloat)
        row = x[1]
        torch.linalg.eigvals(ramp(4, 4, device=device).triu(), out=x[:, 1])
        return x, row

    assert assert_like_cpu(program)["host_fallbacks"] == 1
