"""Who is timed, and the process that each needs."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from timing import Figures

from torch_tpu import _settings

Outcome = Figures | str
"""A text says why there are no figures."""

# Without these, our device would displace CUDA, and JAX and torch_xla would ask a cloud's metadata
# service for a TPU.
ALONE = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}


def jax_in_our_plugin() -> dict[str, str]:
    platform = _settings.platform()
    if platform != "cpu":
        return ALONE | {"JAX_PLATFORMS": platform}
    # JAX's own CPU runtime is another build of XLA, and JAX sends that build's choice of kernels.
    kernels = "--xla_cpu_experimental_ynn_fusion_type=individual_dot"
    return ALONE | {
        "JAX_PLATFORMS": "plugin",
        "PJRT_NAMES_AND_LIBRARY_PATHS": f"plugin:{_settings.plugin_path(platform)}",
        "XLA_FLAGS": f"{kernels} {os.environ.get('XLA_FLAGS', '')}",
    }


class Contender(NamedTuple):
    variables: dict[str, str]
    is_peer: bool = False
    """Whether it runs in the peers' Python."""
    compiles: bool = True
    runs: Callable[[str], bool] = lambda workload: True


# The workloads that use torch.compile when they are asked to.
COMPILED = (
    "SmolLM2 generate",
    "SmolLM2 AdamW",
    "Small transformer",
    "60 elementwise",
    "A call",
    "Text pipeline",
    "Trainer step,",
    "Diffusion pipeline",
    "Qwen3",
    "Toy Qwen3",
)

CONTENDERS = {
    "tpu": Contender({}),
    "strict": Contender({}, runs=lambda workload: workload == "Small transformer step"),
    "compiled": Contender({}, runs=lambda workload: any(map(workload.startswith, COMPILED))),
    "cpu": Contender(ALONE, compiles=False),
    "cuda": Contender(ALONE, compiles=False),
    "inductor-cpu": Contender(ALONE),
    "inductor-cuda": Contender(ALONE),
    "torch_xla": Contender(ALONE | {"PJRT_DEVICE": "CPU"}, is_peer=True),
    "torchax": Contender(ALONE, is_peer=True),
    "jax": Contender(jax_in_our_plugin(), is_peer=True),
}


def measure(
    workload: str, name: str, python: str, cache: str, limit: int, **variables: str
) -> Outcome:
    """A process of its own, so that its first call is cold and its peak memory is its own."""
    caches = {"TORCH_TPU_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    try:
        finished = subprocess.run(
            [python, Path(__file__).with_name("measure.py"), workload, name],
            env=os.environ | CONTENDERS[name].variables | caches | variables,
            capture_output=True,
            text=True,
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        return f"over {limit} s"
    if finished.returncode:
        last_words = finished.stderr.splitlines()[-8:]
        heading = f"{name} failed on {workload}, with status {finished.returncode}:"
        print(heading, *last_words, sep="\n    ", file=sys.stderr)
        return "fails"
    return json.loads(finished.stdout.splitlines()[-1])
