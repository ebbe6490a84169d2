"""Sparse COO tensors, whose indices and values are dense tensors on the device.

Most of PyTorch's sparse kernels only call dense operators on those two, so they serve here too.
The few that loop over elements are written again below, and every other operator raises.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_tpu import _native, tpu

aten = torch.ops.aten

_STRUCTURE = """
    _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty.memory_format
    empty_like zeros.out zero_ clone copy_ copy_sparse_to_sparse_ resize_as_sparse_ sparse_resize_
    sparse_resize_and_clear_ sparse_dim dense_dim _nnz is_coalesced _coalesced_ indices values
    _indices _values _to_dense _to_sparse _to_sparse.sparse_dim cat permute unsqueeze narrow_copy
"""
_ARITHMETIC = """
    add.Tensor add_.Tensor sub.Tensor sub_.Tensor sub.out pow.Tensor_Scalar mm mv sum
    sum.dim_IntList native_norm native_norm.ScalarOpt_dim_dtype norm.ScalarOpt_dim any isnan isinf
"""
_UNARY = "abs neg sqrt sign sgn relu tanh sin expm1 log1p nan_to_num"
_PORTABLE = (_STRUCTURE + _ARITHMETIC).split() + [
    name + form for name in _UNARY.split() for form in ("", "_")
]

_KEY = "SparsePrivateUse1"
_kernels: Any = torch.library.Library("aten", "IMPL")
_fallbacks: Any = torch.library.Library("_", "IMPL")


def _refuse(what: object, *_: object, **__: object) -> NoReturn:
    raise NotImplementedError(
        f"{what} does not take Sparse tensors on the tpu device: use to_dense() or cpu() first"
    )


def _borrow(name: str, source: str, key: str) -> None:
    packet, _, overload = name.partition(".")
    known = getattr(getattr(aten, packet), overload or "default")
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, source))

    def kernel(*args: object, **kwargs: Any) -> object:  # noqa: ANN401
        # A new sparse tensor takes the current device, whatever its kernel was told.
        named = [kwargs.get("device"), *(getattr(x, "device", None) for x in tree_leaves(args))]
        with tpu.device(next((each for each in named if each and each.type == "tpu"), None)):
            return known.redispatch(keys, *args, **kwargs)

    _kernels.impl(name, _native.untraced(kernel), key)


def _implements(name: str, key: str = _KEY) -> Callable[[Callable[..., Tensor]], None]:
    return lambda kernel: _kernels.impl(name, _native.untraced(kernel), key)


def _check(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _made_of(indices: Tensor, values: Tensor, shape: torch.Size, is_coalesced: bool) -> Tensor:
    return aten._sparse_coo_tensor_unsafe(
        indices, values, shape, layout=torch.sparse_coo, dtype=values.dtype, device=values.device,
        is_coalesced=is_coalesced,
    )  # fmt: skip


def _with_values(sparse: Tensor, values: Tensor) -> Tensor:
    return _made_of(sparse._indices().clone(), values, sparse.shape, sparse.is_coalesced())


def _positions(sparse: Tensor) -> Tensor:
    """Each entry's row-major position in the sparse dimensions."""
    indices = sparse._indices()
    rows = zip(indices, sparse.shape, strict=False)
    start = indices.new_zeros(sparse._nnz())
    return functools.reduce(lambda sofar, row: sofar * row[1] + row[0], rows, start)


def _values_at(source: Tensor, sparse: Tensor) -> Tensor:
    """What a dense or sparse source holds at each of the entries of `sparse`."""
    shape = sparse._values().shape
    if not source.is_sparse:
        return source.expand(sparse.shape)[tuple(sparse._indices())].expand(shape).clone()
    _check_alike(source, sparse)
    source = source.coalesce()
    if source._nnz() == 0:
        return source._values().new_zeros(shape)
    held, wanted = _positions(source), _positions(sparse)
    places = torch.searchsorted(held, wanted).clamp(max=len(held) - 1)
    is_absent = (held[places] != wanted).view(-1, *[1] * sparse.dense_dim())
    return source._values()[places].masked_fill(is_absent, 0)


def _check_alike(a: Tensor, b: Tensor) -> None:
    _check(a.shape == b.shape, f"expected equal sizes, but got {list(a.shape)} and {list(b.shape)}")
    _check(a.device == b.device, f"expected the same device, but got {a.device} and {b.device}")
    is_split_alike = not (a.is_sparse and b.is_sparse) or a.sparse_dim() == b.sparse_dim()
    _check(is_split_alike, "expected tensors with the same number of sparse dimensions")


def _check_cast(dtype: torch.dtype, out: Tensor) -> None:
    _check(torch.can_cast(dtype, out.dtype), f"can't convert result type {dtype} to {out.dtype}")


@_implements("_coalesce")
def _coalesce(sparse: Tensor) -> Tensor:
    distinct, places = _positions(sparse).unique(return_inverse=True)
    indices, values = sparse._indices(), sparse._values()
    indices = indices.new_zeros(len(indices), len(distinct)).index_copy_(1, places, indices)
    values = values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, places, values)
    return _made_of(indices, values, sparse.shape, is_coalesced=True)


