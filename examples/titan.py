"""Recipes for TorchTitan 0.3.0. The debug ones need no download.

cd examples && torchrun --nproc-per-node 2 -m torchtitan.train --module titan --config qwen3_debug
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.config import Configurable
from torchtitan.models import qwen3
from torchtitan.models.qwen3 import config_registry
from torchtitan.trainer import Trainer

Batch = tuple[dict[str, torch.Tensor], torch.Tensor]
VOCABULARY = 256

# TorchTitan calls it by a name that PyTorch 2.13 lacks.
vars(dist).setdefault("set_timeout", dist.distributed_c10d._set_pg_timeout)


class NoTokenizer(Configurable):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(Configurable.Config):
        max_t5_encoding_len: int = 16

    def __init__(self, config: Config, **_: object) -> None:
        """The made-up data are tokens already."""


class MadeUpData(BaseDataLoader):
    """Packed documents that count upwards, or with `img_size` noisy pictures and their captions."""

    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        img_size: int = 0

    def __init__(
        self, config: Config, dp_rank: int, local_batch_size: int, seq_len: int, **_: object
    ) -> None:
        self.side, self.rank, self.shape = config.img_size, dp_rank, (local_batch_size, seq_len)
        self.drawn = 0

    def draw(self, generator: torch.Generator) -> Batch:
        count, length = self.shape
        starts = torch.randint(length, (count, 1), generator=generator)
        tokens = (starts + torch.arange(length)) % VOCABULARY
        if self.side:
            caption = tokens[:, : NoTokenizer.Config().max_t5_encoding_len]
            pictures = torch.randn(count, 3, self.side, self.side, generator=generator)
            return {"clip": caption, "t5": caption}, pictures
        positions = torch.arange(length) % (starts + 8)
        return {"input": tokens, "positions": positions}, (tokens + 1) % VOCABULARY

    def __iter__(self) -> Iterator[Batch]:
        while True:
            self.drawn += 1
            yield self.draw(torch.Generator().manual_seed(self.drawn * 65537 + self.rank))

    def state_dict(self) -> dict[str, int]:
        return {"drawn": self.drawn}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.drawn = state["drawn"]


def _for_tpu(config: Trainer.Config) -> Trainer.Config:
    config.training.disable_cuda_graphs = True
    # The default needs an FSDP that is newer than PyTorch 2.13's.
    config.parallelism.spmd_backend = "partial_dtensor"
    return config


def _narrow(config: Any, sizes: dict[int, int]) -> None:  # noqa: ANN401
    """Replaces sizes throughout a model's configuration."""
    for _, part, _, _ in config.traverse(Configurable.Config, recurse=True):
        for field in dataclasses.fields(part):
            if type(size := getattr(part, field.name)) is int:
                setattr(part, field.name, sizes.get(size, size))


def _small_language_model(config: Trainer.Config) -> Trainer.Config:
    del config.model_spec.model.layers[2:]
    _narrow(config.model_spec.model, {3072: 256, 768: 32})  # The feed-forward and expert widths.
    config.tokenizer, config.dataloader = NoTokenizer.Config(), MadeUpData.Config()
    config.training.local_batch_size, config.training.seq_len = 2, 128
    return _for_tpu(config)


def qwen3_debug() -> Trainer.Config:
    return _small_language_model(config_registry.qwen3_debugmodel())


def qwen3_moe_debug() -> Trainer.Config:
    return _small_language_model(config_registry.qwen3_moe_debug())


def flux_debug() -> Trainer.Config:
    from torchtitan.models.flux.config_registry import flux_debugmodel
    from transformers import CLIPTextConfig, T5Config

    config = flux_debugmodel()
    model = config.model_spec.model
    _narrow(model, {12: 1} | {1536 * times: 128 * times for times in range(1, 8)})
    model.autoencoder.ch, model.autoencoder.num_res_blocks = 32, 1
    config.tokenizer, config.dataloader = NoTokenizer.Config(), MadeUpData.Config(img_size=32)

    # Each process writes its own, since none may read another's while it is half written.
    folder = Path(config.dump_folder, f"encoders-{dist.get_node_local_rank()}")
    small = {"vocab_size": VOCABULARY, "num_hidden_layers": 1, "num_attention_heads": 2}
    T5Config(d_model=model.context_in_dim, d_ff=32, **small).save_pretrained(folder / "t5")
    CLIPTextConfig(
        hidden_size=model.vec_in_dim, intermediate_size=32, bos_token_id=0, eos_token_id=1, **small
    ).save_pretrained(folder / "clip")
    config.encoder.t5_encoder, config.encoder.clip_encoder = f"{folder}/t5", f"{folder}/clip"
    config.encoder.random_init = True
    return _for_tpu(config)


def qwen3_8b() -> Trainer.Config:
    """Full size, on C4, with FSDP over all ranks. It has not been run."""
    config = config_registry.qwen3_14b()
    config.model_spec = qwen3.model_registry("8B")
    config.hf_assets_path = "assets/hf/Qwen3-8B"
    config.training.local_batch_size = 1
    config.compile.enable = config.checkpoint.enable = True
    return _for_tpu(config)
