"""Teaches a tiny model to answer with even tokens, with VeRL's training worker and GRPO.

torchrun --nproc-per-node 1 examples/grpo.py
"""

import functools
import tempfile

import numpy as np
import torch
from tensordict import TensorDict
from transformers import Qwen3Config, Qwen3ForCausalLM
from verl.trainer.config import CheckpointConfig
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
from verl.utils.tensordict_utils import get_tensordict
from verl.workers import config
from verl.workers.engine_workers import TrainingWorker
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import no_padding_2_padding

VOCABULARY, PROMPTS, GROUP, PROMPT_LENGTH, RESPONSE_LENGTH = 8, 4, 8, 3, 4


def save_tiny_model(folder: str) -> None:
    sizes = {"hidden_size": 32, "intermediate_size": 64, "head_dim": 16, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    Qwen3ForCausalLM(Qwen3Config(vocab_size=VOCABULARY, **sizes, **heads)).save_pretrained(folder)


def start_worker(
    folder: str, learning_rate: float, dtype: str = "bf16", fuses_head: bool = False
) -> TrainingWorker:
    """A fused head gives no logits, so that worker cannot draw rollouts."""
    model = config.HFModelConfig(
        path=folder,
        load_tokenizer=False,
        override_config={"attn_implementation": "sdpa"},
        use_fused_kernels=fuses_head,
    )
    engine = config.FSDPEngineConfig(
        strategy="fsdp2",
        mixed_precision={"param_dtype": dtype},
        max_token_len_per_gpu=1024,
        infer_max_token_len_per_gpu=1024,
    )
    optimizer = config.FSDPOptimizerConfig(lr=learning_rate, total_training_steps=1000)
    worker = TrainingWorker(
        config.TrainingWorkerConfig(
            model_type="language_model",
            model_config=model,
            engine_config=engine,
            optimizer_config=optimizer,
            checkpoint_config=CheckpointConfig(),
        )
    )
    worker.reset()
    actor = config.ActorConfig(strategy="fsdp2", rollout_n=GROUP, use_dynamic_bsz=True)
    worker.set_loss_fn(functools.partial(ppo_loss, actor))
    return worker


def roll_out(worker: TrainingWorker) -> torch.Tensor:
    prompts = torch.randint(VOCABULARY, (PROMPTS, PROMPT_LENGTH)).to("tpu")
    with worker.engine.eval_mode():
        return worker.engine.module.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            max_new_tokens=RESPONSE_LENGTH,
            num_return_sequences=GROUP,
        ).cpu()


def score(worker: TrainingWorker, tokens: torch.Tensor) -> TensorDict:
    """Returns a batch in VeRL's form, with rewards, advantages and the policy's probabilities."""
    jagged = functools.partial(torch.nested.as_nested_tensor, layout=torch.jagged)
    prompts, responses = tokens.split([PROMPT_LENGTH, RESPONSE_LENGTH], 1)
    rewards, mask = (responses % 2 == 0).float(), torch.ones_like(responses)
    advantages, _ = compute_grpo_outcome_advantage(rewards, mask, np.arange(len(tokens)) // GROUP)
    batch = get_tensordict(
        {
            "input_ids": jagged(list(tokens)),
            "position_ids": jagged([torch.arange(len(row)) for row in tokens]),
            "attention_mask": torch.ones_like(tokens),
            "prompts": prompts,
            "responses": responses,
            "response_mask": mask,
            "loss_mask": mask,
            "rewards": rewards,
            "advantages": advantages,
        },
        {"temperature": 1.0, "compute_loss": False, "global_batch_size": len(tokens)},
    )
    batch["old_log_probs"] = no_padding_2_padding(worker.infer_batch(batch)["log_probs"], batch)
    return batch


def step(worker: TrainingWorker) -> float:
    batch = score(worker, roll_out(worker))
    worker.train_batch(batch)
    return batch["rewards"].mean().item()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        save_tiny_model(folder)
        worker = start_worker(folder, learning_rate=0.01)
    for count in range(1, 16):
        print(f"step {count}: reward {step(worker):.2f}")
    torch.distributed.destroy_process_group()
