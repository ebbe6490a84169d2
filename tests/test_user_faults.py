"""The kinds of fault that users of other device backends have reported, one test a kind.

A test is a program that takes a device. It must yield on the tpu what it yields on the CPU. Each
tensor is read as it is yielded, so a yield is also a cut between compiled programs.
"""

import copy
import functools
import inspect
import io
import math

import pytest
import torch
import torch.nn.functional as F
from support import counting, programs
from torch import nn
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.simulated


def like_cpu(program=None, **tolerances):
    if program is None:
        return functools.partial(like_cpu, **tolerances)

    def results(device, parameters):
        torch.manual_seed(0)
        read = functools.partial(tree_map_only, torch.Tensor, lambda x: x.detach().cpu().clone())
        return [read(result) for result in program(device, **parameters)]

    @functools.wraps(program)
    def test(**parameters):
        want, got = results("cpu", parameters), results("tpu", parameters)
        torch.testing.assert_close(got, want, equal_nan=True, **tolerances)

    signature = inspect.signature(program)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return test


def noise(*shape, on, dtype=torch.float32):
    return torch.randn(shape).to(on, dtype)


def compiled(function, device, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="tpu", **options) if device == "tpu" else function


@like_cpu
def test_pieces_of_a_tensor_alias_it(device):
    for pieces_of in (
        lambda x: [*x.split([1, 3]), *x.chunk(4, 1), *x.unbind(1)],
        lambda x: [*x.T.tensor_split([1, 4]), *x.flatten().split(7), x.diagonal(1), x.detach()],
        lambda x: [x.narrow(1, 2, 3).movedim(0, 1)[1], x.unflatten(1, (2, 3))[::3, 1], x.data],
    ):
        base = noise(4, 6, on=device) * 2
        pieces = pieces_of(base)
        pieces[0].neg_()
        base[1:3] += 5
        pieces[-2].clamp_(max=0.5)
        yield base, pieces
        pieces[1].zero_()
        del base
        yield pieces


@like_cpu
def test_strides_address_the_storage_and_not_the_view(device):
    base = noise(3, 8, on=device).T.contiguous().T + 1
    inner = base[1:, 3:]
    views = [
        inner.as_strided((3, 2), (2, 5)),
        inner.as_strided((2, 4), (3, 1), 0),
        base[0].expand(2, 8).as_strided((4, 3), (1, 1), 17),
        base.unfold(1, 3, 2).unfold(0, 2, 1),
        inner.new_empty(0).set_(inner.untyped_storage(), 5, (3,), (4,)),
    ]
    yield views
    views[0].mul_(3)
    views[4].copy_(views[1][0, :3] + 1)
    yield base, views, [view.storage_offset() for view in views]
    leaf = noise(9, on=device).requires_grad_()
    yield torch.autograd.grad(leaf[2:].as_strided((3, 3), (2, 1), 1).square().sum(), leaf)


@like_cpu
def test_a_compiled_function_takes_and_changes_views(device):
    def function(a, b, total):
        total[1:].add_(a.detach()[0, :2])
        return (a.T @ b).tanh()[1:]

    function = compiled(function, device, fullgraph=True)
    leaf, totals = noise(5, 2, 6, on=device).requires_grad_(), noise(3, 4, on=device)
    for i, j in [(0, 4), (2, 2), (3, 1)]:
        y = function(leaf[i, :, ::2], leaf[j, :, j % 3 :][:, :3], totals[:, i])
        y.sum().backward()
        yield y, leaf.grad, totals


@like_cpu
def test_moving_a_module_keeps_what_it_shares(device):
    net = nn.Sequential(nn.Embedding(5, 3), shared := nn.Linear(3, 3), shared, nn.Linear(3, 5))
    weight = net[3].weight = net[0].weight
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    net(torch.tensor([1])).sum().backward()
    for move in (lambda: net.to(device), net.double, lambda: net.to("cpu", torch.float32)):
        move()
        net(torch.tensor([4, 0], device=weight.device)).sum().backward()
        optimizer.step()
        yield net[0].weight is net[3].weight is weight, net.state_dict()
    twin = copy.deepcopy(net.to(device))
    twin.load_state_dict(net.state_dict())
    yield twin[0].weight is twin[3].weight, twin[0].weight.data_ptr() != weight.data_ptr()


