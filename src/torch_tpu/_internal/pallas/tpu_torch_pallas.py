"""Helion imports this, but calls into it only for a JaxCallable that has `output_shapes`."""
