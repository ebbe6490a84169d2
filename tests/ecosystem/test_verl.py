"""VeRL's training worker, as the only rank of a job."""

import statistics

import grpo
import pytest
import torch
from transformers import Qwen3ForCausalLM
from verl.plugin.platform import get_platform
from verl.utils.tensordict_utils import get


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    grpo.save_tiny_model(path)
    with pytest.MonkeyPatch.context() as patch:
        place = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        for name, value in place.items():
            patch.setenv(name, value)
        yield str(path)
    torch.distributed.destroy_process_group()


def test_verl_chooses_the_platform():
    assert get_platform().device_module is torch.tpu


def test_the_reward_beats_that_of_a_zero_learning_rate(folder):
    def final_reward(learning_rate):
        worker = grpo.start_worker(folder, learning_rate)
        torch.manual_seed(0)
        rewards = [grpo.step(worker) for _ in range(15)]
        print(learning_rate, rewards)
        return statistics.mean(rewards[-5:])

    assert final_reward(0.01) > final_reward(0.0) + 0.1


# Last, since a fused head changes the model's class for the rest of the process.
@pytest.mark.parametrize("fuses_head", [False, True])
def test_probabilities_and_gradient_are_the_cpus(folder, fuses_head):
    worker = grpo.start_worker(folder, 0.0, "fp32", fuses_head)
    assert all(weight.is_tpu for weight in worker.engine.module.parameters())
    shape = grpo.PROMPTS * grpo.GROUP, grpo.PROMPT_LENGTH + grpo.RESPONSE_LENGTH
    tokens = torch.randint(grpo.VOCABULARY, shape)
    batch = grpo.score(worker, tokens)
    metrics = get(worker.train_batch(batch), "metrics")

    model = Qwen3ForCausalLM.from_pretrained(folder)
    logits = model.lm_head(model.model(tokens).last_hidden_state)[:, grpo.PROMPT_LENGTH - 1 : -1]
    chosen = logits.log_softmax(2).gather(2, batch["responses"][..., None])[..., 0]
    (-batch["advantages"] * chosen).mean().backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    torch.testing.assert_close(batch["old_log_probs"], chosen)
    assert metrics["grad_norm"] == pytest.approx(norm.item(), rel=1e-4)
