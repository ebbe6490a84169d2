"""Grouped products, and the models that are mixtures of experts."""

import itertools

import jax
import pytest
import torch
import transformers
from jax.extend.mlir import ir
from simulation import machine
from support import assert_like_cpu, counting, programs, run_python
from torch.testing import assert_close
from torch.tpu.ops import ragged_dot, ragged_dot_weight_grad

# Each of the CPU plugin's forms: single rows, rounds with tiles left over, no round, large tiles.
ROUTINGS = [(7, [2, 0, 3, 1]), (60, [9, 11, 1, 35]), (60, [0, 58, 0, 0]), (300, [1, 290, 0, 5])]


def by_formula(lhs, rhs, sizes):
    """Gives each row its matrix."""
    matrices = rhs.repeat_interleave(sizes, 0)
    product = (lhs[: len(matrices), None] @ matrices)[:, 0]
    return torch.nn.functional.pad(product, (0, 0, 0, len(lhs) - len(matrices)))


def with_gradients(product, device, rows, sizes, dtype=torch.float32, is_turned=False):
    torch.manual_seed(0)
    lhs, rhs, incoming = (torch.randn(s) for s in [(rows, 6), (len(sizes), 6, 10), (rows, 10)])
    # Rows of no group must reach no result.
    lhs[sum(sizes) :] = incoming[sum(sizes) :] = torch.nan
    rhs = rhs.mT.contiguous().mT if is_turned else rhs
    lhs, rhs = (x.to(device, dtype).requires_grad_() for x in (lhs, rhs))
    y = product(lhs, rhs, torch.tensor(sizes).to(device))
    return y, *torch.autograd.grad(y, [lhs, rhs], incoming.to(y))


@pytest.mark.simulated
@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("rows", "sizes"), ROUTINGS)
def test_ragged_dot_and_its_gradients(rows, sizes, dtype):
    case = rows, sizes, dtype, dtype == torch.bfloat16
    with counting() as grown:
        got = with_gradients(ragged_dot, "tpu", *case)
    assert grown["host_fallbacks"] == 0
    want = with_gradients(lambda x, w, s: by_formula(x.double(), w.double(), s).to(x), "cpu", *case)
    assert_close(
        got, want, check_device=False, atol=1e-4, rtol=1e-5 if dtype.itemsize > 2 else 1e-2
    )


def test_second_derivatives_of_the_cpu_kernel():
    lhs, rhs = (torch.randn(s, dtype=torch.float64).requires_grad_() for s in [(5, 2), (3, 2, 2)])
    sizes = torch.tensor([1, 0, 3])
    assert_close(ragged_dot(lhs, rhs, sizes), by_formula(lhs, rhs, sizes))
    assert torch.autograd.gradgradcheck(ragged_dot, (lhs, rhs, sizes))


