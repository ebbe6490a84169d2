"""The Python side of our own operators: checks, fake kernels and gradients."""
