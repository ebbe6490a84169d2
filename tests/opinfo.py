"""The checks that an entry of PyTorch's operator databases goes through."""

import math
from collections import Counter

import torch
from comparison import Mover, check_both, gradients, outcome, tensors_in
from freedom import (
    defines_special_values,
    differentiated,
    has_comparable_values,
    settled,
    settled_gradients,
)
from torch.testing._internal import common_methods_invocations as databases
from torch.utils._pytree import tree_leaves, tree_map_only

DTYPES = [
    "float32",
    "bfloat16",
    "float16",
    "float64",
    "complex64",
    "int64",
    "int32",
    "uint8",
    "bool",
]
FOREACH = [
    op
    for kind in ("unary", "binary", "pointwise", "reduce", "other")
    for op in getattr(databases, f"foreach_{kind}_op_db")
]
FOREACH_LIST_LENGTH = 3
# How many samples of an entry also run with NaN and infinities, and at changing sizes.
VARIED_SAMPLES = 3


def entries(dtype):
    # The jiterator entries list the CPU's dtypes, but run only on CUDA.
    dense = [op for op in databases.op_db if not op.name.startswith(("to_sparse", "jiterator"))]
    return [op for op in dense + FOREACH if op.supports_dtype(dtype, "cpu")]


def arguments_of(sample):
    return sample.input, sample.args, sample.kwargs


def moved(op, sample, device, widens=False):
    first, args, kwargs = Mover(device, widens)(arguments_of(sample))
    # As with CUDA, PyTorch wants these tensors of numbers on the CPU.
    if op.name == "tensor_split":
        args = sample.args
    if op.name in ("_foreach_addcmul", "_foreach_addcdiv"):
        kwargs = sample.kwargs
    return first, args, kwargs


def function_of(op):
    return op.method_variant if op in FOREACH else op.op


def call(function, arguments, **extra):
    first, args, kwargs = arguments
    return function(first, *args, **kwargs, **extra)


def compare(op, sample, run, check_strides=True):
    """`run` takes the sample's arguments on a device, and that device."""
    check_both(
        lambda device: run(moved(op, sample, device), device),
        check_strides=check_strides,
        check_values=has_comparable_values(op, sample),
        exact=lambda: run(moved(op, sample, "cpu", widens=True), "cpu"),
    )


def check_forward(op, sample):
    compare(
        op, sample, lambda arguments, _: settled(op, call(function_of(op), arguments), arguments)
    )


def check_backward(op, sample):
    def run(arguments, _):
        results = differentiated(op, sample, call(function_of(op), arguments))
        return settled_gradients(op, gradients(results, arguments), arguments)

    compare(op, sample, run, check_strides=False)


def check_in_place(op, sample):
    compare(op, sample, lambda arguments, _: (call(op.inplace_variant, arguments), arguments[0])[1])


def check_out(op, sample, dtype=None):
    is_sized = op.name == "normal"  # The CPU's kernel does not resize its `out`.

    def run(arguments, device):
        models = call(
            function_of(op),
            Mover("cpu")(arguments) if device == "cpu" else moved(op, sample, "cpu"),
        )
        outs = [
            torch.empty(y.shape if is_sized else 0, dtype=dtype or y.dtype, device=device)
            for y in tree_leaves(models)
        ]
        out = outs[0] if isinstance(models, torch.Tensor) else outs
        call(function_of(op), arguments, out=out)
        return settled(op, out, arguments)

    compare(op, sample, run, check_strides=False)


def with_nan_in_padding(x):
    """An upload is padded with zeros, which would hide a missing mask."""
    ones = torch.ones(x.shape, dtype=x.dtype).to(x.device)
    return x.where(ones == 1, math.nan) if x.is_floating_point() else x


def check_changing_sizes(op, sample):
    """Shrinks the sample's commonest size twice. A size that comes back changed is padded."""
    moving = commonest_size(sample)

    def shrunk(x, size):
        corner = x.detach()[tuple(slice(size if own == moving else own) for own in x.shape)]
        return corner.contiguous().requires_grad_(x.requires_grad)

    def run(arguments, _):
        padded = tree_map_only(torch.Tensor, with_nan_in_padding, arguments)
        results = call(function_of(op), padded)
        return settled(op, results, padded), gradients(
            differentiated(op, sample, results), arguments
        )

    for size in range(moving, moving - 3, -1):
        resized = sample.transform(
            lambda x, size=size: shrunk(x, size) if torch.is_tensor(x) else x
        )
        if outcome(lambda resized=resized: run(moved(op, resized, "cpu"), "cpu"))[1] is None:
            compare(op, resized, run, check_strides=False)


def commonest_size(sample):
    """Among those that can shrink twice and stay above 1. None if there is none."""
    sizes = Counter(size for x in tensors_in(arguments_of(sample)) for size in x.shape if size > 3)
    return max(sizes, key=sizes.get, default=None)


def with_special_values(sample):
    spoiled = sample.transform(lambda x: x.clone() if torch.is_tensor(x) else x)
    for place, value in enumerate([math.nan, math.inf, -math.inf]):
        position = torch.tensor(place * (spoiled.input.numel() - 1) // 2)
        spoiled.input[torch.unravel_index(position, spoiled.input.shape)] = value
    return spoiled


def samples(op, dtype, **options):
    if op in FOREACH:
        options["num_input_tensors"] = [FOREACH_LIST_LENGTH]
    return [
        sample
        for sample in op.sample_inputs("cpu", dtype, **options)
        if all(x.layout == torch.strided for x in tensors_in(arguments_of(sample)))
    ]


def takes_out(op):
    """Some entries say so, but raise on the CPU when given `out=`."""
    refuses = op in FOREACH or op.name in ("equal", "histogramdd", "_batch_norm_with_update")
    return op.supports_out and not refuses


def spread(items):
    return items[:: max(len(items) // VARIED_SAMPLES, 1)][:VARIED_SAMPLES]


def checks(op, dtype):
    """Yields each check of an entry, with the sample to call it on."""
    torch.manual_seed(0)
    plain = samples(op, dtype)
    for sample in plain:
        yield check_forward, sample
        yield check_forward, sample.noncontiguous()
        if op.inplace_variant:
            yield check_in_place, sample
        if takes_out(op):
            yield check_out, sample
    differentiates = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    differentiable = samples(op, dtype, requires_grad=True) if differentiates else []
    for sample in differentiable:
        yield check_backward, sample
    if dtype != torch.float32:
        return
    for sample in spread([x for x in differentiable or plain if commonest_size(x)]):
        yield check_changing_sizes, sample
    arrays = [x for x in plain if torch.is_tensor(x.input) and x.input.is_floating_point()]
    for sample in spread([x for x in arrays if x.input.numel() > 3 and defines_special_values(op)]):
        yield check_special_values, sample
    for error in op.error_inputs("cpu") if op.error_inputs_func else []:
        yield check_forward, error.sample_input


def check_special_values(op, sample):
    check_forward(op, with_special_values(sample))


def failure_of(check, op, sample):
    """A line that describes the failure, or None."""
    _, error = outcome(lambda: check(op, sample))
    if error is None:
        return None
    outcome(torch.tpu.synchronize)
    message = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {message}; {sample.summary()[:300]}"
