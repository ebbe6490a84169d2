"""The memory that a chip needs for TorchTitan's Qwen3 8B, as one of NGPU ranks.

Run it on the simulated TPU, in a dry run. The peak is that of the tensors, with the temporaries
that the compiler reports for the program then launched.
"""

import os
import tempfile

import titan
import torch

STEPS = 2  # The first makes the optimizer's state.


def main() -> None:
    config = titan.qwen3_8b()
    config.tokenizer = titan.NoTokenizer.Config()
    config.dataloader = titan.MadeUpData.Config(
        max_num_documents=config.dataloader.max_num_documents
    )
    config.comm.backend, config.checkpointer = "fake", None
    config.training.steps, config.metrics.log_freq = STEPS, 1
    with tempfile.TemporaryDirectory() as config.dump_folder:
        trainer = config.build()
        peaks = []
        trainer.metrics_processor.logger.log = lambda metrics, _: peaks.append(metrics)
        trainer.train()
        between_steps = torch.tpu.memory_allocated() / 2**30
        trainer.close()
    peak = max(metrics["memory/max_reserved(GiB)"] for metrics in peaks)
    print(f"{os.environ['NGPU']} chips: {peak:.1f} GiB each, of which {between_steps:.1f} stay")


if __name__ == "__main__":
    main()
