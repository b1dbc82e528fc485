"""Under Lightning, which rebuilds a loader for its ranks and keeps its state in checkpoints."""

import collections
import itertools

import pytest
from jobs.common import (
    EVERY_ROW,
    ORDERS,
    ROWS,
    STREAM_ORDER,
    UNEVEN,
    column,
    expected,
    loader_of,
    mixture,
    ran_on_engine,
    read,
    rows_of,
)
from jobs.streams import SizedStream

import headrace as hr

pytestmark = pytest.mark.timeout(600)

MOMENTS = ["middle", "last batch", "end"]


@pytest.fixture(scope="module")
def alone(launch):
    return launch("-m", "jobs.with_lightning")


@pytest.fixture(scope="module")
def ddp(launch):
    return launch("-m", "jobs.with_lightning", ranks=2)


@pytest.fixture(params=["alone", "ddp"])
def job(request):
    return request.getfixturevalue(request.param)


def shares(job, epochs, **options):
    return [expected(epochs, shard=(rank, job.ranks), **options) for rank in range(job.ranks)]


def epoch_of(runs, number, *, of):
    return [run[len(run) * number // of : len(run) * (number + 1) // of] for run in runs]


def steps_after(moment, whole):
    epoch = len(whole) // 3
    return whole[epoch + 2 :] if moment == "middle" else whole[2 * epoch :]


@pytest.mark.parametrize("made", ["inside", "outside", "inside, sharded", "outside, sharded"])
@pytest.mark.parametrize("order", ORDERS)
def test_our_order_survives_and_is_sharded_once(job, order, made):
    runs = job[f"{order} {made}"]
    if "sharded" in made or job.ranks > 1:
        assert runs == shares(job, 2, **ORDERS[order])
    else:
        assert runs == [expected(2, **ORDERS[order])]
    batches = [batch for run in runs for batch in run]
    epochs = [rows_of(batch for batch in batches if batch["epoch"][0] == n) for n in (0, 1)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == EVERY_ROW
    assert epochs[0] != epochs[1]


def test_the_class_may_first_be_used_within_a_hook(job):
    assert job["first use"] == job["bucket outside"]


def test_arguments_may_be_given_by_position(job):
    assert job["by position"] == job["seed outside"]


def test_last_batch_survives(ddp):
    assert ddp["drop"] == shares(ddp, 2, **ORDERS["seed"], last_batch="drop")


def test_batches_per_epoch_gives_a_token_budget_the_one_length_that_lightning_needs(ddp):
    assert ddp["counted"] == shares(ddp, 2, **ORDERS["tokens"], batches_per_epoch=7)


def test_install_changes_no_batch_of_pytorchs_own_loader(job):
    for (ours, workers), (theirs, _) in zip(job["installed"], job["stock"], strict=True):
        assert rows_of(ours) == rows_of(theirs)
        assert column("noise", ours) == column("noise", theirs)
        assert ran_on_engine(ours)
        assert workers == 0


def test_ranks_agree_on_an_order_without_a_seed(ddp):
    assert ddp["no seed"] == shares(ddp, 2, shuffle=hr.Blocks(3, 6), seed=0)


def test_overfit_batches_repeats_the_first_rows(job):
    for run in job["overfit"]:
        assert ran_on_engine(run)
        assert rows_of(run[:2]) == rows_of(run[2:]) == sorted(rows_of(run[:2]))


@pytest.mark.parametrize("name", ["validate", "validate, persistent"])
def test_validation_sees_every_row_once_and_no_worker_stays(job, name):
    trained, validated, workers = zip(*job[name], strict=True)
    assert list(trained) == job["seed outside"]
    after_sanity_check = [run[2:] for run in validated]
    for number in range(3):
        assert sorted(rows_of(*epoch_of(after_sanity_check, number, of=3))) == EVERY_ROW
    assert ran_on_engine(*validated)
    assert set(workers) == {0}


@pytest.mark.parametrize("name", ["torch", "seed", "bucket", "sharded", "drop", "single rows"])
def test_each_row_is_predicted_once_under_its_own_index(job, name):
    predictions, indices = zip(*job[f"predict {name}"], strict=True)
    assert sorted(rows_of(*predictions)) == EVERY_ROW
    assert [[batch["row"] for batch in run] for run in predictions] == list(indices)
    assert ran_on_engine(*predictions)


def test_a_distributed_sampler_beside_a_seed_predicts_every_row(job):
    predictions = [run for run, _ in job["predict sampler"]]
    assert set(rows_of(*predictions)) == set(range(ROWS))


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("name", ["ours", "persistent"])
def test_a_resumed_run_is_the_rest_of_the_whole_one(job, name, moment):
    for runs in job[f"resume {name}"]:
        assert runs[moment] == steps_after(moment, runs["whole"])
        assert ran_on_engine(runs[moment])


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_counted_stream_goes_on_where_each_rank_was(job, moment):
    for runs in job["resume counted stream"]:
        assert runs[moment] == steps_after(moment, runs["whole"])


def test_a_chain_of_interrupted_runs_is_one_run(alone):
    (runs,) = alone["chain"]
    assert [len(run) for run in runs] == [6] * 4
    assert [batch for run in runs for batch in run] == expected(2, **ORDERS["seed"])


def test_a_run_that_max_steps_ended_goes_on_with_the_rest_of_its_epoch(job):
    assert sorted(rows_of(*job["max_steps"])) == EVERY_ROW


@pytest.mark.parametrize("moment", ["middle", "end"])
def test_epochs_that_lightning_cuts_short_are_resumed(alone, moment):
    (runs,) = alone["resume limited"]
    assert runs[moment] == steps_after(moment, runs["whole"])


def test_pytorchs_order_is_resumed_in_the_middle_of_an_epoch(job):
    for runs in job["resume torch"]:
        rest = steps_after("middle", runs["whole"])
        left = len(runs["whole"]) // 3 - 2
        assert rows_of(runs["middle"][:left]) == rows_of(rest[:left])
        assert len(runs["middle"]) == len(rest)
        assert ran_on_engine(runs["middle"])


@pytest.mark.parametrize("moment", ["last batch", "end"])
def test_pytorchs_order_goes_on_with_a_whole_epoch(job, moment):
    ranks = job["resume torch"]
    assert set(rows_of(*(runs[moment] for runs in ranks))) == set(EVERY_ROW)
    for runs in ranks:
        assert len(runs[moment]) == len(runs["whole"]) // 3


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_stream_with_a_length_is_resumed(alone, moment):
    (ours,), (plain,) = alone["resume sized stream"], alone["resume plain stream"]
    assert ours["whole"] == expected(3, SizedStream(48), **STREAM_ORDER)
    assert ours[moment] == steps_after(moment, ours["whole"])
    assert rows_of(plain[moment]) == rows_of(steps_after(moment, plain["whole"]))


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_batch_that_lightning_has_read_ahead_of_a_stream_is_not_lost(alone, moment):
    (runs,) = alone["resume endless"]
    assert runs[moment] == steps_after(moment, runs["whole"])


@pytest.mark.parametrize("moment", MOMENTS)
def test_under_ddp_pytorchs_order_repeats_no_earlier_epoch(ddp, moment):
    for runs in ddp["resume torch"]:
        assert rows_of(runs[moment]) == rows_of(steps_after(moment, runs["whole"]))


def test_a_chain_of_runs_that_max_steps_ends_has_each_row_twice(job):
    assert sorted(rows_of(*job["chain of max_steps"])) == sorted(EVERY_ROW * 2)


@pytest.mark.parametrize("name", UNEVEN)
def test_epochs_that_differ_in_length_are_whole_and_each_is_validated_at_its_end(job, name):
    for rank, (trained, validated) in enumerate(job[f"uneven {name}"]):
        loader = loader_of(**UNEVEN[name], shard=(rank, job.ranks), num_workers=0)
        epochs = [read(loader) for _ in range(4)]
        assert max(map(len, epochs)) > len(epochs[0])
        assert rows_of(trained) == rows_of(*epochs)
        assert validated == list(itertools.accumulate(map(len, epochs)))


def counts_of(*runs):
    return collections.Counter(rows_of(*runs))


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *((name, ROWS) for name in ("ours", "estimating", "larger batches", "smaller batches")),
        *((name, 48) for name in ("stream", "killed", "arrays in its state", "generating")),
        *((name, ROWS) for name in ("peeking", "subclass")),
    ],
)
def test_a_run_that_fails_within_a_step_goes_on_with_that_batch(job, name, rows):
    first, second, warnings = zip(*job[f"interrupted {name}"], strict=True)
    counts = counts_of(*first, *second)
    padding = 2 * (job.ranks - 1) if name == "smaller batches" else 0  # by DistributedSampler
    assert (sorted(counts), min(counts.values())) == (list(range(rows)), 2)
    assert counts.total() == 2 * rows + padding
    assert not any(warnings)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        *((name, ROWS) for name in ("unordered", "another seed", "from pytorch")),
        *((name, 48) for name in ("other workers", "unrepeatable")),
    ],
)
def test_a_state_that_does_not_fit_has_every_rank_begin_the_epoch_again(job, name, rows):
    _, second, warnings = zip(*job[f"interrupted {name}"], strict=True)
    counts = counts_of(*second)
    assert (sorted(counts), min(counts.values())) == (list(range(rows)), 2)
    assert counts.total() <= 2 * (rows + job.ranks - 1)
    assert [len(each) for each in warnings] == [1] * job.ranks


