"""Jobs under torchrun: equal steps, each row once, and a restart with another number of ranks."""

import json

import pytest
from jobs.common import EVERY_ROW, ORDERS, column, expected, ran_on_engine, rows_of

pytestmark = pytest.mark.timeout(600)

RANKS = 3
PROGRAM = ("-m", "headrace", "run", "-m", "jobs.with_ddp")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoint") / "progress.json"


@pytest.fixture(scope="module")
def job(launch, checkpoint):
    """It trains on awkward data, and then loses a rank. No worker may outlive it."""
    return launch(*PROGRAM, checkpoint, "doomed", ranks=RANKS, succeeds=False)


@pytest.fixture(scope="module")
def restarted(launch, job, checkpoint):
    assert "SIGKILL" in job.output
    launch(*PROGRAM, checkpoint, "spared", ranks=2)
    return json.loads(checkpoint.read_text())


def epochs_in_step(ranks):
    """The rows of each epoch, after checking that the ranks took the steps that len() promised."""
    epochs = list(zip(*(rank["epochs"] for rank in ranks), strict=True))
    for rank in ranks:
        assert rank["lengths"] == [len(runs[0]) for runs in epochs]
        assert rank["lengths"] == [len(run) for run in rank["epochs"]]
        assert all(batch["row"] for run in rank["epochs"] for batch in run)
        assert ran_on_engine(*rank["epochs"])
    return [rows_of(*runs) for runs in epochs]


@pytest.mark.parametrize("order", ORDERS)
def test_ranks_take_equal_steps_and_each_row_once(job, order):
    epochs = epochs_in_step(job[order])
    assert [sorted(rows) for rows in epochs] == [EVERY_ROW] * 3
    assert epochs[0] != epochs[1] != epochs[2]
    for number, rank in enumerate(job[order]):
        batches = [batch for run in rank["epochs"] for batch in run]
        assert batches == expected(3, shard=(number, RANKS), **ORDERS[order])
        assert rank["warnings"] == []


@pytest.mark.parametrize("name", ["early", "peek", "sampler"])
def test_an_early_loader_a_peek_and_a_distributed_sampler_change_nothing(job, name):
    assert job[name] == job["seed"]


def test_headrace_run_puts_each_rank_on_the_engine(job):
    assert sorted(rows_of(*job["unchanged"])) == EVERY_ROW
    assert ran_on_engine(*job["unchanged"])


def test_skipped_samples_cost_no_step(job):
    good = [row for row in EVERY_ROW if row not in (5, 31)]
    assert [sorted(rows) for rows in epochs_in_step(job["skips"])] == [good] * 3
    assert sorted(row for rank in job["skips"] for row in rank["skipped"]) == [5] * 3 + [31] * 3


def test_a_tail_shorter_than_the_world_is_spread_over_the_last_steps(job):
    assert [sorted(rows) for rows in epochs_in_step(job["short tail"])] == [list(range(25))] * 3
    assert [rank["warnings"] for rank in job["short tail"]] == [[]] * RANKS


def test_a_tail_that_cannot_be_spread_is_padded_with_a_warning(job):
    epochs = epochs_in_step(job["single rows"])
    assert [(len(rows), len(set(rows))) for rows in epochs] == [(12, 10)] * 3
    assert any("repeated row" in text for text in job["single rows"][0]["warnings"])


def test_batches_per_epoch_keeps_the_ranks_of_a_stream_in_step(job):
    assert len(epochs_in_step(job["stream"])) == 3
    for number, rank in enumerate(job["stream"]):
        assert rank["lengths"] == [5] * 3
        batches = [batch for run in rank["epochs"] for batch in run]
        for lap in (0, 1):
            rows = rows_of(batch for batch in batches if batch["epoch"][0] == lap)
            assert sorted(rows) == list(range(number, 37, RANKS))


@pytest.mark.parametrize("order", ORDERS)
def test_a_job_that_lost_a_rank_goes_on_with_fewer_and_no_row_is_lost_or_repeated(restarted, order):
    steps = restarted[order]["steps"]
    by_epoch = [[step for step in steps if column("epoch", step)[0] == n] for n in range(3)]
    assert sum(map(len, by_epoch)) == len(steps)
    assert [{len(step) for step in epoch} for epoch in by_epoch] == [{3}, {3, 2}, {2}]
    assert [sorted(rows_of(*epoch)) for epoch in by_epoch] == [EVERY_ROW] * 3
