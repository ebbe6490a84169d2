"""torch.compile against the same code run eagerly, on the CPU or on the device."""

import copy
import logging

import pytest
import torch
import torch.nn.functional as F
from support import counting, programs, run_python
from torch import nn
from torch._higher_order_ops import scan
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def _fresh_and_captured(caplog, request, monkeypatch):
    if "tiny" not in request.node.name:
        monkeypatch.setattr("torch_tpu._compile._TINY_GRAPH", 0)
    torch.compiler.reset()
    caplog.set_level(logging.INFO, "torch_tpu")
    yield
    eager = [r.message for r in caplog.get_records("call") if "runs eagerly" in r.message]
    assert bool(eager) == ("eagerly" in request.node.name), eager


def moved(values):
    return tree_map_only(
        torch.Tensor, lambda x: x.detach().to("tpu").requires_grad_(x.requires_grad), values
    )


def assert_same(got, want, **tolerances):
    torch.testing.assert_close(got, want, check_device=False, **tolerances)


def check(function, *arguments, **options):
    """Twice, since the second call takes what the first captured. Returns what that one counted."""
    compiled = torch.compile(function, **{"fullgraph": True} | options)
    on_device = moved(arguments)
    for _ in range(2):
        with counting() as grown:
            got = compiled(*on_device)
        assert_same(got, function(*arguments))
        assert_same(on_device, arguments)
    return grown


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backend": "tpu"},
        {"backend": "inductor", "mode": "reduce-overhead"},
        {"backend": "tpu", "options": {"max_autotune": True, "async_compile": True}},
    ],
    ids=str,
)
def test_a_long_graph_is_one_launch_under_any_name(options):
    def function(x):
        for step in range(150):
            x = x.sin() + step % 3
        return x

    grown = check(function, torch.rand(5), **options)
    assert (grown["launches"], grown["traces"], programs(grown)) == (1, 0, 0)


def test_a_tiny_graph_joins_the_code_around_it():
    def function(x, scale):
        return (x.sin() * scale).sum(0)

    def program(x, wrap):
        inner = wrap(function)
        for step in range(4):
            x = x + inner(x, 0.5 + step)
        return x.cpu()

    x = torch.randn(3, 2)
    with counting() as grown:
        assert_same(program(x.to("tpu"), torch.compile), program(x, lambda f: f))
    assert (grown["launches"], grown["traces"]) == (1, 0)


def test_cpu_code_keeps_inductor(monkeypatch):
    from torch._inductor import compile_fx

    reached = []
    monkeypatch.setattr(
        compile_fx,
        "_compile_fx_main",
        lambda graph, *_, **__: reached.append(graph) or graph.forward,
    )
    torch.compile(lambda x: x + 1)(torch.ones(1, device="tpu"))
    assert not reached
    torch.compile(lambda x: x + 2)(torch.ones(1))
    assert reached


@pytest.mark.parametrize(
    "options", [{"options": {"warp_speed": 9}}, {"mode": "warp_speed"}], ids=str
)
def test_an_unknown_option_is_named(options):
    with pytest.raises(Exception, match="warp_speed"):
        torch.compile(lambda x: x + 1, backend="tpu", **options)(torch.ones(1, device="tpu"))


def test_training_with_a_compiled_optimizer_follows_the_cpu():
    def train(model, device, wrap):
        optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(1e-2))
        forward, update = wrap(model), wrap(lambda: optimizer.step())
        for step, x in enumerate(batches):
            with counting() as grown:
                forward(x.to(device)).square().mean().backward()
                update()
                optimizer.zero_grad()
            optimizer.param_groups[0]["lr"].mul_(0.5)
            assert step < 2 or programs(grown) == grown["traces"] == 0
        return model.state_dict()

    batches = torch.randn(4, 4, 3, 6, 6)
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.GELU(), nn.Flatten(), nn.Linear(64, 2)
    )
    got = train(copy.deepcopy(model).to("tpu"), "tpu", torch.compile)
    assert_same(got, train(model, "cpu", lambda f: f), atol=1e-4, rtol=1e-4)


def test_graph_breaks():
    def function(x):
        y = x.cos()
        return y * 2 if y.sum() > 0 else y - y.max().item()

    for x in (torch.zeros(3), torch.full((3,), 3.0)):
        check(function, x, fullgraph=False)


@pytest.mark.sanitized
def test_mutated_and_aliased_inputs_and_outputs():
    def function(a, b, c):
        a.add_(1)
        b[1:3].mul_(c[:2])
        total = a + b
        return total, total.view(2, 2).t(), c[1:], c

    def program(device):
        compiled = torch.compile(function, fullgraph=True) if device == "tpu" else function
        base, other = torch.arange(12.0, device=device), torch.ones(4, device=device)
        results = []
        for start in (4, 2, 0):
            torch.compiler.reset()  # Dynamo does not guard against inputs that come to overlap.
            total, view, part, same = compiled(base[:4], base[start : start + 4], other)
            view.add_(1)
            part.mul_(2)
            assert same is other
            results += [total, base.clone()]
        return results

    assert_same(program("tpu"), program("cpu"))


