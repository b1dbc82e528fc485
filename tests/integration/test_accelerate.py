"""Under Accelerate, which throws our class away and deals the batches out to its ranks."""

import pytest
from jobs.common import (
    EVERY_ROW,
    ORDERS,
    STREAM_ORDER,
    column,
    expected,
    loader_of,
    ran_on_engine,
    read,
    rows_of,
)
from jobs.streams import Stream

pytestmark = pytest.mark.timeout(600)

each_mode = pytest.mark.parametrize("mode", ["stock", "installed"])


@pytest.fixture(scope="module")
def alone(launch):
    return launch("-m", "jobs.with_accelerate")


@pytest.fixture(scope="module")
def pair(launch):
    return launch("-m", "jobs.with_accelerate", ranks=2)


@pytest.fixture(params=["alone", "pair"])
def job(request):
    return request.getfixturevalue(request.param)


def dealt(job, dataset=None, **options):
    """Each rank's batches in each of two epochs, if they are dealt out in turn."""
    with loader_of(dataset, **options) as loader:
        epochs = [read(loader), read(loader)]
    return [[epoch[rank :: job.ranks] for epoch in epochs] for rank in range(job.ranks)]


def only_rows(ranks):
    return [[[batch["row"] for batch in epoch] for epoch in rank] for rank in ranks]


@pytest.mark.parametrize("order", ORDERS)
def test_with_install_our_order_and_its_augmentations_survive(job, order):
    ranks = job[f"installed {order}"]
    assert ranks == dealt(job, **ORDERS[order])
    assert all(ran_on_engine(*epochs) for epochs in ranks)


@pytest.mark.parametrize("order", ORDERS)
def test_without_install_the_rows_survive_but_not_the_engine_or_the_augmentations(job, order):
    ranks, ours = job[f"stock {order}"], dealt(job, **ORDERS[order])
    assert only_rows(ranks) == only_rows(ours)
    assert set(column("epoch", *ranks[0])) == {-1}
    assert column("noise", *ranks[0]) != column("noise", *ours[0])


@each_mode
@pytest.mark.parametrize("order", ORDERS)
def test_even_batches_gives_equal_steps_and_every_row(job, mode, order):
    for runs in zip(*job[f"{mode} {order} padded"], strict=True):
        assert len(set(map(len, runs))) == 1
        assert set(rows_of(*runs)) == set(EVERY_ROW)


@each_mode
def test_gather_for_metrics_takes_the_padding_out_again(job, mode):
    assert [sorted(rows) for rows in job[f"{mode} gathered"]] == [EVERY_ROW] * job.ranks


@each_mode
def test_split_batches_shares_out_each_batch(job, mode):
    epochs = zip(*job[f"{mode} split"], strict=True)
    assert [sorted(rows_of(*runs)) for runs in epochs] == [EVERY_ROW] * 2


@pytest.mark.parametrize("order", ORDERS)
def test_skip_first_batches_goes_on_within_a_later_epoch(job, order):
    rest = [epochs[1][2:] for epochs in dealt(job, **ORDERS[order])]
    assert job[f"installed {order} resumed"] == rest
    assert only_rows([job[f"stock {order} resumed"]]) == only_rows([rest])


def test_persistent_workers_give_the_same_batches(job):
    assert job["installed persistent"] == job["installed seed"]
    assert job["workers"] == [0] * job.ranks


def test_a_dispatched_stream_keeps_its_order(job):
    assert job["installed dispatched"] == dealt(job, Stream(48), **STREAM_ORDER)


@pytest.mark.parametrize("how", ["dispatched", "shared out"])
def test_with_install_a_stream_is_shuffled_and_can_be_skipped_into(job, how):
    ranks = job[f"installed {how}"]
    first, second = (rows_of(*runs) for runs in zip(*ranks, strict=True))
    assert sorted(first) == sorted(second) == list(range(48))
    assert first != second
    assert all(ran_on_engine(*epochs) for epochs in ranks)
    assert job[f"installed {how} resumed"] == [epochs[1][2:] for epochs in ranks]


@pytest.mark.parametrize("how", ["dispatched", "shared out"])
def test_without_install_a_stream_has_every_row_but_is_not_shuffled(job, how):
    first, second = (rows_of(*runs) for runs in zip(*job[f"stock {how}"], strict=True))
    assert sorted(first) == list(range(48))
    assert first == second != rows_of(expected(1, Stream(48), **STREAM_ORDER))


@each_mode
def test_options_that_would_lose_rows_are_refused(alone, pair, mode):
    for name, reason in {
        "sharded": "shard= would lose rows",
        "sharded, dispatched": "shard= would lose rows",
        "no seed": "needs seed=",
    }.items():
        assert alone[f"{mode} {name}"] == [None]
        assert all(reason in str(message) for message in pair[f"{mode} {name}"])


@each_mode
def test_on_error_does_not_survive_and_a_bad_row_raises(job, mode):
    assert all("is bad" in message for message in job[f"{mode} bad row"])


def test_install_changes_no_batch_of_pytorchs_own_loader(job):
    ours, theirs = job["installed torch"], job["stock torch"]
    assert only_rows(ours) == only_rows(theirs)
    assert column("noise", *ours[0]) == column("noise", *theirs[0])
    assert ran_on_engine(*ours[0])
