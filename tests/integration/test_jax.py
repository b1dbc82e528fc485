"""A JAX loop on the Loader."""

import pytest
from jobs.common import EVERY_ROW, ran_on_engine, rows_of

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def job(launch):
    return launch("-m", "jobs.with_jax")


@pytest.mark.parametrize("workers", ["spawn", "threads", "fork"])
def test_a_model_learns_and_the_arrays_that_it_keeps_stay_intact(job, workers):
    (run,) = job[workers]
    assert run["slope"] == pytest.approx(3, abs=0.01)
    assert sorted(rows_of(run["batches"])) == sorted(EVERY_ROW * 3)
    assert run["kept"] == rows_of(run["batches"]) == rows_of(job["spawn"][0]["batches"])
    assert ran_on_engine(run["batches"])
    assert run["restarts"] == 0


def test_jax_warns_of_forked_workers_and_of_no_others(job):
    assert job["spawn"][0]["warnings"] == job["threads"][0]["warnings"] == []
    assert any("os.fork()" in text for text in job["fork"][0]["warnings"])
    assert job["fork"][0]["batches"] == job["spawn"][0]["batches"]


def test_torch_is_never_imported(job):
    assert job["has torch"] == [False]
