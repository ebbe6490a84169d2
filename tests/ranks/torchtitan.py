"""TorchTitan's own trainer, against one CPU process that has the whole model and batch."""

import contextlib
import copy
from unittest import mock

import titan
import torch
import torch.distributed as dist
import torch.nn.functional as F
from packed import plain_varlen_attn
from support import programs
from titan_on_cpu import next_token_loss
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.distributed.spmd_types import set_spmd_meshes
from torchtitan.models.common.attention import attention
from torchtitan.models.common.aux_loss import AuxLoss

STEPS = 6


def configure(recipe, folder, **degrees):
    """TorchTitan compiles the regions that a model's configuration lists."""
    with contextlib.chdir(folder):
        config = recipe(**{f"{name}_parallel_degree": size for name, size in degrees.items()})
    config.dump_folder = str(folder)
    config.training.steps, config.training.mixed_precision_param = STEPS, "float32"
    config.debug.seed, config.comm.train_timeout_seconds = 0, 600
    return config


def on_the_cpu(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), tree)


class Run:
    """Trains, and keeps what the CPU needs to do the same."""

    def __init__(self, config, folder, unsplit_model=None):
        self.config, self.batches, self.logs, self.programs = config, [], [], []
        self.plain_model = unsplit_model or copy.deepcopy(config.model)
        # It would hand this trainer an earlier one's equal mesh, which FSDP refuses.
        _clear_sharding_prop_cache()
        # The class keeps these, so rank 0 would reduce what an earlier CPU reference left in them.
        AuxLoss.group_acc.clear()
        AuxLoss._group_counts.clear()
        with contextlib.chdir(folder):
            self.trainer = config.build()
        (self.model,) = self.trainer.engine.model_parts
        self.weights = {
            name.replace("_checkpoint_wrapped_module.", ""): weight.detach().full_tensor().cpu()
            for name, weight in self.model.named_parameters()
        }
        self.trainer.metrics_processor.logger.log = self.note

    def note(self, metrics, _step):
        self.logs.append(metrics)
        self.programs.append(programs(torch.tpu.stats()))

    def train(self):
        # TorchTitan sets this only when it starts the process group itself.
        with torch.autograd.set_multithreading_enabled(False):
            self.trainer.train()
        self.trainer.close()
        return self

    def curve(self):
        return [(log["loss_metrics/global_avg_loss"], log["grad_norm"]) for log in self.logs]

    def assert_follows(self, batches, loss_of, warm_up=4):
        if dist.get_rank() == 0:
            wanted = self.curve_on_the_cpu(batches, loss_of)
            torch.testing.assert_close(self.curve(), wanted, rtol=1e-3, atol=0)
        assert self.programs[-1] == self.programs[warm_up - 1], self.programs
        assert all(log["mfu(%)"] > 0 for log in self.logs)

    def curve_on_the_cpu(self, batches, loss_of):
        set_spmd_meshes(dense_mesh=None, sparse_mesh=None, dense_sp_enabled=False)
        model, curve = self.plain_model.build(), []
        with torch.no_grad():
            for name, weight in model.named_parameters():
                weight.copy_(self.weights[name])
        optim = self.config.optim
        optimizer = optim.optimizer.build(model_parts=[model])
        alone = mock.Mock(ep_enabled=False, get_optional_mesh=lambda _: None)
        model._register_optimizer_hooks(optimizer, [model], alone)
        schedule = optim.lr_scheduler.build(optimizers=optimizer, training_steps=STEPS)
        for parts in batches:
            loss = sum(loss_of(model, part) for part in parts) / len(parts)
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), optim.max_norm)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            curve.append((loss.item(), norm.item()))
        return curve


def assert_language_model_follows(config, folder, unsplit_model=None, **options):
    run = Run(config, folder, unsplit_model).train()
    length = config.training.num_tokens_per_microbatch_per_dp_rank
    ranks = range(run.trainer.engine.parallelism_context.dp_shard)
    loaders = [titan.MadeUpData(config.dataloader, rank, length) for rank in ranks]
    batches = zip(*loaders, strict=False)
    run.assert_follows([next(batches) for _ in range(STEPS)], next_token_loss, **options)
    return run


def check_fsdp_and_resuming(folder):
    def checkpointed():
        config = configure(titan.qwen3_debug, folder)
        config.checkpointer = CheckpointManager.Config(interval=3)
        return config

    whole = assert_language_model_follows(checkpointed(), folder)
    config = checkpointed()
    config.debug.seed, config.checkpointer.load_step, config.checkpointer.load_only = 1, 3, True
    assert Run(config, folder).train().curve() == whole.curve()[3:]


def check_tensor_parallelism(folder):
    assert_language_model_follows(configure(titan.qwen3_debug, folder, tensor=2), folder)


def check_expert_parallelism(folder):
    """The number of tokens that a rank receives moves, so it meets more buckets."""
    config = configure(titan.qwen3_moe_debug, folder, expert=2)
    assert_language_model_follows(config, folder, titan.qwen3_moe_debug().model, warm_up=5)


def check_flux(folder):
    """The noise is drawn on the device, so the CPU is given the model's inputs and target."""
    run, calls = Run(configure(titan.flux_debug, folder), folder), []
    run.model.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True)
    run.train()
    by_rank = [None] * dist.get_world_size()
    dist.all_gather_object(by_rank, on_the_cpu(calls))

    def loss_of(model, call):
        arguments, named = call
        with (
            mock.patch.object(attention, "varlen_attn", plain_varlen_attn),
            run.trainer.engine.parallelism_context.activate_spmd(),
        ):
            return F.mse_loss(model(*arguments, **named), named["loss_target"])

    run.assert_follows(zip(*by_rank, strict=True), loss_of)
