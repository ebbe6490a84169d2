"""Runs TorchRec's usual kernels, which are FBGEMM's and know only the CPU and GPUs."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_tpu.integrations.torchrec import jagged, tables

_ITS_TPU_CODE = "torchrec.experimental.torch_tpu"


def _redirect_forward(kind: Any, replacement: Callable[..., Tensor]) -> None:  # noqa: ANN401
    original = kind.forward

    @functools.wraps(original)
    def forward(module: Any, *args: object, **kwargs: object) -> Tensor:  # noqa: ANN401
        chosen = replacement if module.D_offsets.device.type == "tpu" else original
        return chosen(module, *args, **kwargs)

    kind.forward = forward


def _move_when_built(library: Any, kind: Any) -> None:  # noqa: ANN401
    """TorchRec leaves a replicated table on the CPU unless it finds a GPU."""
    original = kind.__init__

    @functools.wraps(original)
    def build(
        kernel: Any,  # noqa: ANN401
        config: object,
        pg: object = None,
        device: torch.device | None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        original(kernel, config, pg, device, *args, **kwargs)
        if device is not None and device.type == "tpu":
            moved, counts = kernel.emb_module.to(device), kernel.table_name_to_count.copy()
            slices = library._gen_named_parameters_by_table_dense(moved, counts, config)
            kernel._param_per_table = dict(slices)

    kind.__init__ = build


def _exchange_ids_in_buckets(uneven: Any) -> None:  # noqa: ANN401
    original = uneven.padded_all_to_all_single

    @functools.wraps(original)
    def exchange(*args: Any, **options: object) -> object:  # noqa: ANN401
        """Only pooled embeddings come with options, and their sizes do not change."""
        return original(*args, **options) if options else jagged.exchange(*args)

    uneven.padded_all_to_all_single = exchange


def _share_plain_kernels(ops: Any) -> None:  # noqa: ANN401
    """TorchRec's own operators have CPU kernels that suit any device."""
    for name, kernel in vars(ops).items():
        if name.endswith("_cpu"):
            ops.lib.impl(name.removesuffix("_cpu"), kernel, "CompositeExplicitAutograd")


def bridge(library: Any) -> None:  # noqa: ANN401
    jagged.register()
    _exchange_ids_in_buckets(importlib.import_module(f"{_ITS_TPU_CODE}.uneven_all_to_all"))
    _share_plain_kernels(importlib.import_module(f"{_ITS_TPU_CODE}.pallas.ops"))
    _redirect_forward(library.SplitTableBatchedEmbeddingBagsCodegen, tables.look_up_and_train)
    _redirect_forward(library.DenseTableBatchedEmbeddingBagsCodegen, tables.look_up)
    _move_when_built(library, library.BatchedDenseEmbeddingBag)
    _move_when_built(library, library.BatchedDenseEmbedding)
