"""8-bit floats, and products with 8-bit and 4-bit weights."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_like_cpu, counting, programs

aten = torch.ops.aten
E4M3 = torch.float8_e4m3fn
FLOAT8S = [E4M3, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


def assert_on_device(program, **tolerances):
    assert assert_like_cpu(program, **tolerances)["host_fallbacks"] == 0


@pytest.mark.parametrize("dtype", FLOAT8S)
def test_every_float8_converts_as_on_the_cpu(dtype):
    codes = torch.arange(256).to(torch.uint8)
    numbers = codes.view(dtype).float().sort().values
    ties = (numbers[1:] + numbers[:-1]) / 2
    given = torch.cat([numbers, ties, ties.nextafter(ties * 2), torch.randn(500) * 300])
    if dtype != E4M3 or torch.tensor(1e6).to(E4M3).float().isfinite():
        given = torch.cat([given, torch.tensor([1e6, -1e6, torch.inf, -torch.inf])])
    else:  # Older PyTorch does not saturate.
        given = given.clamp(-448, 448)

    def program(device):
        narrow = given.to(device).to(dtype)
        return codes.to(device).view(dtype).float(), narrow.float(), narrow[:200].view(torch.uint8)

    assert_on_device(program, rtol=0, atol=0)


def test_float8_tensors_move_and_compare():
    def program(device):
        x = torch.randn(4, 6).to(E4M3).to(device)
        rows = torch.tensor([3, 0], device=device)
        cache = torch.zeros(5, 6, dtype=E4M3, device=device)
        cache[rows] = x[:2]
        cache[1, 2:].fill_(0.3)
        moved = cache, torch.cat([x, x]).T.contiguous(), x[rows], torch.where(x == x[0], x, x[1])
        return [each.float() for each in (*moved, x * x, x.abs(), x.isnan(), x.long())]

    assert_on_device(program)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + x,
        lambda x: x * x.float(),
        lambda x: x * (x == x),
        lambda x: x < x,
        lambda x: x.sum(),
        lambda x: x.cumsum(0),
        lambda x: x.exp(),
        lambda x: torch.cat([x, x.half()]),
        lambda x: x.fill_(1e6),
        lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3),
    ],
)
def test_float8_arithmetic_that_the_cpu_refuses_is_refused(call):
    with pytest.raises(RuntimeError) as on_cpu:
        call(torch.ones(2, 2).to(E4M3))
    with pytest.raises(on_cpu.type):
        call(torch.ones(2, 2).to(E4M3).to("tpu"))


def float8_factors(device, rows, right=E4M3):
    return torch.randn(rows, 32).to(E4M3).to(device), torch.randn(16, 32).to(right).to(device).T


@pytest.mark.parametrize(
    ("rows", "by_row", "dtype"),
    [(1, False, torch.float32), (5, True, torch.bfloat16), (5, False, E4M3), (5, False, None)],
)
def test_scaled_products(rows, by_row, dtype):
    def program(device):
        left, right = float8_factors(device, rows, torch.float8_e5m2)
        shapes = [(rows, 1), (1, 16)] if by_row else [(), (1,)]
        scales = [2.0 ** torch.randint(-2, 2, shape).to(device) for shape in shapes]
        bias, last = torch.randn(16).bfloat16().to(device), torch.tensor(2.0, device=device)
        return torch._scaled_mm(left, right, *scales, bias, last, dtype).float()

    assert_on_device(program)


def test_scaled_products_by_recipe():
    def program(device):
        left, right = float8_factors(device, 5)
        by_row = F.ScalingType.RowWise
        scales = torch.rand(5, 1).to(device), torch.rand(1, 16).to(device)
        if device == "cpu":  # Only the latest PyTorch has a kernel.
            return (left.float() * scales[0]) @ (right.float() * scales[1])
        return F.scaled_mm(
            left, right, scales[0], by_row, scales[1], by_row, output_dtype=torch.float32
        )

    assert_on_device(program)


def test_scales_of_the_wrong_shape_raise_the_cpus_error():
    with pytest.raises((RuntimeError, ValueError), match="scal"):
        torch._scaled_mm(*float8_factors("tpu", 5), *torch.ones(2, 3, device="tpu"))


@pytest.mark.parametrize("rows", [1, 19])
def test_integer_products_are_exact(rows):
    def program(device):
        left = torch.randint(-128, 128, (rows, 2048), dtype=torch.int8).to(device)
        right = torch.randint(-128, 128, (9, 2048), dtype=torch.int8).to(device)
        left[0], right[0] = -127, 127  # This sum has more bits than a float32.
        return torch._int_mm(left, right.T), torch._int_mm(left, right.T.contiguous())

    assert_on_device(program)


@pytest.mark.parametrize(("rows", "dtype"), [(1, torch.bfloat16), (7, torch.float32)])
def test_int8_weights(rows, dtype):
    def program(device):
        weights = torch.randint(-128, 128, (24, 64), dtype=torch.int8).to(device)
        x, scales = (torch.randn(shape, dtype=dtype).to(device) for shape in ((rows, 64), 24))
        return torch._weight_int8pack_mm(x, weights, scales / 100)

    assert_on_device(program)


def int4_pack(nibbles, inner_tiles):
    pairs = (nibbles[:, ::2] << 4 | nibbles[:, 1::2]).to(torch.uint8)
    return aten._convert_weight_to_int4pack(pairs.to("tpu"), inner_tiles)


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("rows", "group", "inner_tiles"), [(1, 32, 8), (1, 128, 2), (5, 64, 4), (5, 256, 8)]
)
def test_int4_weights_agree_with_the_cpus_kernel(rows, group, inner_tiles):
    nibbles = torch.randint(16, (32, 512), dtype=torch.int32)
    x, pairs = torch.randn(rows, 512), torch.randn(512 // group, 32, 2) / 10
    for_cpu = aten._convert_weight_to_int4pack_for_cpu(nibbles, inner_tiles)
    want = aten._weight_int4pack_mm_for_cpu(x, for_cpu, group, pairs)
    packed = int4_pack(nibbles, inner_tiles)
    assert packed.nbytes == nibbles.numel() // 2
    got = aten._weight_int4pack_mm(x.to("tpu"), packed, group, pairs.to("tpu"))
    torch.testing.assert_close(got.cpu(), want, rtol=1e-4, atol=1e-4)


def test_int4_weights_are_packed_as_on_cuda():
    """A word has the pairs 8 apart in a run of 32 inputs, first the even ones and then the odd."""
    nibbles = torch.randint(16, (16, 128), dtype=torch.int32)
    words = int4_pack(nibbles, 4).cpu()
    assert words.shape == (2, 2, 32, 2)
    row, block, run, lane = 13, 1, 1, 2
    first = 64 * block + 32 * run + 2 * lane
    word = words[row // 8, block, 4 * (row % 8) + lane, run].item()
    want = nibbles[row, [first + step for step in (0, 8, 16, 24, 1, 9, 17, 25)]].tolist()
    assert [word >> shift & 15 for shift in range(0, 32, 4)] == want


def test_bad_int4_arguments_name_the_cause():
    nibbles = torch.zeros(8, 128, dtype=torch.int32)
    x, pairs = torch.ones(2, 128, device="tpu"), torch.ones(4, 8, 2, device="tpu")
    packed, multiply = int4_pack(nibbles, 2), aten._weight_int4pack_mm
    for cause, call in {
        "inner tiles": lambda: int4_pack(nibbles, 0),
        "multiple of 8 rows": lambda: int4_pack(nibbles[:5], 2),
        "uint8": lambda: aten._convert_weight_to_int4pack(x, 2),
        "group size": lambda: multiply(x, packed, 0, pairs),
        "columns": lambda: multiply(x[:, :64], packed, 32, pairs),
        "scales and zeros": lambda: multiply(x, packed, 64, pairs),
        "_convert_weight_to_int4pack": lambda: multiply(x, x, 32, pairs),
    }.items():
        with pytest.raises(RuntimeError, match=cause):
            call()


def test_new_row_counts_compile_nothing():
    packed = int4_pack(torch.randint(16, (16, 128), dtype=torch.int32), 8)
    pairs, one = torch.randn(2, 16, 2).to("tpu"), torch.ones((), device="tpu")
    right = torch.randn(16, 8).to(E4M3).to("tpu")

    def run(rows):
        x = torch.randn(rows, 128).to("tpu")
        y = aten._weight_int4pack_mm(x, packed, 64, pairs).to(E4M3)
        return torch._scaled_mm(y, right, one, one, out_dtype=torch.float32).cpu()

    torch.tpu.synchronize()
    run(33), run(34)
    with counting() as grown:
        assert [len(run(rows)) for rows in (40, 57)] == [40, 57]
    assert programs(grown) == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.int8, E4M3], ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_small_weights_that_are_widened_a_tile_at_a_time(rows, dtype):
    def program(device):
        weights = torch.randint(-8, 8, (301, 2048)).to(dtype).to(device)
        x, scales = (
            torch.randint(-8, 8, (rows, 2048)).float().to(device),
            torch.ones(301).to(device),
        )
        return x @ (weights.T.float() * scales), F.linear(x.bfloat16(), weights.bfloat16())

    assert_on_device(program)
