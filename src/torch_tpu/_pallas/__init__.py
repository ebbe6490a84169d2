"""JAX and Pallas functions as operators. docs/pallas.md describes them.

Only `switch` may be imported without JAX.
"""
