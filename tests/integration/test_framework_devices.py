"""device= with the frameworks that rebuild a loader, or have batches of their own."""

import pytest

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def job(launch):
    return launch("-m", "jobs.with_devices")


@pytest.mark.parametrize("scenario", ["accelerated", "fitted", "predicted"])
def test_the_loaders_own_thread_moves_each_batch(job, scenario):
    assert job[scenario] == [[[[row, row + 1], "headrace-transfer"] for row in (0, 2, 4)]]


def test_a_batch_encoding_keeps_its_type(job):
    assert job["encoded"] == [["BatchEncoding", "meta"]]
