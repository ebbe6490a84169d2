"""Diffusers' pipelines with tiny random weights. Embeddings stand for their text encoders."""

import copy
import functools

import diffusers
import torch
from support import counting, programs

NO_TEXT = ("text_encoder", "tokenizer")
SCHEDULERS = (
    "DDIM DDPM PNDM EulerDiscrete EulerAncestralDiscrete HeunDiscrete DPMSolverMultistep "
    "UniPCMultistep DEISMultistep LCM"
)


def absent(*suffixes):
    return {name + suffix: None for name in NO_TEXT for suffix in suffixes}


def autoencoder(**options):
    return diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=[8, 8],
        norm_num_groups=4,
        **options,
    )


def unet(**options):
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        block_out_channels=[16, 16],
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
        **options,
    )


def embeddings(*prefixes, pooled=False):
    shapes = {"prompt_embeds": (1, 6, 16)} | ({"pooled_prompt_embeds": (1, 16)} if pooled else {})
    return {
        prefix + name: torch.randn(shape) for prefix in prefixes for name, shape in shapes.items()
    }


def stable_diffusion(scheduler="DDIM"):
    pipeline = diffusers.StableDiffusionPipeline(
        vae=autoencoder(),
        unet=unet(),
        scheduler=getattr(diffusers, f"{scheduler}Scheduler")(steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
        **absent(""),
    )
    return pipeline, embeddings("", "negative_")


def stable_diffusion_xl():
    times = {"addition_time_embed_dim": 4, "projection_class_embeddings_input_dim": 6 * 4 + 16}
    pipeline = diffusers.StableDiffusionXLPipeline(
        vae=autoencoder(),
        unet=unet(addition_embed_type="text_time", use_linear_projection=True, **times),
        scheduler=diffusers.EulerDiscreteScheduler(),
        **absent("", "_2"),
    )
    return pipeline, embeddings("", "negative_", pooled=True)


JOINT = {
    "num_layers": 2,
    "attention_head_dim": 16,
    "num_attention_heads": 2,
    "joint_attention_dim": 16,
    "pooled_projection_dim": 16,
}


def stable_diffusion_3():
    pipeline = diffusers.StableDiffusion3Pipeline(
        vae=autoencoder(shift_factor=0.1),
        transformer=diffusers.SD3Transformer2DModel(
            sample_size=8, in_channels=4, out_channels=4, caption_projection_dim=32, **JOINT
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **absent("", "_2", "_3"),
    )
    return pipeline, embeddings("", "negative_", pooled=True)


def flux():
    pipeline = diffusers.FluxPipeline(
        vae=autoencoder(shift_factor=0.1),
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=16, num_single_layers=2, axes_dims_rope=[4, 4, 8], **JOINT
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        **absent("", "_2"),
    )
    return pipeline, embeddings("", pooled=True)


def wan_video():
    pipeline = diffusers.WanPipeline(
        vae=diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=diffusers.WanTransformer3DModel(
            num_attention_heads=2, attention_head_dim=12, text_dim=16, ffn_dim=32, num_layers=2
        ),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True
        ),
        **absent(""),
    )
    return pipeline, embeddings("", "negative_") | {"num_frames": 5}


MAKERS = {
    "Stable Diffusion XL": stable_diffusion_xl,
    "Stable Diffusion 3": stable_diffusion_3,
    "FLUX": flux,
    "Wan video": wan_video,
} | {
    f"Stable Diffusion, {name}": functools.partial(stable_diffusion, name)
    for name in SCHEDULERS.split()
}


def make(name):
    torch.manual_seed(0)
    pipeline, arguments = MAKERS[name]()
    pipeline.set_progress_bar_config(disable=True)
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    return pipeline, arguments


def denoiser(pipeline):
    return pipeline.components.get("unet") or pipeline.transformer


def draw(pipeline, arguments, device, seed=0):
    moved = {name: x.to(device) if torch.is_tensor(x) else x for name, x in arguments.items()}
    noise = torch.Generator().manual_seed(seed)
    size = {"height": 16, "width": 16}
    made = pipeline(**moved, **size, num_inference_steps=4, generator=noise, output_type="pt")
    return made[0].cpu()


def assert_same_picture(got, want):
    assert want.std() > 0.01
    torch.testing.assert_close(got, want, atol=2e-3, rtol=0)


def compare(name, is_compiled):
    reference, arguments = make(name)
    pipeline = copy.deepcopy(reference).to("tpu")
    if is_compiled:
        torch.compiler.reset()
        denoiser(pipeline).compile(fullgraph=True)
    assert_same_picture(draw(pipeline, arguments, "tpu"), draw(reference, arguments, "cpu"))
    for each in (pipeline, reference):
        changes = {"num_train_timesteps": 900, "_use_default_values": []}
        each.scheduler = each.scheduler.from_config(dict(each.scheduler.config) | changes)
    with counting() as grown:
        got = draw(pipeline, arguments, "tpu", seed=1)
    assert_same_picture(got, draw(reference, arguments, "cpu", seed=1))
    assert programs(grown) == 0, f"a later call compiled {programs(grown)} programs"
