"""TorchTitan's own trainer, against one CPU process that has the whole model and batch."""

import contextlib
import copy
from unittest import mock

import titan
import torch
import torch.distributed as dist
import torch.nn.functional as F
from support import programs
from torch.nn.attention.flex_attention import create_mask
from torchtitan.models.common.attention import FlexAttention

STEPS = 6


def configure(recipe, folder, compiles=False, **degrees):
    with contextlib.chdir(folder):
        config = recipe()
    config.dump_folder = str(folder)
    config.training.steps, config.training.mixed_precision_param = STEPS, "float32"
    config.debug.seed, config.compile.enable = 0, compiles
    config.comm.train_timeout_seconds = 600
    for name, degree in degrees.items():
        setattr(config.parallelism, f"{name}_parallel_degree", degree)
    return config


def on_the_cpu(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), tree)


class Run:
    """Trains, and keeps what the CPU needs to do the same."""

    def __init__(self, config, folder):
        self.config, self.batches, self.logs, self.programs = config, [], [], []
        self.plain_model = copy.deepcopy(config.model_spec.model)
        with contextlib.chdir(folder):
            self.trainer = config.build()
        (self.model,) = self.trainer.model_parts
        self.weights = {
            name.replace("_checkpoint_wrapped_module.", ""): weight.detach().full_tensor().cpu()
            for name, weight in self.model.named_parameters()
        }
        self.trainer.metrics_processor.logger.log = self.note

    def note(self, metrics, _step):
        self.logs.append(metrics)
        self.programs.append(programs(torch.tpu.stats()))

    def train(self):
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
        model, curve = self.plain_model.build(), []
        with torch.no_grad():
            for name, weight in model.named_parameters():
                weight.copy_(self.weights[name])
        optimizer = self.config.optimizer.build(model_parts=[model])
        if balance_experts := self.config.model_spec.post_optimizer_build_fn:
            alone = mock.Mock(ep_enabled=False, get_optional_mesh=lambda _: None)
            balance_experts(optimizer, [model], alone)
        schedule = self.config.lr_scheduler.build(optimizers=optimizer, training_steps=STEPS)
        for parts in batches:
            loss = sum(loss_of(model, *part) for part in parts) / len(parts)
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), self.config.training.max_norm)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            curve.append((loss.item(), norm.item()))
        return curve


def dense_attention(q, k, v, *, block_mask, scale, enable_gqa, **_):
    """PyTorch's flex attention has no backward pass on the CPU."""
    mask = create_mask(block_mask.mask_mod, len(q), 1, q.shape[2], k.shape[2], device="cpu")
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=enable_gqa), None


def next_token_loss(model, inputs, labels):
    positions = inputs["positions"]
    with (
        torch.compiler.set_stance("force_eager"),
        mock.patch.object(FlexAttention, "_compiled_flex_attn", dense_attention),
    ):
        masks = model.get_attention_masks(positions)
        logits = model(inputs["input"], positions=positions, attention_masks=masks)
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def assert_language_model_follows(config, folder, **options):
    run = Run(config, folder).train()
    sizes = config.training.local_batch_size, config.training.seq_len
    ranks = range(run.trainer.parallel_dims.dp_shard)
    loaders = [titan.MadeUpData(config.dataloader, rank, *sizes) for rank in ranks]
    batches = zip(*loaders, strict=False)
    run.assert_follows([next(batches) for _ in range(STEPS)], next_token_loss, **options)
    return run


def check_fsdp_and_resuming(folder):
    def checkpointed():
        config = configure(titan.qwen3_debug, folder)
        config.checkpoint.enable, config.checkpoint.interval = True, 3
        return config

    whole = assert_language_model_follows(checkpointed(), folder)
    config = checkpointed()
    config.debug.seed, config.checkpoint.load_step, config.checkpoint.load_only = 1, 3, True
    assert Run(config, folder).train().curve() == whole.curve()[3:]


def check_compiled_tensor_parallelism(folder):
    assert_language_model_follows(configure(titan.qwen3_debug, folder, True, tensor=2), folder)


def check_expert_parallelism(folder):
    """The number of tokens that a rank receives moves, so it meets more buckets."""
    config = configure(titan.qwen3_moe_debug, folder, expert=2)
    assert_language_model_follows(config, folder, warm_up=5)


def check_compiled_flux(folder):
    """The noise is drawn on the device, so the CPU is given the model's inputs and targets."""
    run, inputs, targets = Run(configure(titan.flux_debug, folder, True), folder), [], []
    run.model.register_forward_pre_hook(lambda _, __, named: inputs.append(named), with_kwargs=True)
    loss_of = run.trainer.loss_fn

    def noting_target(prediction, target, count):
        targets.append(target)
        return loss_of(prediction, target, count)

    run.trainer.loss_fn = noting_target
    run.train()
    by_rank = [None] * dist.get_world_size()
    dist.all_gather_object(by_rank, on_the_cpu(list(zip(inputs, targets, strict=True))))
    run.assert_follows(zip(*by_rank, strict=True), lambda model, x, y: F.mse_loss(model(**x), y))