@pytest.mark.sanitized
@pytest.mark.parametrize(
    "view",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i].t(),
        lambda x, i: x[i, :, :1].expand(5, 7),
        lambda x, i: x[1:, i, ::2],
    ],
    ids=["row", "transposed", "expanded", "gaps"],
)
def test_views_at_changing_offsets_compile_nothing(view):
    def function(x, total):
        total.add_(x.sum())
        return x.exp()

    x, totals = torch.randn(5, 5, 6), torch.zeros(5)
    on_device, device_totals = moved((x, totals))
    compiled = torch.compile(function, fullgraph=True)
    for i in range(1, 5):
        with counting() as grown:
            got = compiled(view(on_device, i), device_totals[i])
        assert_same(got, function(view(x, i), totals[i]), check_stride=True)
        assert i == 1 or programs(grown) == grown["traces"] == 0
    assert_same(device_totals, totals)


def test_as_strided_sees_the_real_storage():
    compiled = torch.compile(lambda x: x.as_strided((2, 2), (1, 3)) * 2, fullgraph=True)
    x = torch.arange(12.0)
    assert_same(compiled(x.to("tpu")[4:6]), x[4:6].as_strided((2, 2), (1, 3)) * 2)


def test_layouts_that_tracing_does_not_foresee():
    def function(x):
        heads = x.transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads)
        return mixed.contiguous(), F.group_norm(x.permute(0, 3, 2, 1), 2).contiguous()

    x = torch.randn(2, 3, 5, 4)
    got = torch.compile(function, fullgraph=True)(x.to("tpu"))
    assert_same(got, function(x), check_stride=True)


def test_constants_round_as_in_eager_code():
    x = torch.arange(1.0, 200.0) * 49
    assert torch.equal(torch.compile(lambda x: x / 49.0)(x.to("tpu")).cpu(), x / 49.0)


def test_a_cache_is_written_in_place():
    def function(cache, position, row):
        cache.index_copy_(0, position, row)
        cache[:, 0] = 1
        return cache.sum(1)

    grown = check(function, torch.zeros(128, 64), torch.tensor([3]), torch.randn(1, 64))
    assert grown["donations"] == 1


def test_a_bad_index_raises_and_leaves_the_inputs():
    @torch.compile(fullgraph=True)
    def function(cache, table, ids):
        cache.index_copy_(0, torch.arange(2, device="tpu"), table[ids])
        table.add_(1)

    cache, table = torch.zeros(3, 4, device="tpu"), torch.ones(5, 4, device="tpu")
    function(cache, table, torch.tensor([0, 9], device="tpu"))
    function(cache, table, torch.tensor([0, 1], device="tpu"))
    with pytest.raises(IndexError, match="index"):
        torch.tpu.synchronize()
    assert (cache.sum().item(), table.sum().item()) == (0, 20)
    function(cache, table, torch.tensor([0, 1], device="tpu"))
    assert (cache.sum().item(), table.sum().item()) == (8, 40)


def test_dropout_draws_the_bits_of_eager_code():
    def function(x):
        return F.dropout(x, 0.5) + torch.rand_like(x)

    def three_calls(function):
        torch.manual_seed(1)
        return [function(torch.ones(99, device="tpu")) for _ in range(3)]

    got = three_calls(torch.compile(function, fullgraph=True))
    assert_same(got, three_calls(function))
    assert not torch.equal(got[1], got[2])


def test_checkpointing_replays_dropout():
    @torch.compile(fullgraph=True)
    def function(x):
        return checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False)

    for _ in range(2):
        x = torch.ones(99, device="tpu", requires_grad=True)
        y = function(x)
        y.sum().backward()
        assert 0 < y.count_nonzero() < 99
        assert_same(x.grad, 2 * y)


def test_autocast():
    def function(x, weight):
        with torch.autocast("tpu", torch.bfloat16):
            product = F.linear(x, weight)
            return product, product.softmax(-1)

    x, weight = torch.randn(2, 4, 8, device="tpu", requires_grad=True)
    results = torch.compile(function, fullgraph=True)(x, weight)
    assert [each.dtype for each in results] == [torch.bfloat16, torch.float32]
    assert_same(results, function(x, weight))


@pytest.mark.parametrize("layers", [1, 12], ids=["captured", "too large to capture"])
@pytest.mark.parametrize("is_marked", [False, True], ids=["dynamic", "mark_dynamic"])
def test_dynamic_sizes_go_through_the_padding_pass(layers, is_marked):
    if is_marked and layers > 1:
        pytest.skip("the same path")

    def function(x):
        for _ in range(layers):
            heads = x.view(2, -1, 2, 4).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
            x = F.layer_norm(x + mixed.transpose(1, 2).flatten(2) / x.shape[1], [8])
        return x.cumsum(1).sin().mean(1)

    compiled = torch.compile(function, fullgraph=True, dynamic=None if is_marked else True)
    for length in (34, 35, 36, 37, 38, 50, 41, 64):
        x = torch.randn(2, length, 8, requires_grad=True)
        on_device = moved(x)
        if is_marked:
            torch._dynamo.mark_dynamic(on_device, 1)
        with counting() as grown:
            got = compiled(on_device)
            got.sum().backward()
        want = function(x)
        want.sum().backward()
        assert_same((got, on_device.grad), (want, x.grad), atol=1e-3, rtol=1e-3)
        assert length < 39 or programs(grown) == 0


