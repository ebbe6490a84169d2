"""jax_op with a mesh, on processes and on threads, whose collectives are StableHLO."""

import pytest
from ranks import Job, cases_of


@pytest.fixture(scope="module", params=[False, True], ids=["processes", "threads"])
def job(request, tmp_path_factory):
    return Job(tmp_path_factory.mktemp("mesh"), 4, ["kernels"], on_threads=request.param)


@pytest.mark.parametrize("name", cases_of("kernels"))
def test_on_four_ranks(job, name):
    job.assert_passed(name)
