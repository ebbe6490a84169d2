import pytest
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from ranks import Job, cases_of
from support import assert_like_cpu
from torchrec.experimental.torch_tpu.modules.embedding_modules import TPUEmbeddingBagUnfused

CASES = cases_of("torchrec")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("ranks"), 2, CASES)


@pytest.mark.parametrize("case", CASES)
def test_two_ranks(job, case):
    job.assert_passed(case)


def batched_tables(device, **options):
    """Three features, of which two share a table. The tables' widths differ."""
    places = EmbeddingLocation.HOST, ComputeDevice.CPU
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(7, 12, *places), (5, 8, *places)], [0, 1, 1], device=device, **options
    )
    for table in tables.split_embedding_weights():
        table.copy_(torch.randn(table.shape))
    return tables


@pytest.mark.parametrize(
    ("optimizer", "pooling_mode", "is_weighted"),
    [
        (EmbOptimType.EXACT_SGD, PoolingMode.SUM, True),
        (EmbOptimType.EXACT_ADAGRAD, PoolingMode.MEAN, False),
        (EmbOptimType.EXACT_ROWWISE_ADAGRAD, PoolingMode.SUM, False),
    ],
)
def test_tables_train_as_fbgemms_do(optimizer, pooling_mode, is_weighted):
    def program(device):
        tables = batched_tables(device, optimizer=optimizer, pooling_mode=pooling_mode)
        results = []
        for _ in range(2):
            offsets = torch.tensor([0, 3, 3, 7, 8, 8, 12], device=device)
            ids = torch.randint(5, (12,)).index_fill(0, torch.tensor(4), 99).to(device)
            scales = torch.rand(12).to(device).requires_grad_()
            pooled = tables(ids, offsets, scales if is_weighted else None)
            pooled.square().sum().backward()
            results += [pooled, scales.grad]
        return results, tables.split_embedding_weights(), tables.split_optimizer_states()

    assert_like_cpu(program, rtol=1e-4, atol=1e-5)


def test_the_unfused_kernel_stays_on_the_device():
    def program(device):
        table = TPUEmbeddingBagUnfused(5, 16, device, torch.float32)
        table.weight.detach().copy_(torch.randn(5, 16))
        pooled = table(torch.randint(5, (6,)).to(device), torch.tensor([0, 4, 4, 6], device=device))
        return pooled, torch.autograd.grad(pooled.square().sum(), table.weight)

    assert assert_like_cpu(program)["host_fallbacks"] == 0


def test_an_option_that_the_device_lacks_is_refused():
    ids, offsets = torch.arange(3, device="tpu"), torch.arange(4, device="tpu")
    with pytest.raises(NotImplementedError, match="do not take gradient_clipping"):
        batched_tables("tpu", gradient_clipping=True)(ids, offsets)


def test_a_bad_id_raises_if_it_is_fatal():
    ids, offsets = torch.tensor([0, 5, 0], device="tpu"), torch.arange(4, device="tpu")
    with pytest.raises(RuntimeError, match="out of its table's range"):
        batched_tables("tpu", bounds_check_mode=BoundsCheckMode.FATAL)(ids, offsets).cpu()
