"""The tools of `python -m torch_tpu`. Each makes a report that reads as text or as JSON."""
