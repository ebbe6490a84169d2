"""A broad set of operators and a small training run, on the device and on the CPU."""

import copy
import io
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from torch_tpu import tpu
from torch_tpu._tools.differences import difference

Case = Callable[[str], object]
Formula = Callable[[Tensor], object]


def _each(library: object, names: str, call: Callable[..., object]) -> dict[str, Formula]:
    return {name: partial(call, getattr(library, name)) for name in names.split()}


def _ranks(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device).view(x.shape) * 7 % x.shape[-1]


def _written(x: Tensor) -> Tensor:
    y = x.clone()
    y[1:3, ::2] = x[:2, 1::2]
    y.t()[3].mul_(2)
    return y


def _attention(x: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(x[0], x[1], x[2], is_causal=True)


def _square(x: Tensor) -> Tensor:
    return x[:, :6] @ x[:, :6].t() + 4 * torch.eye(6, device=x.device)


# Each takes a 6 x 16 matrix. These are also checked in bfloat16.
_ROBUST: dict[str, Formula] = {
    **_each(
        torch, "abs exp expm1 sin cos tanh atan erf sigmoid floor round square", lambda f, x: f(x)
    ),
    **_each(torch, "log log1p sqrt rsqrt reciprocal lgamma", lambda f, x: f(x.abs() + 1)),
    **_each(torch, "add sub mul div maximum atan2 lt", lambda f, x: f(x, x[0].abs() + 1)),
    **_each(F, "relu gelu silu softplus elu mish hardswish", lambda f, x: f(x)),
    **_each(
        torch, "sum mean var amax logsumexp cumsum softmax log_softmax argmax", lambda f, x: f(x, 1)
    ),
    "matmul": lambda x: x @ x.t(),
    "batched matmul": lambda x: torch.einsum("bik,bjk->bij", x.view(2, 3, 16), x.view(2, 3, 16)),
    "convolution": lambda x: F.conv2d(
        x.view(1, 2, 6, 8), x[:3, :12].reshape(3, 2, 2, 3), padding=1
    ),
    "attention": lambda x: _attention(x.view(3, 1, 2, 4, 4)),
    "layer_norm": lambda x: F.layer_norm(x, [16], x[0], x[1]),
    "rms_norm": lambda x: F.rms_norm(x, [16], x[0], 1e-5),
    "cross_entropy": lambda x: F.cross_entropy(x, _ranks(x)[0, :6]),
    "embedding": lambda x: F.embedding(_ranks(x)[0], x.t()),
    "views and writes": _written,
    "transposed download": lambda x: (x * 2).view(2, 3, 16).permute(2, 0, 1).contiguous(),
}
_DELICATE: dict[str, Formula] = {
    **_each(torch, "prod cumprod cummax sort median", lambda f, x: f(x, 1)),
    **_each(
        torch.linalg, "inv det cholesky eigvalsh svdvals matrix_exp", lambda f, x: f(_square(x) / 8)
    ),
    "pow": lambda x: (x.abs() + 1) ** x,
    "topk": lambda x: x.topk(3),
    "gather and scatter": lambda x: x.gather(1, _ranks(x)).scatter_add(1, _ranks(x) // 2, x),
    "masks": lambda x: (x[x > 0], x.masked_fill(x > 1, 0), (x > 0).nonzero()),
    "cat, flip, roll and pad": lambda x: F.pad(
        torch.cat([x, x.flip(0)]).roll(3, 1), (2, 1), "reflect"
    ),
    "transposed convolution": lambda x: F.conv_transpose1d(
        x[None], x[:, :6].reshape(6, 2, 3), stride=2
    ),
    "pooling": lambda x: (F.max_pool2d(x[None], 2), F.avg_pool2d(x[None], 3, 2)),
    "interpolation": lambda x: F.interpolate(x[None, None], scale_factor=1.5, mode="bilinear"),
    "batch and group norm": lambda x: (
        F.batch_norm(x, None, None, training=True) * F.group_norm(x, 4)
    ),
    "fft": lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j),
    "float16": lambda x: (x.half() * 2).float(),
    "64-bit integers": lambda x: (((_ranks(x) + 2**40) * 1001 // 7) % (2**33 + 1)).sum(1),
    "small integers": lambda x: (
        _ranks(x).to(torch.int8) * 30,
        _ranks(x).byte() << 5,
        _ranks(x).int() ^ 5,
    ),
    "NaN and infinity": lambda x: torch.maximum(x.detach().log(), 1 / x.detach().floor()),
}


def _with_gradient(formula: Formula, dtype: torch.dtype, device: str) -> object:
    x = torch.randn(6, 16).to(device, dtype).requires_grad_()
    results = tree_leaves([tuple(y) if isinstance(y := formula(x), tuple) else y])
    sources = [result for result in results if result.requires_grad]
    weights = [torch.rand(result.shape).to(result) for result in sources]
    return results, torch.autograd.grad(sources, x, weights) if sources else ()


def _train(device: str) -> object:
    """Its lengths change, so that its programs are padded."""
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer, copy.deepcopy(layer), nn.Linear(32, 50)).to(
        device
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for length in [20, 27, 23, 31] * 5:
        ids = torch.randint(50, (4, length)).to(device)
        loss = F.cross_entropy(model(ids).transpose(1, 2), ids)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach().cpu())
    return losses


def _draw(device: str) -> object:
    noise = torch.randn(2, 1 << 16, device=device)
    return ((noise.mean(1).abs() < 0.02) & ((noise.std(1) - 1).abs() < 0.02)).all()


def _survive_a_bad_index(device: str) -> object:
    weights = torch.ones(4, device=device)
    try:
        weights.add_(weights[torch.arange(2, 6, device=device)]).cpu()
    except IndexError:
        return weights
    return ()


def _save_and_load(device: str) -> object:
    file = io.BytesIO()
    torch.save(torch.randn(3, 130).to(device).t(), file)
    return torch.load(io.BytesIO(file.getvalue()))


def _cases() -> Iterator[tuple[str, Case]]:
    for name, formula in (_ROBUST | _DELICATE).items():
        yield name, partial(_with_gradient, formula, torch.float32)
    for name, formula in _ROBUST.items():
        yield f"{name} in bfloat16", partial(_with_gradient, formula, torch.bfloat16)
    yield "random numbers", _draw
    yield "a bad index", _survive_a_bad_index
    yield "saving", _save_and_load
    yield "training", _train


def problem_with(case: Case) -> str | None:
    def results(device: str) -> list[Tensor]:
        torch.manual_seed(0)
        return [result.detach().cpu() for result in tree_leaves(case(device))]

    try:
        problems = [difference(*pair) for pair in zip(results("tpu"), results("cpu"), strict=True)]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return next(filter(None, problems), None)


def run_cases() -> tuple[str, dict[str, str]]:
    """Returns a summary, and the problem of each case that failed."""
    began, cases = time.monotonic(), dict(_cases())
    problems = {
        name: problem_with(cases[name])
        for name in tqdm(cases, "Selftest", leave=False, disable=None)
    }
    failures = {name: problem for name, problem in problems.items() if problem}
    stats = tpu.stats()
    return (
        f"{len(cases) - len(failures)} of {len(cases)} cases agree with the CPU, on the "
        f"{tpu.platform()} platform, in {time.monotonic() - began:.0f} s with "
        f"{stats['compiles']} compiles and {stats['host_fallbacks']} host fallbacks"
    ), failures
