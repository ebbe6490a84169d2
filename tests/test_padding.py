"""Each way of combining or moving elements along a padded axis, with poison in the padding."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_like_cpu, counting, programs, run_python

WIDTH = 6


def positions(x, axis=1):
    return torch.arange(x.shape[axis], device=x.device)


def attention(x, **options):
    heads = x.view(*x.shape[:2], 2, 3).transpose(1, 2)
    return F.scaled_dot_product_attention(
        heads, heads[:, :1], heads[:, 1:], enable_gqa=True, **options
    )


def shifted_loss(x):
    targets = (positions(x) % WIDTH).repeat(x.shape[0], 1)
    return F.cross_entropy(x[:, :-1].flatten(0, 1), targets[:, 1:].flatten(), ignore_index=2)


def overwritten(x):
    y = x.clone()
    y[:, 1:-1] = x[:, 2:] * 2
    return y


def lstm(x):
    weights = [torch.randn(4 * WIDTH, WIDTH).to(x.device) / 2 for _ in range(4)]
    state = [x[:, 0].expand(2, -1, -1)] * 2
    output, hidden, cell = torch.lstm(x, state, weights, False, 1, 0, True, True, True)
    return output + (hidden * cell).mean()


def convolved(x, function, **options):
    """The kernel comes from x, so that its gradient is checked too."""
    kernel = x[0, :3].T[:, None] * torch.randn(WIDTH // options.get("groups", 1), 1).to(x.device)
    return function(x.mT, kernel / 4, **options)


def repeated_keys(x):
    """As Transformers shares a key head among query heads."""
    keys = x[:, None, None].expand(-1, 2, 3, -1, -1).flatten(1, 2)
    return keys.sin() @ keys.mT @ keys


# Each takes [batch, length, WIDTH].
CASES = {
    "sum": lambda x: x.sum((0, 1)),
    "mean": lambda x: x.mean(),
    "prod": lambda x: x.tanh().prod(1),
    "max": lambda x: (-x.abs()).max(1).values,
    "min": lambda x: x.abs().amin((0, 1)),
    "argmax_of_all": lambda x: x.argmax(),
    "variance": lambda x: x.var(1),
    "norm": lambda x: x.norm(),
    "any_all": lambda x: (x.isfinite().all(), x.isnan().any()),
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x: F.layer_norm(x.mT, x.shape[1:2]),
    "merged_contraction": lambda x: x.flatten(0, 1).T @ x.flatten(0, 1),
    "batched_contraction": lambda x: x.mT @ x,
    "attention": attention,
    "causal_attention": lambda x: attention(x, is_causal=True),
    "repeated_keys": repeated_keys,
    "one_row_copied": lambda x: (x * 1).index_copy_(1, positions(x)[-1:], x[:, :1]),
    "shifted_loss": shifted_loss,
    "lstm": lstm,
    "convolution": lambda x: convolved(x, F.conv1d, padding=2, dilation=2),
    "strided_convolution": lambda x: convolved(x, F.conv1d, stride=2, groups=2),
    "transposed_convolution": lambda x: convolved(x, F.conv_transpose1d, padding=1),
    "last_row": lambda x: x[:, -1] * 1,
    "overwritten": overwritten,
    "flip": lambda x: x.flip(1),
    "append": lambda x: torch.cat([x, x[:, :1]], 1),
    "join": lambda x: torch.cat([x[:, :1], x, x], 1).sum(1),
    "stack": lambda x: torch.stack([x, x.exp()]).sum(0) + torch.stack([x, -x], 1).amax(1),
    "pad": lambda x: F.pad(x, (0, 0, 1, 2), value=3.0),
    "triangle": lambda x: (x @ x.mT).tril(-1).sum(-1),
    "sort": lambda x: x.sort(dim=1, descending=True).values,
    "top": lambda x: x.topk(2, dim=1).values,
    "gather": lambda x: x[:, positions(x).flip(0)],
    "scatter": lambda x: x[:, :2].index_add(1, positions(x) % 2, x),
}


def run(case, batch, length, device, poison):
    leaf = (torch.rand(batch, length, WIDTH) + 0.5).to(device).requires_grad_()
    # Uploads are padded with zeros, which these turn into poison.
    x = {"nan": leaf / leaf * leaf - 1, "inf": 1 / leaf - 1, "-inf": leaf.log()}[poison]
    y = CASES[case](x)
    if isinstance(y, tuple) or not y.requires_grad:
        return y
    return y.detach(), torch.autograd.grad(y.square().sum(), leaf)


@pytest.mark.parametrize(
    "poison", [pytest.param("nan", marks=pytest.mark.sanitized), "inf", "-inf"]
)
@pytest.mark.parametrize("case", CASES)
def test_padding_leaks_nothing_and_stops_compiles(case, poison):
    def check(batch, length):
        return assert_like_cpu(
            lambda device: run(case, batch, length, device, poison), rtol=1e-4, atol=1e-4
        )

    for batch, length in [(3, 19), (4, 20), (5, 21)]:
        check(batch, length)
    for batch, length in [(7, 23), (6, 26)]:
        grown = check(batch, length)
        assert (programs(grown), grown["host_fallbacks"]) == (0, 0)


def test_a_size_that_fills_its_bucket_shares_the_program():
    def total(length):
        return (torch.ones(length).to("tpu").exp2() + 3).sum().item()

    total(40)
    total(41)
    with counting() as grown:
        assert total(64) == 5 * 64
    assert programs(grown) == 0


def test_padding_adds_at_most_a_quarter_to_a_large_size():
    for length in range(1000, 2200, 101):
        torch.tpu.synchronize()
        before = torch.tpu.memory_allocated()
        x = torch.full((length, 3), 2.0, device="tpu").sin()
        torch.tpu.synchronize()
        assert x.nbytes <= torch.tpu.memory_allocated() - before <= 1.25 * x.nbytes
        del x


@pytest.mark.sanitized
def test_a_padded_value_serves_a_program_that_factors_it_differently():
    def program(device):
        results = []
        for rows in (6, 8, 10, 12):
            x = torch.rand(rows, 6).to(device).log()
            x.cpu()
            results += [x.view(6, rows).sum(1), x.view(2, -1, 3).sum(1), x.view(-1)[1::5] + 1]
            results[-1].cpu()
        return results

    assert_like_cpu(program)


def test_a_second_models_weights_stay_unpadded_beside_their_padded_state():
    """The same program makes each optimizer's state, so its sizes seem to move."""
    code = """
        import torch
        for rows, initialize in (300, torch.sin), (330, torch.cos):
            before = torch.tpu.memory_allocated()
            weight = initialize(torch.ones(rows, 50).to("tpu"))
            torch.tpu.synchronize()
            weight.grad, optimizer = weight.clone(), torch.optim.AdamW([weight])
            optimizer.step()
            weight.grad = None
            print((torch.tpu.memory_allocated() - before) / weight.nbytes)
            del weight, optimizer
    """
    assert run_python(code).split() == ["3.0", "3.0"]


def test_many_moving_axes_do_not_multiply_the_memory():
    torch.tpu.synchronize()
    torch.tpu.reset_peak_memory_stats()
    before = torch.tpu.memory_allocated()
    for size in (2, 3, 5):
        x = torch.ones([size] * 8).to("tpu") * 2
        assert x.sum().item() == 2 * size**8
    assert torch.tpu.max_memory_allocated() - before < 2 * x.nbytes
