"""JAX and Pallas functions as operators. docs/kernels.md describes them.

Only `switch` may be imported without JAX.
"""
