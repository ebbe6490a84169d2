"""JAX's tuned TPU kernels, through Pallas's interpreter and as a TPU would get them."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from simulation import machine
from support import counting, programs, run_python
from torch.testing import assert_close
from torch.tpu.ops import ragged_dot, splash_sdpa
from torch.tpu.pallas import tuned_kernels, uses_tuned_kernels

from torch_tpu._pallas import megablox, splash
from torch_tpu._tools import doctor, routes


def with_gradients(function, device, *shapes, dtype=torch.float32):
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    result = function(*inputs)
    return result, *torch.autograd.grad(result, inputs, torch.randn(result.shape).to(result))


def check(function, reference, *shapes, dtype=torch.float32):
    with counting() as grown:
        got = with_gradients(function, "tpu", *shapes, dtype=dtype)
    want = with_gradients(reference, "cpu", *shapes, dtype=dtype)
    tolerance = 1e-4 if dtype == torch.float32 else 5e-2
    assert_close(got, want, check_device=False, atol=tolerance, rtol=tolerance)
    assert grown["host_fallbacks"] == 0
    return grown


def shapes(queries, keys, heads=2, key_heads=2):
    return (2, heads, queries, 64), (2, key_heads, keys, 64), (2, key_heads, keys, 32)


@pytest.mark.parametrize(
    ("sizes", "options", "dtype"),
    [
        ((128, 128), {"is_causal": True}, torch.bfloat16),
        ((130, 70), {"is_causal": True, "scale": 0.3}, torch.float32),
        ((5, 200, 4, 2), {"is_causal": False, "enable_gqa": True}, torch.float32),
    ],
)
def test_splash_attention(sizes, options, dtype):
    check(
        lambda *x: splash_sdpa(*x, **options),
        lambda *x: F.scaled_dot_product_attention(*x, **options),
        *shapes(*sizes),
        dtype=dtype,
    )


def test_windows_segments_and_tuning():
    ids = torch.arange(600).view(2, 300) // 170
    behind = torch.arange(300)[:, None] - torch.arange(300)
    mask = (behind >= 0) & (behind <= 90) & (ids[:, None, :, None] == ids[:, None, None])
    tuning = {"block_q": 128, "block_kv": 256, "block_dkv": 128, "k_layout": "SEQ_MINOR"}
    tuning |= {"use_fused_bwd_kernel": False}
    check(
        lambda *x: splash_sdpa(*x, local_window_size=90, segment_ids=ids.to("tpu"), **tuning),
        lambda *x: F.scaled_dot_product_attention(*x, mask),
        *shapes(300, 300),
    )


def test_splash_attention_under_compile():
    check(
        torch.compile(lambda *x: splash_sdpa(*x).sin(), fullgraph=True),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True).sin(),
        *shapes(100, 100),
    )


def test_nearby_lengths_share_a_program():
    for length in (100, 101, 102, 103, 104, 105):
        grown = check(
            splash_sdpa,
            lambda *x: F.scaled_dot_product_attention(*x, is_causal=True),
            *shapes(length, length),
        )
    assert programs(grown) == 0


def test_splash_attention_names_what_is_wrong():
    q = torch.ones(1, 4, 8, 16, device="tpu")
    for given, options, message in [
        ((q, q[:, :2], q[:, :2]), {}, "enable_gqa=False"),
        ((q, q, q.half()), {}, "bfloat16"),
        ((q[0], q[0], q[0]), {}, "shapes"),
        ((q, q, q), {"block_q": 100}, "multiples of 128"),
        ((q, q, q), {"q_layout": "rows"}, "layout"),
        ((q, q, q), {"local_window_size": -1}, "negative"),
        ((q, q, q), {"segment_ids": q[0, 0].int()}, "segment_ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            splash_sdpa(*given, **options)


@pytest.fixture
def routed(monkeypatch):
    """The names of the tuned kernels that have been called."""
    names = []
    for module, name in (splash, "attend"), (megablox, "multiply"):

        def noting(*args, name=name, original=getattr(module, name), **kwargs):  # noqa: B008
            names.append(name)
            return original(*args, **kwargs)

        monkeypatch.setattr(module, name, noting)
    return names


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_switch_routes_grouped_products(routed, dtype):
    sizes = torch.tensor([130, 0, 3, 60])

    def ragged(x, matrices):
        return ragged_dot(x, matrices, sizes.to(x.device))

    def grouped(x, matrices):
        return torch._grouped_mm(x, matrices.mT, sizes.cumsum(0).int().to(x.device))

    with tuned_kernels():
        check(ragged, ragged, (200, 24), (4, 24, 136), dtype=dtype)
        check(grouped, lambda x, m: ragged(x, m.mT), (200, 24), (4, 136, 24), dtype=dtype)
        assert len(routed) == 6
        x = torch.ones(8, 8, device="tpu")
        with pytest.raises(RuntimeError, match="out of range"):
            ragged(x, x.expand(4, 8, 8)).cpu()
        with pytest.raises(RuntimeError, match="shapes must be"):
            ragged(x, x.expand(3, 8, 8))


def test_the_switch_routes_only_the_attention_that_suits(routed):
    def causal(*x):
        return F.scaled_dot_product_attention(*x, is_causal=True)

    def masked(*x):
        return F.scaled_dot_product_attention(*x, x[0][0, 0, :, :1].detach())

    with tuned_kernels():
        check(causal, causal, *shapes(128, 128))
        check(torch.compile(causal, fullgraph=True), causal, *shapes(128, 128))
        with torch.inference_mode():
            x = torch.randn(1, 1, 128, 8)
            assert_close(causal(*[x.to("tpu")] * 3).cpu(), causal(x, x, x))
        assert len(routed) >= 3 and uses_tuned_kernels()
        routed.clear()
        check(causal, causal, *shapes(1, 128))
        check(masked, masked, *shapes(128, 128))
    check(causal, causal, *shapes(128, 128))
    assert not routed and not uses_tuned_kernels()


def test_an_unchanged_model_takes_both_kernels(routed):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    sizes |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    config = transformers.Qwen3MoeConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model, ids = transformers.Qwen3MoeForCausalLM(config), torch.randint(50, (1, 130))

    def step(ids):
        loss = model(ids, labels=ids).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    want = step(ids)
    model.to("tpu")
    with tuned_kernels():
        assert_close(step(ids.to("tpu")), want, check_device=False)
    assert set(routed) == {"attend", "multiply"}


def test_the_setting_turns_the_switch_on():
    code = """
        import torch
        x = torch.ones(1, 1, 128, 8, device="tpu")
        with torch.autograd.profiler.profile() as profile:
            y = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        print(y.mean().item(), any("splash" in event.name for event in profile.function_events))
    """
    assert run_python(code, TORCH_TPU_TUNED_KERNELS=1) == "1.0 True"


def test_the_selftest_checks_and_times_both_routes(routed, monkeypatch):
    small = {name: work._replace(timed=work.checked) for name, work in routes.WORK.items()}
    monkeypatch.setattr(routes, "WORK", small)
    checks = list(doctor._tuned_kernels())
    assert [check.status for check in checks] == ["ok"] * 2 and set(routed) == {
        "attend",
        "multiply",
    }
    assert all("ms tuned and" in check.detail for check in checks)
    monkeypatch.setattr(splash, "attend", lambda q, k, v, *_, **__: q + k + v)
    (check,) = doctor._tuned_kernels()
    assert check.status == "note" and check.detail.startswith("tuned attention: Tensor-likes")


ON_A_TPU = """
    import contextlib, torch
    torch.tpu.pallas.tuned_kernels(True)
    for dtype in (torch.float32, torch.bfloat16):
        q, x, experts = (
            torch.ones(shape, dtype=dtype, device="tpu", requires_grad=True)
            for shape in [(2, 4, 1000, 64), (300, 200), (8, 600, 200)]
        )
        y = torch.nn.functional.scaled_dot_product_attention(q, q, q)
        z = torch._grouped_mm(x, experts.mT, torch.arange(8).int().to("tpu"))
        gradients = torch.autograd.grad(y.sum() + z.sum(), [q, x, experts])
        with contextlib.suppress(RuntimeError):  # The simulation cannot compile a kernel.
            torch.tpu.synchronize()
"""


def test_a_tpu_gets_each_kernel_once(tmp_path):
    run_python(ON_A_TPU, **machine.build(tmp_path))
    # Attention and its gradient, and the product and its two.
    counts = {("bf16" in x, x.count("@tpu_custom_call")) for x in machine.logs(tmp_path, "program")}
    assert {(False, 5), (True, 5)} <= counts and max(count for _, count in counts) == 5
