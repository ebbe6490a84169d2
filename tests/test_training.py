"""Whole networks, optimizers and the rest of autograd."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import assert_like_cpu, counting, programs
from torch import nn
from torch.utils.checkpoint import checkpoint


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer(6, 5, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.layer(x)[0]


# Each with the shape of one example.
NETWORKS = {
    "convolutional": lambda: (
        nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(),
            nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 3, padding=1, groups=4), nn.Hardswish(),
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4),
        ),
        (3, 17, 16),
    ),
    "decoder": lambda: (
        nn.Sequential(
            nn.ConvTranspose2d(4, 6, 3, stride=2, output_padding=1), nn.GroupNorm(2, 6), nn.SiLU(),
            nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.ReflectionPad2d(1), nn.AvgPool2d(3),
            nn.Upsample(scale_factor=2), nn.PReLU(),
        ),
        (4, 3, 4),
    ),
    "transformer": lambda: (nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), (5, 8)),
    "lstm": lambda: (Recurrent(nn.LSTM), (3, 6)),
    "gru": lambda: (Recurrent(nn.GRU), (3, 6)),
}  # fmt: skip


@pytest.mark.sanitized
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_trains_on_the_device_with_changing_batches(name):
    def train(device):
        net, shape = NETWORKS[name]()
        optimizer = torch.optim.SGD(net.to(device).parameters(), lr=0.1, momentum=0.9)
        for batch in (4, 5, 7, 3):
            optimizer.zero_grad()
            y = net(torch.randn(batch, *shape).to(device))
            loss = F.smooth_l1_loss(y, torch.randn(y.shape).to(device))
            loss.backward()
            optimizer.step()
        return loss, net.state_dict()

    assert assert_like_cpu(train, rtol=1e-4, atol=1e-5)["host_fallbacks"] == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("form", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        (torch.optim.Adam, {"betas": (0.0, 0.5)}),
        (torch.optim.SGD, {}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
    ],
)
def test_optimizers_with_clipping_and_a_schedule(kind, options, form):
    def train(device):
        net = nn.Linear(4, 3).to(device)
        optimizer = kind(net.parameters(), lr=0.1, **options, **form)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for _ in range(4):
            optimizer.zero_grad()
            net(torch.randn(5, 4).to(device)).square().sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        return net.state_dict()

    assert assert_like_cpu(train)["host_fallbacks"] == 0


def test_running_statistics_may_share_a_storage():
    def run(device):
        running = torch.ones(2, 3, device=device)
        F.batch_norm(torch.randn(4, 3).to(device), running[0], running[1], training=True)
        return running

    assert_like_cpu(run)


def test_a_transformer_encoder_evaluates_a_padded_batch():
    def run(device):
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        encoder = nn.TransformerEncoder(layer, 2).to(device).eval()
        padding = torch.arange(5) >= torch.tensor([[5], [3]])
        with torch.no_grad():
            y = encoder(torch.randn(2, 5, 8).to(device), src_key_padding_mask=padding.to(device))
        return y.cpu()[~padding]

    assert_like_cpu(run)


def test_autocast_narrows_products_and_keeps_the_rest_wide():
    net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16))
    on_tpu, x = copy.deepcopy(net).to("tpu"), torch.randn(4, 8)
    with torch.autocast("tpu", dtype=torch.bfloat16):
        hidden = on_tpu[0](x.to("tpu"))
        y = on_tpu[1](hidden)
        dtypes = [t.dtype for t in (hidden, hidden + hidden, y, hidden.softmax(1), net(x))]
    assert dtypes == [torch.bfloat16] * 2 + [torch.float32] * 3
    torch.testing.assert_close(y.cpu(), net(x), atol=0.05, rtol=0)
    y.square().sum().backward()
    assert on_tpu[0].weight.grad.dtype == torch.float32


def test_autocast_to_float32_widens_a_16_bit_product():
    x = torch.randn(4, 8, dtype=torch.bfloat16)
    with torch.autocast("tpu", dtype=torch.float32):
        product = x.to("tpu") @ x.to("tpu").T
    torch.testing.assert_close(product.cpu(), x.float() @ x.float().T)


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_skips_the_step_that_overflows(fused):
    net = nn.Linear(4, 1).to("tpu")
    optimizer = torch.optim.SGD(net.parameters(), 0.1, fused=fused)
    scaler = torch.amp.GradScaler("tpu", 2.0**16, growth_interval=2)
    moved = []
    for _ in range(4):
        before = net.bias.item()
        optimizer.zero_grad()
        with torch.autocast("tpu", dtype=torch.float16):
            loss = net(torch.ones(1, 4, device="tpu")).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(net.bias.item() - before)
    assert moved == pytest.approx([0, -0.1, -0.1, 0], abs=1e-6)
    assert scaler.get_scale() == 2.0**15


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(reentrant):
    def gradient(wrap):
        torch.manual_seed(3)
        x = torch.arange(40.0, device="tpu").requires_grad_()
        wrap(lambda t: F.dropout(t).square(), x).sum().backward()
        return x.grad.tolist()

    assert gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant)) == gradient(
        lambda f, x: f(x)
    )


def test_second_derivatives_and_function_transforms():
    def derivatives(device):
        x = torch.randn(3, 4).to(device).requires_grad_()
        (first,) = torch.autograd.grad(x.tanh().log_softmax(1).square().sum(), x, create_graph=True)
        per_row = torch.func.vmap(torch.func.grad(lambda row: row.sin().prod()))(x.detach())
        return torch.autograd.grad(first.square().sum(), x), per_row

    assert_like_cpu(derivatives)


def test_jacobians_and_functional_calls():
    def derivatives(device):
        net, x = nn.Linear(3, 2).to(device), torch.randn(3).to(device)
        weights = dict(net.named_parameters())
        call = partial(torch.func.functional_call, net, args=x)
        return torch.func.jacrev(call)(weights), torch.func.jvp(lambda t: t * t.sin(), (x,), (x,))

    assert_like_cpu(derivatives)


def test_hooks_see_and_change_gradients():
    def run(device):
        net, seen = nn.Linear(3, 2).to(device), []
        net.register_full_backward_hook(lambda _, inputs, outputs: seen.append(inputs[0].cpu()))
        net.weight.register_hook(lambda gradient: gradient * gradient.sum().item())
        net.bias.register_post_accumulate_grad_hook(lambda bias: seen.append(bias.grad.clone()))
        with torch.autograd.graph.save_on_cpu():
            net(torch.randn(3).to(device).requires_grad_()).exp().sum().backward()
        return seen, net.weight.grad

    assert_like_cpu(run)


def test_anomaly_detection_names_the_function():
    x = torch.zeros(2, device="tpu", requires_grad=True)
    raises = pytest.raises(RuntimeError, match=r"SqrtBackward0.* returned nan")
    with pytest.warns(UserWarning), torch.autograd.detect_anomaly(), raises:
        (x.sqrt() * 0).sum().backward()


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_autocast_follows_pytorchs_lists_for_cuda():
    from torch.testing._internal.autocast_test_lists import AutocastTestLists

    lists = AutocastTestLists(torch.device("tpu"))
    wide = lists.torch_fp32 + lists.torch_need_autocast_promote
    for expected, entries in ((torch.float16, lists.torch_fp16), (torch.float32, wide)):
        for name, arguments, *options in entries:
            if not name.startswith(("cudnn", "einsum")):
                with torch.autocast("tpu"):
                    result = getattr(torch, name)(*arguments, **(options[0] if options else {}))
                assert (result[0] if isinstance(result, tuple) else result).dtype == expected, name


def test_a_new_count_from_a_mask_compiles_nothing():
    def select(device, kept):
        x = torch.arange(120.0).view(40, 3).to(device)
        return x[x[:, 0] < 3 * kept].mean(0), x.masked_select(x < kept), (x < kept).nonzero()

    def check(kept):
        for part in range(3):
            assert_like_cpu(lambda device, part=part: select(device, kept)[part])

    check(18), check(19), check(20)
    with counting() as grown:
        check(25), check(31)
    assert (programs(grown), grown["host_fallbacks"]) == (0, 0)
    check(0)


def test_a_compiled_optimizer_step():
    def train(device):
        net = nn.Linear(2, 2).to(device)
        optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)
        step = torch.compile(optimizer.step, backend="tpu", mode="default")
        for _ in range(2):
            net(torch.ones(2, device=device)).sum().backward()
            step()
        return net.state_dict()

    assert_like_cpu(train)
