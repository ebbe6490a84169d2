"""Recipes for TorchTitan 0.4.0. The debug ones need no download.

cd examples && torchrun --nproc-per-node 2 -m torchtitan.train --module titan --config qwen3_debug
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch, TrainingMicrobatch
from torchtitan.config import Configurable
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models import qwen3
from torchtitan.models.flux.data import FluxTrainingMicrobatch
from torchtitan.trainer import Trainer
from torchtitan_recipes.models.qwen3 import qwen3_14b
from torchtitan_recipes.tests.models import flux as flux_recipes
from torchtitan_recipes.tests.models import qwen3 as qwen3_recipes
from transformers import CLIPTextConfig, T5Config

VOCABULARY, CAPTION, PICTURES = 256, 16, 2


class NoTokenizer(Configurable):
    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(Configurable.Config):
        pass

    def __init__(self, config: Config, **_: object) -> None:
        """The made-up data are tokens already."""


class MadeUpData(BaseDataLoader):
    """Packed documents that count upwards, or with `img_size` noisy pictures and their captions."""

    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        img_size: int = 0

    def __init__(
        self, config: Config, dp_rank: int, num_tokens_per_microbatch: int, **_: object
    ) -> None:
        self.side, self.rank, self.length = config.img_size, dp_rank, num_tokens_per_microbatch
        self.drawn = 0

    def draw(self, generator: torch.Generator) -> TrainingMicrobatch:
        start = torch.randint(self.length // 2 - 8, (), generator=generator)
        tokens, count = (start + torch.arange(self.length)) % VOCABULARY, torch.tensor(self.length)
        counts = {"loss_token_counts": count, "routing_token_counts": count[None]}
        if self.side:
            captions = tokens[: PICTURES * CAPTION].view(PICTURES, CAPTION)
            pictures = torch.randn(PICTURES, 3, self.side, self.side, generator=generator)
            counts["loss_token_counts"] = torch.tensor(pictures[:, 0].numel() // 4)
            return FluxTrainingMicrobatch(
                labels=pictures, t5=captions, clip=captions, prompt=[], **counts
            )
        return TokenizedTrainingMicrobatch(
            input=tokens,
            labels=(tokens + 1) % VOCABULARY,
            positions=torch.arange(self.length) % (start + 8),
            padding_mask=torch.zeros_like(tokens, dtype=torch.bool),
            **counts,
        )

    def __iter__(self) -> Iterator[TrainingMicrobatch]:
        while True:
            self.drawn += 1
            yield self.draw(torch.Generator().manual_seed(self.drawn * 65537 + self.rank))

    def state_dict(self) -> dict[str, int]:
        return {"drawn": self.drawn}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.drawn = state["drawn"]


def _narrow(config: Any, sizes: dict[int, int]) -> None:  # noqa: ANN401
    """Replaces sizes throughout a model's configuration."""
    for _, part, _, _ in config.traverse(Configurable.Config, recurse=True):
        for field in dataclasses.fields(part):
            if type(size := getattr(part, field.name)) is int:
                setattr(part, field.name, sizes.get(size, size))


def _small_language_model(recipe: Any, **degrees: int) -> Trainer.Config:  # noqa: ANN401
    # Unlike the default, flex attention can stay in float32.
    config = recipe(128, parallelism=ParallelismConfig(**degrees), attn_backend="flex")
    del config.model.layers[2:]
    _narrow(config.model, {3072: 256, 768: 32})  # The feed-forward and expert widths.
    config.tokenizer, config.dataloader = NoTokenizer.Config(), MadeUpData.Config()
    config.training.num_tokens_per_microbatch_per_dp_rank = 256
    config.training.disable_cuda_graphs = True
    return config


def qwen3_debug(**degrees: int) -> Trainer.Config:
    return _small_language_model(qwen3_recipes.qwen3_debugmodel, **degrees)


def qwen3_moe_debug(**degrees: int) -> Trainer.Config:
    return _small_language_model(qwen3_recipes.qwen3_moe_debug, **degrees)


def flux_debug() -> Trainer.Config:
    config = flux_recipes.flux_debugmodel()
    model = config.model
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
    return config


def qwen3_8b() -> Trainer.Config:
    """Full size, on C4, with FSDP over all ranks. It has not been run."""
    config = qwen3_14b()
    config.model = qwen3.build_model_config("8B", seq_len=4096, parallelism=config.parallelism)
    config.hf_assets_path = "assets/hf/Qwen3-8B"
    config.training.num_tokens_per_microbatch_per_dp_rank = 4096
    config.training.max_context_length = 4096
    config.training.disable_cuda_graphs = True
    config.checkpointer = CheckpointManager.Config()
    return config