def test_a_large_dynamic_graph_is_captured_at_steady_or_frequent_sizes():
    def function(x):
        for _ in range(65):
            x = x.sin() + x.mean() / 99
        return x

    def call(length):
        x = torch.rand(length)
        with counting() as grown:
            assert_same(compiled(x.to("tpu")), function(x))
        return grown["traces"], grown["launches"] == 1

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    assert [call(length)[0] for length in (5, 6, 6, 7, 7, 7, 5)] == [0, 0, 0, 0, 0, 1, 0]
    assert [call(length)[0] for length in (3, 4) * 8] == [0] * 14 + [1, 1]
    # So many signatures overflow the engine's caches.
    for length in range(1, 9000):
        torch.empty(length, device="tpu").neg()
    assert [call(length) for length in (3, 7, 4)] == [(0, True)] * 3


def test_a_float_that_becomes_a_constant_is_guarded_and_traced_once():
    from torch._dynamo.utils import counters

    def function(x, slope, shift):
        return F.leaky_relu(x, slope) + shift

    compiled, x = torch.compile(function, fullgraph=True, dynamic=True), torch.randn(9)
    counters.clear()
    for slope, shift, traces in ((0.25, 1.5, 1), (0.25, 2.5, 1), (0.75, 2.5, 2)):
        assert_same(compiled(x.to("tpu"), slope, shift), function(x, slope, shift))
        assert counters["aot_autograd"]["total"] == traces


def test_a_size_that_is_tested_against_a_fraction():
    def function(x, ratio):
        if int(len(x) ** 0.5) % ratio != 0:
            return -x
        return F.softmax(x, 0).view(int(len(x) * ratio), -1)

    compiled = torch.compile(function, dynamic=True)
    for size, ratio in ((16, 0.5), (36, 0.5), (36, 0.8)):
        x = torch.randn(size)
        assert_same(compiled(x.to("tpu"), ratio), function(x, ratio))


def test_grouped_products_in_float32():
    x, experts = torch.randn(6, 4), torch.randn(2, 4, 4)
    check(
        lambda *given: torch._grouped_mm(*given),
        x,
        experts,
        torch.tensor([2, 6], dtype=torch.int32),
    )


def test_control_flow():
    def function(x, limit):
        x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), [x])
        _, x = torch.while_loop(
            lambda i, x: i < limit, lambda i, x: (i + 1, x * 1.5), [torch.zeros_like(limit), x]
        )
        return scan(lambda total, row: (total + row, total * row), torch.ones_like(x[0]), x)

    for sign in (1, -1):
        check(function, sign * torch.rand(4, 3), torch.tensor(2 + sign))


def test_sizes_that_depend_on_values():
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        check(lambda x: (x * 2)[x > 0].sum() + x.argmax().item(), torch.randn(9))


calls = []


@torch.library.custom_op("tests::through_numpy", mutates_args=["count"])
def through_numpy(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    calls.append(x.device.type)
    count += 1
    return torch.from_numpy(x.cpu().numpy() * 3).to(x.device)


through_numpy.register_fake(lambda x, count: torch.empty_like(x))


def test_a_custom_operator_runs_at_every_call():
    check(lambda x, count: through_numpy(x.sin(), count).cos(), torch.randn(3), torch.zeros(()))
    assert calls.count("tpu") == 2


@pytest.mark.sanitized
def test_a_region_that_needs_the_host_runs_eagerly():
    def function(x):
        x.add_(torch.eye(3, device=x.device))
        return torch.linalg.eigvalsh(x @ x.T) + 1

    check(function, torch.rand(3, 3))


def test_a_failed_assertion_has_its_message():
    @torch.compile(fullgraph=True)
    def function(x):
        torch._assert_async(x.sum() > 0, "the sum is negative")
        return x + 1

    assert function(torch.ones(2, device="tpu")).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="the sum is negative"):
        function(-torch.ones(2, device="tpu"))


def test_a_second_process_compiles_no_program(tmp_path):
    code = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).to("tpu")
        torch.compile(model)(torch.ones(2, 4, device="tpu")).sum().backward()
        print(model[0].weight.grad.tolist(), torch.tpu.stats()["compiles"])
    """
    first, second = (run_python(code, TORCH_TPU_CACHE_DIR=tmp_path).rsplit(" ", 1) for _ in "12")
    assert first[0] == second[0] and int(first[1]) > 0 == int(second[1])