def test_a_search_for_the_learning_rate_costs_a_stream_no_batch(alone):
    assert counts_of(*alone["lr_find"]) == dict.fromkeys(range(48), 2)


def test_a_loader_that_has_ended_beside_a_longer_one_stays_ended_on_a_resume(alone):
    ((first, second, _),) = alone["max_size"]
    assert counts_of(first, second) == {row: 4 if row < 8 else 2 for row in EVERY_ROW}


def test_a_counted_stream_carries_on_when_its_loader_is_reloaded(alone):
    assert sorted(rows_of(*alone["reloaded"])) == list(range(48))


def test_fabric_goes_on_from_a_loaded_state(alone):
    assert alone["fabric"] == [expected(3, **ORDERS["seed"])]


def test_fabric_gives_a_sampler_the_epoch_after_the_one_that_had_ended(alone):
    [epochs] = alone["fabric sampler"]
    assert epochs[0] != epochs[1]
    assert epochs[2:] == epochs[:2]


def in_steps(runs):
    """The rows of all ranks, step by step."""
    return rows_of(*zip(*runs, strict=True))


def mixed_rows(count):
    return rows_of(expected(1, mixture(count), **ORDERS["seed"]))


def test_a_mixture_is_sharded_once(job):
    assert job["mixture sharded"] == shares(job, 2, dataset=mixture(), **ORDERS["seed"])
    assert in_steps(runs["whole"] for runs in job["resume mixture"]) == mixed_rows(3 * 48)


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_mixture_continues_from_a_checkpoint(job, moment):
    for runs in job["resume mixture"]:
        assert runs[moment] == steps_after(moment, runs["whole"])


def test_a_mixture_skips_no_row_after_a_limited_epoch_or_with_another_batch_size(job):
    assert in_steps(job["mixture limited"]) == mixed_rows(2 * 3 * 4 * job.ranks)
    first, second, warnings = zip(*job["interrupted mixture"], strict=True)
    assert in_steps(first) + in_steps(second) == mixed_rows(2 * 48)
    assert not any(warnings)
