"""An ordinary Trainer script: fine_tune.py FOLDER cpu|ddp|fsdp eager|compiled"""

import json
import os
import sys
from pathlib import Path

import torch
import transformers


def main(folder, kind, mode):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 96}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4)
    model = transformers.LlamaForCausalLM(config)
    data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(96, (32, 9))]
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=8 // int(os.environ.get("WORLD_SIZE", 1)),
        num_train_epochs=1,
        learning_rate=0.01,
        logging_steps=1,
        save_steps=2,
        use_cpu=kind == "cpu",
        fsdp=kind == "fsdp" or None,
        torch_compile=mode == "compiled",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    trainer.train()
    assert arguments.device.type == ("cpu" if kind == "cpu" else "tpu")
    assert hasattr(next(trainer.model.parameters()), "placements") == (kind == "fsdp")
    if trainer.is_world_process_zero():
        history = trainer.state.log_history
        steps = [[step["loss"], step["grad_norm"]] for step in history if "loss" in step]
        (folder / "steps.json").write_text(json.dumps(steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
