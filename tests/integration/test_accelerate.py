"""Under Accelerate, which throws our class away and deals the batches out to its ranks."""

import pytest
from jobs.common import (
    BATCH,
    EVERY_ROW,
    ORDERS,
    STREAM_ORDER,
    column,
    loader_of,
    mixture,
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


@each_mode
@pytest.mark.parametrize("order", ORDERS)
def test_our_order_and_its_augmentations_survive_on_the_engine(job, mode, order):
    ranks = job[f"{mode} {order}"]
    assert ranks == dealt(job, **ORDERS[order])
    assert all(ran_on_engine(*epochs) for epochs in ranks)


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
    assert job[f"installed {order} resumed"] == job[f"stock {order} resumed"] == rest


def test_persistent_workers_give_the_same_batches(job):
    assert job["installed persistent"] == job["installed seed"]
    assert job["workers"] == [0] * job.ranks


@each_mode
def test_a_dispatched_stream_keeps_its_order(job, mode):
    assert job[f"{mode} dispatched"] == dealt(job, Stream(48), **STREAM_ORDER)


@each_mode
@pytest.mark.parametrize("how", ["dispatched", "shared out"])
def test_a_stream_is_shuffled_and_can_be_skipped_into(job, mode, how):
    ranks = job[f"{mode} {how}"]
    first, second = (rows_of(*runs) for runs in zip(*ranks, strict=True))
    assert sorted(first) == sorted(second) == list(range(48))
    assert first != second
    assert all(ran_on_engine(*epochs) for epochs in ranks)
    assert job[f"{mode} {how} resumed"] == [epochs[1][2:] for epochs in ranks]


@each_mode
def test_options_that_would_lose_rows_are_refused(alone, pair, mode):
    for name, reason in {
        "sharded": "shard= would lose rows",
        "sharded, dispatched": "shard= would lose rows",
        "sampler": "DistributedSampler would lose rows",
        "uneven, dispatched": "batches that differ in size",
        "no seed": "needs seed=",
    }.items():
        assert alone[f"{mode} {name}"] == [None]
        assert all(reason in str(message) for message in pair[f"{mode} {name}"])


@each_mode
def test_on_error_survives(job, mode):
    for runs in zip(*job[f"{mode} bad row"], strict=True):
        assert sorted(rows_of(*runs)) == [row for row in EVERY_ROW if row != 5]


@each_mode
@pytest.mark.parametrize("name", ["counted", "tokens", "rollover", "stream"])
def test_len_is_the_number_of_steps(job, mode, name):
    ranks = job[f"{mode} length {name}"]
    assert all(said == steps > 0 for said, steps in ranks[0])
    assert ranks == ranks[:1] * job.ranks


@each_mode
def test_a_peek_does_no_harm_and_an_epoch_that_is_left_is_followed_by_the_next(job, mode):
    expected = [
        [first[:1], first[:3], second[:3]] for first, second in dealt(job, **ORDERS["seed"])
    ]
    assert job[f"{mode} left early"] == expected


@each_mode
def test_a_killed_worker_costs_no_row(job, mode):
    assert job[f"{mode} killed"] == [epochs[0] for epochs in dealt(job, **ORDERS["seed"])]


@pytest.mark.parametrize("name", ["ours", "torch", "stream", "mixture"])
def test_a_state_counts_the_batches_that_the_loop_has_had(job, name):
    for whole, rest in job[f"state {name}"]:
        assert rows_of(rest[0]) == rows_of(whole[1][2:])
        assert name == "torch" or rest == [whole[1][2:], whole[2]]


def test_a_loader_without_a_batch_size_keeps_its_shuffle(alone):
    assert alone["unbatched"] == [rows_of(dealt(alone, **ORDERS["seed"])[0][0])]


def test_install_changes_no_batch_of_pytorchs_own_loader(job):
    ours, theirs = job["installed torch"], job["stock torch"]
    assert only_rows(ours) == only_rows(theirs)
    assert column("noise", *ours[0]) == column("noise", *theirs[0])
    assert ran_on_engine(*ours[0])


def mixed_rows(count):
    return rows_of(read(loader_of(mixture(count), **ORDERS["seed"])))


def in_steps(runs):
    """The rows of all ranks, step by step."""
    return rows_of(*zip(*runs, strict=True))


@pytest.mark.parametrize("name", ["mixture", "mixture split", "mixture dispatched"])
def test_a_mixture_is_sharded_once(job, name):
    assert job[name] == dealt(job, mixture(), **ORDERS["seed"])


def test_a_mixture_fills_the_last_step_with_its_next_rows(job):
    rows = in_steps(first + second for first, second in job["mixture padded"])
    assert rows == mixed_rows({1: 86, 2: 96}[job.ranks])
    assert job["mixture gathered"] == [mixed_rows(43)] * job.ranks


def test_a_mixture_can_be_skipped_into(job):
    assert job["mixture resumed"] == [epochs[1][2:] for epochs in job["mixture"]]


def test_a_mixture_that_is_left_early_loses_no_batch_that_was_read_ahead(job):
    rows = in_steps(first + second for _, first, second in job["mixture left early"])
    assert rows == mixed_rows(6 * BATCH * job.ranks)


def test_a_mixture_with_a_shard_of_its_own_is_refused(pair):
    assert all("shard= would lose rows" in str(message) for message in pair["mixture sharded"])


def test_the_state_of_a_mixture_resumes_on_other_ranks(pair):
    first, second = pair["mixture state"]
    loader = loader_of(mixture(), **ORDERS["seed"])
    loader.load_state_dict(first)
    assert first == second
    assert rows_of(read(loader)) == mixed_rows(48)[4 * BATCH :]
