"""Fine-tuning SmolLM2 with Transformers' and TRL's trainers."""

import gc
import random

import datasets
import peft
import pytest
import torch
import transformers
import trl
from accelerate.state import AcceleratorState
from support import counting

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = "the keeper climbed lit lamp wrote down every ship that passed before fog came in from sea"


def sentences(count):
    draws = random.Random(0)
    return [" ".join(draws.choices(WORDS.split(), k=draws.randint(6, 24))) for _ in range(count)]


def load(dtype=torch.float32, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=dtype, **options)


def settings(kind, folder, device, **options):
    AcceleratorState._reset_state(reset_partial_state=True)
    defaults = {
        "per_device_train_batch_size": 2,
        "logging_steps": 1,
        "save_strategy": "no",
        "bf16": False,
    }
    return kind(folder, use_cpu=device == "cpu", disable_tqdm=True, **defaults | options)


def losses_of(trainer, device, **options):
    trainer.train(**options)
    assert trainer.model.device.type == device
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def trainer_for(model, folder, device, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    return transformers.Trainer(
        model,
        settings(transformers.TrainingArguments, folder, device, **options),
        transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        [tokenizer(sentence) for sentence in sentences(100)],
    )


def fine_tune(model, folder, device, resume=None, **options):
    return losses_of(
        trainer_for(model, folder, device, **options), device, resume_from_checkpoint=resume
    )


def test_fifty_ragged_steps_follow_the_cpu_also_when_resumed(tmp_path):
    want = fine_tune(load(), tmp_path, "cpu", max_steps=50)
    with counting() as grown:
        got = fine_tune(load(), tmp_path, "tpu", max_steps=50, save_strategy="steps", save_steps=35)
    assert got == pytest.approx(want, rel=0.01)
    assert want[-1] < want[0] and grown["host_fallbacks"] == 0
    resumed = fine_tune(load(), tmp_path, "tpu", str(tmp_path / "checkpoint-35"), max_steps=50)
    assert resumed == pytest.approx(want, rel=0.01)


def with_lora():
    torch.manual_seed(0)
    return peft.get_peft_model(load(), peft.LoraConfig(task_type="CAUSAL_LM"))


@pytest.mark.parametrize(
    ("make", "options", "tolerance"),
    [
        (with_lora, {"learning_rate": 1e-3, "gradient_accumulation_steps": 2}, 0.01),
        (lambda: load(num_hidden_layers=4), {"bf16": True, "gradient_checkpointing": True}, 0.05),
        (lambda: load(torch.bfloat16, num_hidden_layers=2), {}, 0.05),
        (lambda: load(num_hidden_layers=2), {"torch_compile": True}, 0.01),
    ],
    ids=["lora", "autocast", "bfloat16", "compiled"],
)
def test_other_settings(make, options, tolerance, tmp_path):
    plain = {
        name: value for name, value in options.items() if name not in ("torch_compile", "bf16")
    }
    want = fine_tune(make(), tmp_path, "cpu", max_steps=4, **plain)
    got = fine_tune(make(), tmp_path, "tpu", max_steps=4, **options)
    assert got == pytest.approx(want, rel=tolerance)


def test_auto_find_batch_size(tmp_path):
    options = {"max_steps": 2, "per_device_train_batch_size": 100, "auto_find_batch_size": True}
    trainer = trainer_for(load(num_hidden_layers=1), tmp_path, "tpu", **options)
    gc.collect()
    room = torch.tpu.memory_allocated() + (1200 << 20)
    torch.tpu.set_per_process_memory_fraction(room / torch.tpu.mem_get_info()[1])
    try:
        losses = losses_of(trainer, "tpu")
    finally:
        torch.tpu.set_per_process_memory_fraction(1.0)
    assert 1 < trainer._train_batch_size < 100
    assert torch.tensor(losses).isfinite().tolist() == [True, True]


@pytest.mark.parametrize("method", ["SFT", "DPO"])
def test_trl(method, tmp_path):
    texts = sentences(24)
    columns = {"text": texts}
    if method == "DPO":
        columns = {"prompt": texts[:8], "chosen": texts[8:16], "rejected": texts[16:]}

    def train(device):
        config = settings(
            getattr(trl, f"{method}Config"),
            tmp_path,
            device,
            max_steps=3,
            model_init_kwargs={"dtype": torch.float32},
        )
        trainer = getattr(trl, f"{method}Trainer")(
            SMOLLM, args=config, train_dataset=datasets.Dataset.from_dict(columns)
        )
        return losses_of(trainer, device)

    assert train("tpu") == pytest.approx(train("cpu"), rel=0.01)