def test_new_routing_compiles_nothing_and_reads_nothing_back():
    for step, rows in enumerate([41, 43, 45, 47, 50, 53]):
        sizes = [step, rows // 2, 0, rows // 3]
        with counting() as grown:
            got = with_gradients(ragged_dot, "tpu", rows, sizes)
        assert_close(got, with_gradients(by_formula, "cpu", rows, sizes), check_device=False)
        assert step < 4 or (programs(grown), grown["launches"]) == (0, 1)


def test_empty_sides():
    for m, k, n, g in itertools.product((0, 3), repeat=4):

        def program(device, m=m, k=k, n=n, g=g):
            lhs, rhs, y = (torch.randn(s).to(device) for s in [(m, k), (g, k, n), (m, n)])
            sizes = torch.full((g,), m // 3).to(device)
            return ragged_dot(lhs, rhs, sizes), ragged_dot_weight_grad(lhs, y, sizes)

        assert_like_cpu(program)


@pytest.mark.parametrize("device", ["tpu", "cpu"])
def test_bad_arguments_are_named(device):
    lhs, rhs, sizes = (
        x.to(device) for x in [torch.ones(4, 2), torch.ones(2, 2, 3), torch.tensor([1, 3])]
    )
    for arguments, message in [
        ((lhs.T, rhs, sizes), "shapes must be"),
        ((lhs, rhs, sizes[:1]), "shapes must be"),
        ((lhs, rhs[0], sizes), "shapes must be"),
        ((lhs, rhs.half(), sizes), "one dtype"),
        ((lhs, rhs, sizes.float()), "int32 or int64"),
        ((lhs, rhs, sizes + 1), "out of range"),
        ((lhs, rhs, sizes - 2), "out of range"),
        ((lhs, rhs, sizes + 2**32), "out of range"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            ragged_dot(*arguments).cpu()
    out = lhs.new_empty(0)
    assert ragged_dot(lhs, rhs, sizes, out=out) is out and out.tolist() == [[2.0] * 3] * 4


ON_A_TPU = """
    import torch
    torch.manual_seed(0)
    x, experts = (torch.randn(s).to("tpu").requires_grad_() for s in [(9, 4), (3, 6, 4)])
    y = torch.tpu.ops.ragged_dot(x, experts.mT, torch.tensor([2, 0, 5]).to("tpu"))
    y.square().sum().backward()
    torch.tpu.synchronize()
"""


def test_a_tpu_gets_the_ragged_products_that_jax_gives_it(tmp_path):
    def ragged_dots(module):
        operations = module.body.operations[0].regions[0].blocks[0].operations
        return sorted(
            [
                str(op.attributes[name])
                for name in ("ragged_dot_dimension_numbers", "precision_config")
            ]
            + [str(value.type) for value in (*op.operands, *op.results)]
            for op in operations
            if op.operation.name == "chlo.ragged_dot"
        )

    def products(x, experts, y, sizes):
        def product(left, right, axes, groups):
            numbers = jax.lax.RaggedDotDimensionNumbers((axes, ((), ())), [0], groups)
            return jax.lax.ragged_dot_general(left, right, sizes, numbers, "highest")

        forward = product(x, experts, ([1], [2]), [0])
        return forward, product(y, experts, ([1], [1]), [0]), product(x, y, ([0], [0]), [])

    run_python(ON_A_TPU, **machine.build(tmp_path))
    (program,) = (text for text in machine.logs(tmp_path, "program") if "ragged_dot" in text)
    arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in [(9, 4), (3, 6, 4), (9, 6)]]
    traced = jax.jit(products).trace(*arrays, jax.ShapeDtypeStruct([3], "int32"))
    theirs = traced.lower(lowering_platforms=("tpu",)).compiler_ir()
    ours = ragged_dots(ir.Module.parse(program, theirs.context))
    assert len(ours) == 3 and ours == ragged_dots(theirs) and "while" not in program


SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "head_dim": 16}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 32}
SIZES |= {"num_experts": 8, "moe_intermediate_size": 16, "initializer_range": 0.3}
CONFIGS = {
    "Qwen3": lambda: transformers.Qwen3MoeConfig(num_experts_per_tok=2, **SIZES),
    "Gemma": lambda: transformers.Gemma4TextConfig(
        enable_moe_block=True, top_k_experts=2, hidden_size_per_layer_input=0, **SIZES
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_generate_takes_the_grouped_path(name, monkeypatch):
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[name]()).eval()
    prompts, devices = torch.randint(3, 96, (2, 3, 5)), set()
    grouped = torch._grouped_mm
    monkeypatch.setattr(
        torch, "_grouped_mm", lambda x, *a, **k: devices.add(x.device.type) or grouped(x, *a, **k)
    )

    def generate(ids):
        options = {"do_sample": False, "min_new_tokens": 4, "max_new_tokens": 4}
        options |= {"return_dict_in_generate": True, "output_logits": True}
        result = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
        return result.sequences.cpu(), torch.stack(result.logits).cpu()

    want = [generate(ids) for ids in prompts]
    model.to("tpu")
    with counting() as first:
        got = [generate(prompts[0].to("tpu")) for _ in range(2)][1:]
    with counting() as second:
        got.append(generate(prompts[1].to("tpu")))
    assert_close(got, want, atol=1e-3, rtol=1e-3)
    assert "tpu" in devices and first["host_fallbacks"] == programs(second) == 0
