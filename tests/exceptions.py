"""Every entry of the operator databases that differs from the CPU or touches the host, and why.

The whole sweep fails for anything that is not listed, and for an entry that needs no listing.
"""

from typing import NamedTuple

DIFFERS, ON_HOST = "differs", "touches the host"
CHECKS = "forward in_place out backward changing_sizes special_values"


class Excepted(NamedTuple):
    """Each field but the reason is a list of words. Without dtypes or checks, it covers all."""

    kind: str
    names: str
    reason: str
    dtypes: str = ""
    checks: str = ""


EXCEPTIONS = [
    Excepted(
        DIFFERS,
        "linalg.lstsq linalg.lstsq.grad_oriented",
        "Only strides differ: a tall system's solution is dense, and the CPU's is a view",
        "float32 float64 complex64",
        "forward",
    ),
    Excepted(
        DIFFERS,
        "matrix_exp",
        "The CPU's result overflows on small inputs",
        "bfloat16 float16",
        "forward backward",
    ),
    Excepted(
        DIFFERS,
        "frexp",
        "The gradient of a denormal divides by another, which the plugin flushes to zero",
        "float32",
        "changing_sizes",
    ),
    Excepted(
        DIFFERS,
        "nextafter",
        "The gradient compares denormals, which the plugin flushes to zero",
        "bfloat16",
        "backward",
    ),
    Excepted(
        DIFFERS,
        "nn.functional.scaled_dot_product_attention",
        "The CPU gives zeros for a causal row whose scores are NaN, and tpu NaN",
        "float32",
        "special_values",
    ),
    Excepted(
        ON_HOST,
        "linalg.eig linalg.eigvals linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve",
        "XLA has no such factorisation, and none is written here",
    ),
    Excepted(
        ON_HOST,
        "histogram histogramdd hash_tensor _segment_reduce.lengths _segment_reduce.offsets",
        "Rare, and without a lowering",
    ),
    Excepted(
        ON_HOST,
        "linalg.matrix_sqrth linalg.polar nn.functional.interpolate.inter-area",
        "Recent, and without a lowering",
    ),
    Excepted(
        ON_HOST,
        "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
        "The CPU device's own kernel",
    ),
    Excepted(ON_HOST, "chalf", "XLA has no complex32"),
    Excepted(ON_HOST, "complex polar", "XLA has no complex32", "float16"),
    Excepted(
        ON_HOST, "amax amin aminmax", "A sample has more than 11 dimensions", "float32", "forward"
    ),
    Excepted(
        ON_HOST, "addbmm", "The CPU's kernel resizes a self that it broadcasts", checks="in_place"
    ),
    Excepted(
        ON_HOST,
        "_upsample_bilinear2d_aa nn.functional.interpolate.bicubic "
        "nn.functional.interpolate.bilinear nn.functional.upsample_bilinear",
        "The CPU resamples bytes in its own fixed-point arithmetic",
        "uint8",
    ),
    Excepted(
        ON_HOST,
        "native_dropout_backward nn.functional.avg_pool1d nn.functional.avg_pool2d "
        "nn.functional.avg_pool3d nn.functional.local_response_norm",
        "Lowered for floats alone",
        "int64 int32 uint8 bool",
    ),
    Excepted(
        ON_HOST,
        "nn.functional.hardtanh",
        "A sample bounds integers by fractions",
        "int64 int32 uint8",
    ),
    Excepted(ON_HOST, "_foreach_pow", "Powers are not lowered for booleans", "bool"),
]


def expected(kind, name, dtype):
    """The checks of an entry that may show this kind of exception."""
    return [
        check
        for entry in EXCEPTIONS
        if entry.kind == kind and name in entry.names.split()
        if dtype in (entry.dtypes or dtype).split()
        for check in (entry.checks or CHECKS).split()
    ]
