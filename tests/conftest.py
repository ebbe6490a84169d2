import os
import tempfile

import pytest

# Read when torch is imported. Each run starts with an empty disk cache, which its workers share.
os.environ.setdefault("TORCH_TPU_PLATFORM", "cpu")
os.environ["TORCH_TPU_CPU_DEVICES"] = "2"
# The CPU device's idle threads would spin on the cores that the compiler needs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["TORCH_TPU_CACHE_DIR"] = _cache.name

import torch


def pytest_addoption(parser):
    parser.addoption("--all-samples", action="store_true", help="sweep the whole operator database")


@pytest.fixture(autouse=True)
def _seeded_and_settled():
    torch.manual_seed(0)
    yield
    torch.tpu.synchronize()


@pytest.fixture(params=list(torch.tpu.EagerMode), ids=lambda mode: mode.name)
def every_mode(request):
    with torch.tpu.set_eager_mode(request.param):
        yield request.param


@pytest.fixture
def sweeps(request):
    """Whether to run every sample of PyTorch's databases, and not a few."""
    return request.config.getoption("--all-samples")
