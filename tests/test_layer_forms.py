"""Layers that run in another form than the plain one, for speed."""

import pytest
import torch
from support import assert_like_cpu, programs


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("sides", "kernel", "options"),
    [
        ((2, 2), 3, {"padding": 1}),
        ((1, 5), (3, 2), {"stride": 2, "padding": (1, 0)}),
        ((4, 3), 2, {"stride": (3, 1), "dilation": 2, "padding": 1}),
        ((7,), 2, {"stride": 2, "padding": 3}),
        ((2, 1, 3), 3, {"padding": 1}),
    ],
    ids=str,
)
def test_convolutions_of_images_that_are_small_beside_their_kernels(
    sides, kernel, options, transposed
):
    def program(device):
        kind = getattr(torch.nn, f"Conv{'Transpose' * transposed}{len(sides)}d")
        layer = kind(70, 60, kernel, **options).to(device)
        x = torch.randn(2, 70, *sides).to(device).requires_grad_()
        y = layer(x)
        return y, torch.autograd.grad(y.square().sum(), [x, layer.weight])

    assert assert_like_cpu(program, rtol=1e-4, atol=1e-4)["host_fallbacks"] == 0


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        (torch.nn.LSTM, torch.float32, {}),
        (torch.nn.LSTM, torch.float64, {"bias": False}),
        (torch.nn.GRU, torch.float32, {}),
        (torch.nn.RNN, torch.float32, {"bias": False}),
        (torch.nn.RNN, torch.float64, {"nonlinearity": "relu"}),
    ],
    ids=str,
)
def test_recurrent_layers_and_their_second_derivatives(kind, dtype, options):
    def program(device):
        network = kind(3, 4, 2, batch_first=True, bidirectional=True, **options).to(device, dtype)
        x, *state = (
            torch.randn(shape, dtype=dtype).to(device).requires_grad_()
            for shape in [(2, 3, 3), (4, 2, 4), (4, 2, 4)][: 3 if kind is torch.nn.LSTM else 2]
        )
        output, last = network(x, state if kind is torch.nn.LSTM else state[0])
        loss = output.square().sum() + (last[0] * last[1]).sum()
        leaves = [x, *state, *network.parameters()]
        first = torch.autograd.grad(loss, leaves, retain_graph=True)
        (by_input,) = torch.autograd.grad(loss, x, create_graph=True)
        return output, last, first, torch.autograd.grad(by_input.square().sum(), leaves)

    assert assert_like_cpu(program, rtol=1e-4, atol=1e-5)["host_fallbacks"] == 0


@pytest.mark.parametrize("pool", [torch.nn.AvgPool2d, torch.nn.MaxPool2d])
@pytest.mark.parametrize("padding", [0, 2])
def test_a_pooling_window_that_overhangs_its_input(pool, padding):
    def program(device):
        x = torch.randn(2, 3, 4, 50).to(device).requires_grad_()
        y = pool(40, padding=padding, ceil_mode=True)(x)
        return y, torch.autograd.grad(y.square().sum(), x)

    assert assert_like_cpu(program)["host_fallbacks"] == 0


@pytest.mark.parametrize("pool", ["AvgPool", "MaxPool", "AdaptiveAvgPool", "AdaptiveMaxPool"])
@pytest.mark.parametrize(("axes", "form"), [(2, torch.channels_last), (3, torch.channels_last_3d)])
def test_pooling_with_channels_last_gives_the_strides_of_the_cpu(pool, axes, form):
    def program(device):
        x = torch.randn(2, 3, *[4] * axes).to(device, memory_format=form)
        return getattr(torch.nn, f"{pool}{axes}d")(2)(x)

    assert_like_cpu(program, check_stride=True)


@pytest.mark.sanitized
@pytest.mark.parametrize("layout", ["rows", "transposed experts", "columns", "batch"])
def test_grouped_products_follow_new_routing_without_compiling(layout):
    def program(device, rows, ends):
        x, experts = (
            torch.randn(shape).to(device).requires_grad_() for shape in [(rows, 8), (4, 8, 12)]
        )
        ends = torch.tensor(ends, dtype=torch.int32).to(device)
        y = {
            "rows": lambda: torch._grouped_mm(x, experts, ends),
            "transposed experts": lambda: torch._grouped_mm(x, experts.mT.contiguous().mT, ends),
            "columns": lambda: torch._grouped_mm(experts.mT, x.T, ends),
            "batch": lambda: torch._grouped_mm(x.view(4, -1, 8), experts),
        }[layout]()
        return y, torch.autograd.grad(y.square().sum(), [x, experts])

    def check(rows, ends):
        grown = assert_like_cpu(lambda device: program(device, rows, ends), rtol=1e-4, atol=1e-2)
        assert grown["host_fallbacks"] == 0
        return programs(grown)

    for rows in (36, 40, 44, 48):
        check(rows, [4, 4, 24, rows])
    assert check(60, [0, 56, 56, 60]) == 0
    check(400, [140, 144, 400, 400])
