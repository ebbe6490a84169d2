"""SGLang imports this name on a CPU without its own kernels, and then uses plain PyTorch."""

rotary_embedding = None
