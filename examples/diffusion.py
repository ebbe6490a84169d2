"""Draws a small picture with Diffusers."""

import argparse

import torch
from diffusers import DDIMPipeline

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google/ddpm-cifar10-32")
parser.add_argument("--steps", type=int, default=25)
parser.add_argument("--compile", action="store_true", help="pays off over many pictures")
parser.add_argument("--output", default="picture.png")
options = parser.parse_args()

pipeline = DDIMPipeline.from_pretrained(options.model).to("tpu")
if options.compile:
    pipeline.unet.compile()
# Noise from the CPU's generator gives the same picture on every device.
noise = torch.Generator().manual_seed(0)
pipeline(num_inference_steps=options.steps, generator=noise).images[0].save(options.output)
print(f"Drew {options.output} on {pipeline.device}")
