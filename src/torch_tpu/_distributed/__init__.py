"""The `tpu_dist` process group. This much is loaded by `import torch`."""

from typing import Any

import torch.distributed as dist


def _create(options: Any, _backend_options: object) -> dist.ProcessGroup:  # noqa: ANN401
    from torch_tpu._distributed import groups

    return groups.create(options)


def register() -> None:
    # The first name becomes the device's default.
    for name in ("tpu_dist", "tpu"):
        dist.Backend.register_backend(name, _create, extended_api=True, devices=["tpu"])
