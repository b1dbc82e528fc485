"""The Hugging Face Trainer under install()."""

import pytest
from jobs.common import EVERY_ROW, ORDERS, column, expected, ran_on_engine, rows_of

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module", params=[None, 2], ids=["alone", "ddp"])
def job(request, launch):
    return launch("-m", "jobs.with_trainer", ranks=request.param)


@pytest.mark.parametrize("data", ["", " stream"], ids=["map-style", "stream"])
def test_install_changes_no_batch_of_a_run_or_of_its_resumption(job, data):
    for ours, theirs in zip(job[f"installed{data}"], job[f"stock{data}"], strict=True):
        for run in (0, 2):
            assert rows_of(ours[run]) == rows_of(theirs[run])
            assert column("noise", ours[run]) == column("noise", theirs[run])
            assert ran_on_engine(ours[run])
            assert set(column("epoch", theirs[run])) == {-1}


def test_each_epoch_has_every_row(job):
    runs = [whole for whole, _, _ in job["installed"]]
    steps = len(runs[0]) // 3
    for first in range(0, 3 * steps, steps):
        assert set(rows_of(*(run[first : first + steps] for run in runs))) == set(EVERY_ROW)


def test_our_order_reaches_the_model_and_is_resumed_within_a_later_epoch(job):
    ours = expected(3, **ORDERS["bucket"])
    for rank, (whole, step, rest) in enumerate(job["ours"]):
        for batch, wanted in zip(whole, ours[rank :: job.ranks], strict=True):
            size = len(wanted["row"])  # Accelerate fills a short batch up
            assert {name: values[:size] for name, values in batch.items()} == wanted
        assert rest == whole[step:]


def test_no_worker_stays(job):
    assert job["workers"] == [0] * job.ranks