@_implements("sparse_mask")
def _sparse_mask(source: Tensor, mask: Tensor) -> Tensor:
    _check_alike(source, mask)
    return _with_values(mask, _values_at(source, mask))


@_implements("add.out")
def _add(left: Tensor, right: Tensor, *, alpha: float = 1, out: Tensor) -> Tensor:
    is_sparse = isinstance(right, Tensor) and right.is_sparse
    _check(is_sparse, "add(sparse, dense) is not supported. Use add(dense, sparse) instead.")
    _check_alike(left, right)
    dtype = torch.promote_types(left.dtype, right.dtype)
    _check_cast(dtype, out)
    _check(out.is_sparse == left.is_sparse, "out must have the first operand's layout")
    added = (right._values() if alpha == 1 else right._values().to(dtype) * alpha).to(out.dtype)
    if not left.is_sparse:
        if out is not left:
            out.resize_as_(left).copy_(left)
        if right.sparse_dim() == 0:
            return out.add_(added.sum(0, dtype=out.dtype))
        return out.index_put_(tuple(right._indices()), added, accumulate=True)
    indices = torch.cat([left._indices(), right._indices()], 1)
    both = _made_of(indices, torch.cat([left._values(), added]), left.shape, is_coalesced=False)
    # A sum that goes on and on, such as a momentum, must not outgrow its dense form.
    is_long = both._nnz() > math.prod(both.shape[: both.sparse_dim()])
    merges = is_long or (left.is_coalesced() and right.is_coalesced())
    return out.copy_(both.coalesce() if merges else both)


@_implements("mul.Tensor")
def _multiply(left: Any, right: Any) -> Tensor:  # noqa: ANN401
    sparse, other = (left, right) if getattr(left, "is_sparse", False) else (right, left)
    if isinstance(other, Tensor) and (other.dim() > 0 or other.is_sparse):
        if torch.broadcast_shapes(sparse.shape, other.shape) != sparse.shape:
            _refuse("mul that broadcasts")
        sparse = sparse.coalesce() if other.is_sparse else sparse
        other = _values_at(other, sparse)
    return _with_values(sparse, sparse._values() * other)


@_implements("div.Tensor")
def _divide(sparse: Tensor, divisor: Tensor | float) -> Tensor:
    is_scalar = not isinstance(divisor, Tensor) or (divisor.dim() == 0 and not divisor.is_sparse)
    _check(is_scalar, "Sparse division requires a scalar or zero-dim dense tensor divisor")
    return _with_values(sparse, sparse._values() / divisor)


def _in_place(function: Callable[..., Tensor], target: Tensor, other: Tensor | float) -> Tensor:
    result = function(target, other)
    _check_cast(result.dtype, target)
    return target.copy_(result if target.is_sparse else result.to_dense())


_implements("mul_.Tensor")(functools.partial(_in_place, torch.mul))
_implements("div_.Tensor")(functools.partial(_in_place, torch.div))


def _product(sparse: Tensor, dense: Tensor) -> Tensor:
    _check(sparse.dense_dim() == 0, "a sparse matrix must hold scalars")
    rows, columns = sparse._indices()
    wide = torch.promote_types(dense.dtype, torch.float32) if dense.is_floating_point() else None
    terms = sparse._values()[:, None].to(wide) * dense.index_select(0, columns)
    return terms.new_zeros(len(sparse), dense.shape[1]).index_add_(0, rows, terms).to(dense.dtype)


@_implements("addmm")
def _addmm(bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    if bias.is_sparse or a.is_sparse == b.is_sparse:
        _refuse("addmm, but for one of its factors,")
    sizes = f"{list(a.shape)} and {list(b.shape)}"
    _check(a.dim() == b.dim() == 2 and a.shape[1] == len(b), f"cannot multiply matrices {sizes}")
    _check(a.dtype == b.dtype, f"expected the same dtype, but got {a.dtype} and {b.dtype}")
    _check(a.device == b.device, f"expected the same device, but got {a.device} and {b.device}")
    product = _product(a, b) if a.is_sparse else _product(b.t(), a.t()).t().contiguous()
    product *= alpha
    return product.add_(bias, alpha=beta) if beta else product


@_implements("_embedding_bag_backward", "PrivateUse1")
def _bag_gradient(incoming: Tensor, indices: Tensor, _offsets: Tensor, *rest: Any) -> Any:  # noqa: ANN401
    saved, (rows, by_frequency, mode, is_sparse, weights, padding) = rest[:3], (*rest, -1)[3:9]
    dense = aten._embedding_bag_dense_backward
    if not is_sparse:
        return dense(incoming, indices, *saved, rows, by_frequency, mode, weights, padding)
    own_rows = torch.arange(len(indices), dtype=indices.dtype, device=indices.device)
    shares = dense(incoming, own_rows, *saved, len(indices), False, mode, weights)
    return aten.embedding_sparse_backward(shares, indices, rows, padding, by_frequency)


for _name in _PORTABLE:
    _borrow(_name, "SparseCPU", _KEY)
for _name in ("_to_sparse", "_to_sparse.sparse_dim"):
    _borrow(_name, "CPU", "PrivateUse1")
_fallbacks.fallback(_refuse, _KEY)
