"""The selftest of JAX's tuned kernels, against the built-in ones and the CPU."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_tpu._pallas.switch import tuned_kernels
from torch_tpu._tools.selftest import problem_with

Shapes = list[tuple[int, ...]]
_REPEATS = 5


def _grouped(x: Tensor, matrices: Tensor) -> Tensor:
    ends = torch.arange(1, len(matrices) + 1, dtype=torch.int32, device=x.device)
    return torch._grouped_mm(x, matrices.mT, ends * (len(x) // len(matrices)))


class Work(NamedTuple):
    function: Callable[..., Tensor]
    checked: Shapes
    timed: Shapes


WORK = {
    "attention": Work(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 2, 200, 128)] * 3,
        [(4, 16, 4096, 128)] * 3,
    ),
    "grouped products": Work(
        _grouped, [(200, 128), (4, 256, 128)], [(16384, 2048), (32, 1024, 2048)]
    ),
}


def _with_gradients(work: Work, inputs: list[Tensor]) -> object:
    result = work.function(*(x.requires_grad_() for x in inputs))
    return result, torch.autograd.grad(result, inputs, result.detach().cos())


def _problem(work: Work, dtype: torch.dtype) -> str | None:
    return problem_with(
        lambda device: _with_gradients(
            work, [(torch.randn(shape) / 4).to(device, dtype) for shape in work.checked]
        )
    )


def _milliseconds(work: Work) -> float:
    inputs = [torch.randn(shape, dtype=torch.bfloat16, device="tpu") for shape in work.timed]

    def seconds() -> float:
        began = time.perf_counter()
        _kept = _with_gradients(work, inputs)
        torch.accelerator.synchronize()
        return time.perf_counter() - began

    return 1e3 * statistics.median([seconds() for _ in range(2 + _REPEATS)][2:])


def compare_routes() -> Iterator[str]:
    """A line for each kind of work. It raises at the first route that fails or is wrong."""
    for name, work in WORK.items():
        times = []
        for route in ("tuned", "built-in"):
            with tuned_kernels(route == "tuned"):
                if problem := _problem(work, torch.bfloat16) or _problem(work, torch.float32):
                    raise RuntimeError(f"{route} {name}: {problem}")
                times.append(f"{_milliseconds(work):.1f} ms {route}")
        yield f"{name} with gradients in bfloat16 takes {' and '.join(times)}"
