"""Accelerate on ranks. tests/cluster has Trainer, and `accelerate launch`."""

import torch

from ranks.training import assert_trains_like_cpu, language_model


def ranks_do_not_train_alone():
    import accelerate

    assert "MULTI_TPU" not in accelerate.DistributedType.__members__, "the bridge is needless"
    accelerator = accelerate.Accelerator()
    assert accelerator.device == torch.device("tpu", accelerator.local_process_index)
    assert_trains_like_cpu(language_model, accelerator.prepare)
