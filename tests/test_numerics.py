"""Results that a compiler's rewrites or another rounding could change."""

import pytest
import torch
from support import assert_like_cpu

pytestmark = pytest.mark.sanitized


def test_rotary_embeddings_through_complex_views_stay_in_one_program():
    def program(device):
        x, angles = torch.randn(2, 6, 8).to(device), torch.randn(6, 4).to(device)
        turns = torch.polar(torch.ones_like(angles), angles)
        turned = torch.view_as_complex((x * 2).unflatten(-1, (4, 2))) * turns.conj()
        turned.imag[0] += 1
        return torch.view_as_real(turned).flatten(-2) + 1

    grown = assert_like_cpu(program)
    assert (grown["launches"], grown["host_fallbacks"]) == (1, 0)


def test_the_gradient_of_a_complex_maximum_norm_finds_its_element():
    def program(device):
        x = torch.randn(200, 5, dtype=torch.complex64).to(device).requires_grad_()
        lengths = torch.linalg.vector_norm(x, torch.inf, 1, dtype=torch.complex128)
        return torch.autograd.grad(lengths.sum(), x)

    assert_like_cpu(program)


def test_nan_times_a_false_mask_is_nan():
    assert_like_cpu(
        lambda device: torch.full((3,), torch.nan).to(device) * (torch.arange(3).to(device) > 0)
    )


def test_a_small_batch_of_products_with_transposed_sides():
    def program(device):
        left, right = torch.randn(2, 2, 2).to(device), torch.randn(2, 4, 2).to(device)
        return left.mT @ right.mT

    assert_like_cpu(program)


@pytest.mark.parametrize(
    "transposed",
    [lambda x: x.T[None], lambda x: x.T * 2, lambda x: x.T.contiguous(), lambda x: x[None].mT[0]],
)
def test_a_bfloat16_product_with_a_transposed_left_side(transposed):
    def program(device):
        left, right = (torch.randn(8, 40).bfloat16().to(device) for _ in range(2))
        left = transposed(left)
        return left.bmm(right[None]) if left.dim() == 3 else left @ right

    assert_like_cpu(program)


def test_sixteen_bit_gradients_join_in_a_wider_buffer_as_fsdp_has_it():
    def program(device):
        gradients = [torch.randn(shape).bfloat16().to(device) for shape in ((5, 3), (4,))]
        return torch._chunk_cat(gradients, 0, 2, out=torch.empty(2, 11, device=device))

    assert assert_like_cpu(program, rtol=0, atol=0)["host_fallbacks"] == 0


@pytest.mark.parametrize(("name", "batch"), [("mm", ()), ("bmm", (2,))])
def test_sixteen_bit_products_keep_a_float32_result_as_on_cuda(name, batch):
    product, added = getattr(torch, name), torch.baddbmm if batch else torch.addmm

    def program(device):
        left, right = torch.randn(2, *batch, 9, 9).bfloat16().to(device)
        total = torch.randn(*batch, 9, 9).to(device)
        sides = (left.float(), right.float()) if device == "cpu" else (left, right, torch.float32)
        return (
            product(*sides),
            added(total, *sides, beta=2, alpha=3),
            added(total, *sides, out=total),
        )

    assert assert_like_cpu(program)["host_fallbacks"] == 0
    with pytest.raises(RuntimeError, match="out_dtype"):
        product(*torch.ones(2, *batch, 3, 3, device="tpu"), torch.bfloat16)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the loss is new in that version")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_chunked_loss_keeps_its_logits_in_float32(dtype):
    def program(device):
        x, weight = (torch.randn(shape).to(device, dtype) for shape in [(16, 8), (64, 8)])
        # It shifts every logit alike, to where 16 bits leave little for fractions.
        x[:, 0], weight[:, 0] = 16, 16
        targets, options = torch.arange(16, device=device), torch.nn.LinearCrossEntropyOptions()
        return torch.nn.functional.linear_cross_entropy(
            x, weight, targets, reduction="none", options=options
        )

    assert_like_cpu(program, rtol=1e-2, atol=1e-2)


def test_a_long_sum_of_squares_takes_each_element_once():
    """Small integers, so that it is exact. The CPU plugin's form depends on which sizes divide."""

    def program(device):
        shapes = (65544,), (1001, 72), (9, 8191)
        arrays = [torch.randint(1, 4, shape).float().to(device) for shape in shapes]
        return [(x * x).sum() for x in arrays]

    assert_like_cpu(program, rtol=0, atol=0)
