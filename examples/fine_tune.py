"""Fine-tunes a small language model on the lines of a text file, with Transformers' Trainer."""

import argparse
from pathlib import Path

import transformers

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a file with one example a line")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--output", default="fine-tuned")
options = parser.parse_args()

tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
lines = [line for line in options.text.read_text("utf-8-sig").splitlines() if line.strip()]

# Trainer picks the device by itself, and batches may have any length.
trainer = transformers.Trainer(
    model,
    transformers.TrainingArguments(
        options.output,
        max_steps=options.steps,
        per_device_train_batch_size=4,
        logging_steps=1,
        save_strategy="no",
    ),
    data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=[tokenizer(line, truncation=True, max_length=128) for line in lines],
    processing_class=tokenizer,
)
trainer.train()
trainer.save_model()
print(f"Trained on {model.device}, and saved in {options.output}")