@like_cpu
def test_writes_reach_strided_targets(device):
    x, y = noise(3, 4, on=device), noise(3, 4, on=device)
    rows = torch.tensor([2, 0]).to(device)
    for view in (lambda t: t.T[1::2, :4], lambda t: t.view(4, 3, 4)[1:, 1]):
        for writes in (
            lambda t: t.addcdiv_(x, y.exp(), value=3).lerp_(x, 0.3).masked_fill_(y > 0, 2),
            lambda t: F.hardtanh(t.index_add_(0, rows, x[:2]).cumsum_(1).tril_(1), inplace=True),
            lambda t: (torch.mm(x, y.T @ y, out=t), torch.sum(x, 0, out=t[1])),
            lambda t: (torch.cat([x[:1], y[1:]], out=t), torch._foreach_mul_([t[0], t[2]], 3)),
        ):
            store = noise(8, 6, on=device)
            writes(view(store))
            yield store
    for options in ({}, {"foreach": True}):
        weight = nn.Parameter(noise(2, 3, 2, 2, on=device).to(memory_format=torch.channels_last))
        optimizer = torch.optim.AdamW([weight], 0.1, **options)
        for _ in range(2):
            weight.grad = noise(2, 3, 2, 2, on=device)
            optimizer.step()
        yield weight, weight.stride()


@like_cpu
def test_changing_a_constant_leaves_equal_ones_alone(device):
    size = 5000  # Large enough to be donated.
    for _ in range(2):
        constants = [
            torch.tensor(3, device=device),
            torch.scalar_tensor(3.0, device=device),
            torch.full((size,), 3.0, device=device),
            torch.zeros(size, device=device),
            torch.arange(size, device=device),
            torch.eye(3, device=device),
        ]
        yield constants
        twins = [x.clone() for x in constants]
        yield [x.add_(3) for x in constants]
        yield twins, twins[2] * 3


@like_cpu
def test_an_in_place_program_is_not_reused_where_the_input_lives(device):
    x, y = noise(5000, on=device), noise(5000, on=device)
    for _ in range(2):
        yield x.mul_(y)
        yield x.mul(y), x
        kept = x.clone()
        yield x.mul_(y), kept
        yield x.mul_(x.clone()).clamp_(-2, 2)
        x = x * y
        yield x
        yield torch.mul(x, y, out=y.clone()), y


@like_cpu
def test_a_copy_outlives_its_source(device):
    for source in (torch.empty(300), torch.empty(300).pin_memory(), torch.empty(2, 300).T):
        sent = [source.fill_(i).to(device, copy=True, non_blocking=i % 2 == 1) for i in range(20)]
        target = torch.empty_like(source, device=device).copy_(source, non_blocking=True)
        source.fill_(-1)
        yield sent, target
    large = torch.ones(9 << 20)  # Too large to wait on the host.
    sent = large.to(device, copy=True)
    large.zero_()
    received = sent[-3:].to("cpu", copy=True)
    yield sent.add_(1)[:3], received
    array = torch.ones(4).numpy()
    made = torch.tensor(array, device=device)
    array[:] = 0
    yield made


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.BatchNorm1d(3, momentum=None, affine=False),
        lambda: nn.InstanceNorm1d(3, track_running_stats=True),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 2)),
    ],
)
@like_cpu
def test_a_forward_pass_updates_buffers_though_its_result_is_dropped(device, make):
    layer = make().to(device)
    for batch, grad_mode in ((2, torch.enable_grad), (4, torch.no_grad), (3, torch.no_grad)):
        with grad_mode():
            layer(noise(batch, 3, 5, on=device) * 2 + 1)
        yield layer.state_dict()
    yield layer.eval()(noise(2, 3, 5, on=device)), layer.state_dict()


