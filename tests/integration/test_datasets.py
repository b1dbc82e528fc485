"""With Hugging Face's datasets, map-style and streaming."""

import pytest
from jobs.common import EVERY_ROW, ORDERS, ROWS, column, expected, ran_on_engine, rows_of

pytestmark = pytest.mark.timeout(600)

FILES = 4
DELIVERED = 3  # batches of the second epoch, when the state was taken


@pytest.fixture(scope="module")
def job(launch):
    return launch("-m", "jobs.with_datasets")


@pytest.mark.parametrize("name", ["table", "stream", "shuffled", "shuffled, persistent"])
def test_the_batches_are_pytorchs_and_each_row_comes_once(job, name):
    ((ours, theirs),) = job[name]
    assert rows_of(*ours) == rows_of(*theirs)
    assert column("noise", *ours) == column("noise", *theirs)
    assert [sorted(rows_of(epoch)) for epoch in ours] == [EVERY_ROW] * 2
    assert (rows_of(ours[0]) == rows_of(ours[1])) == (name == "stream")
    assert ran_on_engine(*ours)


def test_a_table_is_read_and_resumed_in_our_order(job):
    ((whole, rest, _),) = job["table resumed"]
    assert [batch for epoch in whole for batch in epoch] == expected(3, **ORDERS["bucket"])
    assert rest == [whole[1][DELIVERED:], whole[2]]


def test_lists_of_tokens_are_padded(job):
    assert job["padded"] == [{"tokens": [[1, 0, 0], [2, 3, 4], [5, 6, 0]], "label": [0, 1, 0]}]


@pytest.mark.parametrize("epoch", ["told", "untold"])
@pytest.mark.parametrize("place", ["workers", "persistent", "inline"])
def test_a_stream_resumes_by_its_own_state_and_the_next_epoch_is_whole(job, place, epoch):
    ((whole, rest, fetched),) = job[f"{place} {epoch}"]
    assert rows_of(rest[0]) == rows_of(whole[1][DELIVERED:])
    assert len(fetched) == len(set(fetched))  # nothing is read twice to find the position
    assert rows_of(rest[1]) == rows_of(whole[2])
    assert ran_on_engine(*rest) == (place != "inline")


def test_a_stream_that_we_shuffle_is_resumed_exactly(job):
    ((whole, rest, _),) = job["windows"]
    assert rest == [whole[1][DELIVERED:], whole[2]]
    assert [sorted(rows_of(epoch)) for epoch in whole] == [EVERY_ROW] * 3
    assert rows_of(whole[0]) != rows_of(whole[1])


def test_a_stream_that_shuffles_itself_is_resumed_by_a_replay(job):
    ((whole, rest, _),) = job["shuffled resumed"]
    assert [rows_of(epoch) for epoch in rest] == [rows_of(whole[1][DELIVERED:]), rows_of(whole[2])]


@pytest.mark.parametrize("name", ["plain", "shuffled", "wrapped"])
def test_a_killed_worker_costs_no_row_in_this_epoch_or_the_next(job, name):
    (epochs,) = job[f"killed {name}"]
    assert [sorted(rows) for rows in epochs] == [list(range(800))] * 2


def test_a_stream_that_is_split_by_node_counts_as_sharded(job):
    assert job["split"] == [list(range(1, ROWS, FILES)) + list(range(3, ROWS, FILES))]
