import pytest
from ranks import Job, cases_of

CASES = cases_of("torchtitan")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(tmp_path_factory.mktemp("ranks"), 2, CASES)


@pytest.mark.parametrize("case", CASES)
def test_two_ranks(job, case):
    job.assert_passed(case)