@like_cpu
def test_attention_masks_broadcast(device):
    q = noise(2, 4, 5, 8, on=device).requires_grad_()
    k, v = noise(2, 2, 7, 8, on=device), noise(2, 2, 7, 8, on=device)
    attend = functools.partial(F.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    for shape in [(2, 1, 1, 7), (5, 1), (4, 1, 7), (1, 1, 5, 7)]:
        keep = noise(*shape, on=device) > -0.5  # With (5, 1), some queries see no key.
        y = attend(keep)
        yield y, attend(keep.log()), torch.autograd.grad(y.square().sum(), q)
    yield attend(is_causal=True, scale=0.2)


@like_cpu
def test_operators_off_the_beaten_path(device):
    x, counts = noise(4, 4, on=device), torch.tensor([3, 0, 3, 1]).to(device)
    yield x.nanmedian(), x.quantile(0.3), x.cummax(0), x.logcumsumexp(1), x.renorm(2, 0, 1)
    yield x.kron(x), x.det(), x.cov(), x.rot90(), x.diff(), x.histc(3)
    yield counts.bincount(), counts.unique(), counts.lcm(counts + 2), counts.mode(), counts << 2
    yield torch.isin(counts, counts[:2]), x.repeat_interleave(counts, 0), x.take(counts)
    yield F.fold(F.unfold(x[None, None], 2), 4, 2), F.pixel_shuffle(x.view(4, 2, 2), 2)
    yield F.embedding_bag(counts[None], x), F.pdist(x), F.multi_margin_loss(x, counts)


@like_cpu
def test_gradients_at_kinks_and_ties(device):
    x = torch.tensor([-3, -1, -0.5, -0.0, 0, 0.5, 1, 3, 6, 6]).to(device).requires_grad_()
    zero = torch.zeros_like(x)
    outputs = [
        *(f(x) for f in (F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, F.hardtanh)),
        *(f(x) for f in (F.hardswish, F.hardsigmoid, F.softshrink, F.hardshrink, F.logsigmoid)),
        *(f(x, zero) for f in (torch.maximum, torch.fmin, torch.copysign, F.l1_loss, F.huber_loss)),
        *(x.abs(), x.clamp(-1, 1), x.clamp_min(0), x.amax(), x.max(), x.max(0).values, x.prod()),
        *(x[3:5].norm(), x.norm(1), x.pow(0), x.relu().sqrt(), F.threshold(x, 1, 9)),
        *(F.prelu(x, zero[:1] + 0.2), F.max_pool1d(x[None], 2), F.smooth_l1_loss(x, zero)),
    ]
    yield [torch.autograd.grad(y.sum(), x) for y in outputs]


@like_cpu(atol=0.06, rtol=0.03)
def test_wide_layers_take_the_narrow_results_of_autocast(device):
    first = nn.Conv1d(4, 4, 1).to(device)
    layers = [nn.LayerNorm(6), nn.GroupNorm(2, 4), nn.BatchNorm1d(4), nn.RMSNorm(6), nn.PReLU()]
    layers += [nn.GRU(6, 2), nn.LSTM(6, 2)]
    # On the CPU, the reference is float32.
    with torch.autocast("tpu", torch.bfloat16):
        hidden = first(noise(2, 4, 6, on=device))
        outputs = [layer.to(device)(hidden) for layer in layers]
        outputs = [y[0] if isinstance(y, tuple) else y for y in outputs]
    sum(y.float().mean() for y in outputs).backward()
    yield [y.float() for y in outputs], first.weight.grad


@like_cpu
def test_result_dtypes(device):
    made = [torch.full((2,), fill, device=device) for fill in (False, 7, 2.5)]
    yield made, torch.arange(3, device=device), torch.arange(0, 1, 0.5, device=device)
    for dtype in (torch.bool, torch.uint8, torch.int32, torch.float16):
        x = torch.tensor([100, 0, 3]).to(device, dtype)
        wide = torch.tensor(2, dtype=torch.float64).to(device)
        yield (
            (
                x + True,
                x * 3,
                x * 0.5,
                x / 2,
                x**2,
                2.0 ** x.clamp(max=1),
                x + wide,
                x + wide[None],
            ),
            (x.sum(), x.prod(), x.cumsum(0), x.amax(), x.any(), x.sqrt(), x == 3.0),
            (torch.where(x > 0, x, 1.5), torch.cat([x, made[1]]), torch.full_like(x, 1.9)),
        )


@like_cpu(rtol=1e-6, atol=0)
def test_float32_products_keep_float32_inputs(device):
    a = (1 + torch.rand(2, 8, 8) / 512).to(device)  # All ones in bfloat16.
    b = torch.rand(2, 8, 8).to(device)
    yield a[0] @ b[0], a @ b, a[0] @ b[0, 0], a[0, 0] @ b[0, 0], F.linear(a, b[0], b[1, 0])
    yield torch.einsum("bij,bkj->ik", a, b), F.conv1d(a, b[..., :3]), torch.baddbmm(a, a, b)


DRAWS = [
    lambda **options: torch.randn(9, device="tpu", **options),
    lambda **options: torch.randint(1 << 40, (9,), device="tpu", **options),
    lambda **options: torch.randperm(20, device="tpu", **options),
    lambda **options: torch.ones(40, device="tpu").multinomial(9, **options),
    lambda **options: torch.ones(9, 2, device="tpu").T.uniform_(**options),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_seeds_and_states_decide_draws_that_are_still_pending(draw):
    torch.manual_seed(1)
    host_state = torch.get_rng_state()
    draw()  # Dropped, but it counts.
    state = torch.tpu.get_rng_state()
    second, third = draw(), draw()
    torch.tpu.set_rng_state(state)
    # Before 2.13, PyTorch takes CUDA for the default here.
    with torch.random.fork_rng(
        [0], **({"device_type": "tpu"} if torch.__version__ < "2.13" else {})
    ):
        torch.tpu.manual_seed(1)
        first = draw()
    own = torch.Generator("tpu").manual_seed(1)
    again = [draw(generator=own), draw(), draw()]
    assert [x.tolist() for x in again] == [x.tolist() for x in (first, second, third)]
    assert first.tolist() != second.tolist() != third.tolist()
    assert torch.equal(torch.get_rng_state(), host_state)


def test_a_program_that_runs_again_draws_anew():
    def noisy(x):
        return F.dropout(x), F.dropout(x), torch.rand_like(x) * x

    x = torch.ones(200, device="tpu", requires_grad=True)
    for function in (noisy, compiled(noisy, "tpu")):
        torch.manual_seed(2)
        calls = [function(x) for _ in range(3)]
        assert len({tuple(y.tolist()) for call in calls for y in call}) == 9
        assert torch.equal(torch.autograd.grad(calls[1][0].sum(), x)[0], calls[1][0])
        torch.manual_seed(2)
        assert torch.equal(function(x)[2], calls[0][2])


@pytest.mark.parametrize("is_computed", [False, True])
@like_cpu
def test_a_bad_index_raises_the_cpus_error_and_spoils_nothing(device, is_computed):
    x = noise(3, 3, on=device)
    bad = torch.tensor([1, 3]).to(device)
    for use in (
        lambda i: x[:, i],
        lambda i: x[i - 7, 0],
        lambda i: x.take(i * 3),
        lambda i: x.clone().index_add_(0, i, x[:2]),
        lambda i: x.clone().index_copy_(1, i, x[:, :2]),
        lambda i: x.clone().index_fill_(0, i, 1),
        lambda i: x.clone().scatter_add_(0, i[None], x),
        lambda i: F.cross_entropy(x[:2], i),
        lambda i: F.embedding(-i, x).sum(),
        lambda i: F.one_hot(i, 3),
    ):
        with pytest.raises((IndexError, RuntimeError)) as raised:
            use(bad * 1 if is_computed else bad).cpu()
        yield raised.type is IndexError, x.add_(1)


@like_cpu
def test_new_scalars_without_a_read_compile_nothing(device):
    def steps(x, numbers):
        for i in numbers:
            x[i % 7].fill_(i).clamp_(max=i - 0.5)
            x = torch.where(x > i - 3, x / (1 + 1 / i), x.lerp(torch.tensor(i / 9).to(device), 0.1))
            x = F.leaky_relu(x.add(torch.full_like(x, 1 / i), alpha=-i), i / 9000)
        return x

    yield (x := steps(noise(7, 2, on=device), range(1, 200)))
    with counting() as grown:
        x = steps(x, range(200, 800))
    yield x
    assert programs(grown) <= 3


@like_cpu(rtol=1e-4, atol=1e-5)
def test_gradients_accumulate_in_bounded_memory(device):
    net = nn.Sequential(nn.Linear(64, 64), nn.Tanh()).to(device)
    total, held = 0, []
    for micro_batch in range(1, 181):
        loss = net(noise(32, 64, on=device)).square().mean()
        loss.backward()
        total += loss.detach()
        if micro_batch % 60 == 0:
            held.append(torch.tpu.memory_allocated())
    yield total, net[0].weight.grad
    assert held[2] <= held[0]


def test_sizes_that_depend_on_values_stop_compiling():
    def select(x, count):
        keep = x < count
        x[keep] *= 2
        return x[keep].softmax(0), keep.nonzero().sum(), torch.where(~keep)[0][:count] + 1, x

    def check(*counts):
        for count in counts:
            x = torch.randperm(60).float()
            got = select(x.to("tpu"), count)
            torch.testing.assert_close(got, select(x, count), check_device=False)

    check(0, 17, 18, 19, 20, 21)
    with counting() as grown:
        check(*range(22, 28))
    assert programs(grown) == 0


@pytest.mark.parametrize("map_location", [None, "cpu", "tpu:1"])
@like_cpu
def test_a_checkpoint_keeps_values_layouts_and_sharing(device, map_location):
    base = noise(3, 4, 2, on=device).permute(2, 0, 1) * 2
    state = {
        "views": [base, base[1, :, 1::2], base[0, 0].expand(2, 4), base[1, 2, 3]],
        "others": [base > 0, base.bfloat16(), base.long()[:0], nn.Parameter(base + 1)],
    }
    file = io.BytesIO()
    torch.save(state, file)
    base.fill_(math.nan)
    file.seek(0)
    loaded = torch.load(file, map_location if device == "tpu" else None, weights_only=True)
    assert loaded["views"][1].device == torch.device(
        (device == "tpu" and map_location) or base.device
    )
    loaded["views"][0].add_(1)
    yield loaded, [x.stride() for x in loaded["views"]], loaded["others"][3].requires_grad
