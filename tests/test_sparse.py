"""Sparse COO tensors against the CPU's."""

import copy
import io

import pytest
import torch
from support import counting
from torch import nn
from torch.utils._pytree import tree_map_only

# Out of order, and with one place twice.
PLACES = torch.tensor([[2, 0, 2, 1, 0], [3, 1, 3, 0, 2]])
OTHER_PLACES = torch.tensor([[0, 2, 1], [1, 3, 3]])


def sparse(places, values, shape=(3, 4)):
    return torch.sparse_coo_tensor(places.to(values.device), values, shape, check_invariants=True)


def assert_same(got, want):
    def comparable(x):
        return (str(x.layout), x.detach().cpu().to_dense())

    got, want = tree_map_only(torch.Tensor, comparable, (got, want))
    for (got_layout, a), (want_layout, b) in zip(got, want, strict=True):
        assert got_layout == want_layout
        torch.testing.assert_close(a, b)


DIFFERENTIABLE = {
    "to_dense": lambda s, t, x: s.to_dense(),
    "coalesce": lambda s, t, x: s.coalesce().values(),
    "dense plus": lambda s, t, x: torch.add(x, s, alpha=2) - t,
    "sparse plus": lambda s, t, x: (s + t).to_dense(),
    "scaled": lambda s, t, x: (2 * s / 3).to_dense(),
    "times dense": lambda s, t, x: (s * x).to_dense(),
    "times sparse": lambda s, t, x: (s * t).to_dense(),
    "sparse.mm": lambda s, t, x: torch.sparse.mm(s.coalesce(), x.t()),
    "addmm": lambda s, t, x: torch.sparse.addmm(x[:, :3], s, x.t(), beta=2, alpha=3),
    "linear": lambda s, t, x: nn.functional.linear(x, s),
    "sum": lambda s, t, x: torch.sparse.sum(s),
    "to_sparse": lambda s, t, x: x.to_sparse().values(),
}
OTHERS = {
    "indices": lambda s, t, x: (s.coalesce() + t.coalesce()).indices(),
    "empty": lambda s, t, x: x + torch.zeros_like(s).coalesce() * t,
    "rows": lambda s, t, x: x + sparse(PLACES[:1], x[PLACES[1] % 3]).coalesce(),
    "no sparse dimension": lambda s, t, x: x + sparse(PLACES[:0, :2], torch.stack([x, x])),
    "mask": lambda s, t, x: x.sparse_mask(t.coalesce()),
    "mv": lambda s, t, x: s @ x[0],
    "unary": lambda s, t, x: s.abs().sqrt().neg_().tanh() ** 2,
    "shapes": lambda s, t, x: (
        torch.cat([s, t]).t().unsqueeze(0).permute(2, 0, 1).narrow_copy(0, 1, 4)
    ),
    "reductions": lambda s, t, x: s.sum(1).to_dense() + s.norm() + s.sum() + s.isnan().any(),
    "casts": lambda s, t, x: x.double().add_(s.bfloat16().coalesce()).float().round(decimals=1),
    "in place": lambda s, t, x: s.clone().mul_(2).sub_(t).div_(4),
    "copies": lambda s, t, x: copy.deepcopy(s).cpu().to(x.device),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE | OTHERS)
def test_an_operator_gives_the_cpus_answer(name):
    def results(device):
        leaves = [x.to(device).requires_grad_(name in DIFFERENTIABLE) for x in copy.deepcopy(given)]
        s, t, x = sparse(PLACES, leaves[0]), sparse(OTHER_PLACES, leaves[1]), leaves[2]
        result = (DIFFERENTIABLE | OTHERS)[name](s, t, x)
        assert result.device.type == device
        if name in DIFFERENTIABLE:
            result.sin().sum().backward()
        return [result, *(leaf.grad for leaf in leaves if leaf.grad is not None)]

    given = torch.randn(5), torch.randn(3), torch.randn(3, 4)
    with counting() as grown:
        assert_same(results("tpu"), results("cpu"))
    assert grown["host_fallbacks"] == 0


@pytest.mark.parametrize(
    ("layer", "make_optimizer"),
    [
        (nn.Embedding, lambda given: torch.optim.SGD(given, 0.1, momentum=0.9)),
        (nn.Embedding, lambda given: torch.optim.SparseAdam(given, 0.1)),
        (nn.EmbeddingBag, lambda given: torch.optim.Adagrad(given, 0.1)),
    ],
    ids=["SGD", "SparseAdam", "Adagrad"],
)
def test_sparse_embeddings_train(layer, make_optimizer):
    def train(model, device):
        optimizer = make_optimizer(model.parameters())
        for ids in batches.to(device):
            optimizer.zero_grad()
            (model(ids).sin().sum() + model(ids[:1]).sum()).backward()
            optimizer.step()
        return [model.weight, model.weight.grad]

    model, batches = layer(9, 4, padding_idx=0, sparse=True), torch.randint(9, (3, 2, 3))
    assert_same(train(copy.deepcopy(model).to("tpu"), "tpu"), train(model, "cpu"))


def test_a_compiled_embedding_has_a_sparse_gradient():
    model, ids = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Tanh()), torch.tensor([1, 7, 1])
    moved = copy.deepcopy(model).to("tpu")
    torch.compile(moved)(ids.to("tpu")).sum().backward()
    model(ids).sum().backward()
    assert_same([moved[0].weight.grad], [model[0].weight.grad])


def test_a_sparse_tensor_is_printed_and_saved_and_keeps_its_device():
    original = sparse(PLACES, torch.arange(5.0))
    file = io.BytesIO()
    torch.save(original.to("tpu:1"), file)
    file.seek(0)
    loaded = torch.load(file)
    assert (loaded * 2).coalesce().device == loaded._values().device == torch.device("tpu:1")
    assert "nnz=5" in repr(loaded)
    assert_same([loaded], [original])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s, x: torch.sparse.softmax(s, 0), NotImplementedError, "softmax.*to_dense"),
        (lambda s, x: s @ s.t(), NotImplementedError, "to_dense"),
        (lambda s, x: s + x, RuntimeError, r"add\(dense, sparse\)"),
        (lambda s, x: x[:2] + s, RuntimeError, "equal sizes"),
        (lambda s, x: x.cpu() + s, RuntimeError, "same device"),
        (lambda s, x: x.long().add_(s), RuntimeError, "can't convert"),
        (lambda s, x: s @ x, RuntimeError, "cannot multiply"),
        (lambda s, x: sparse(PLACES + 1, s._values()), RuntimeError, "inconsistent with indices"),
    ],
)
def test_an_error_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(sparse(PLACES, torch.ones(5, device="tpu")), torch.ones(3, 4, device="tpu"))
