"""From one epoch of a stream to the next: rollover, batches_per_epoch, set_epoch, and closing."""

import collections
import copy
import itertools
import pickle

import psutil
import pytest
from torch.utils.data import IterableDataset

import headrace as hr
from processes import holdings, rows_of, run_epoch, wait_until
from support import each, uneven_ranks

pytestmark = [each("make", {"Loader": hr.Loader, "DataLoader": hr.DataLoader}), uneven_ranks]

ONE_LANE = {
    "inline": {"num_workers": 0},
    "thread": {"num_workers": 1, "threads": True},
    "process": {"num_workers": 1},
    "persistent": {"num_workers": 1, "persistent_workers": True},
}


class Numbers(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return self.rows

    def __iter__(self):
        return hr.shard_iterable(range(self.rows))


class Dated(Numbers):
    """The hundreds are the epoch that it was told."""

    hundreds = 0

    def set_epoch(self, epoch):
        self.hundreds = 100 * epoch

    def __iter__(self):
        return hr.shard_iterable(range(self.hundreds, self.hundreds + self.rows))


def epochs_of(loader, count):
    return [rows_of(loader) for _ in range(count)]


@each("where", ONE_LANE)
def test_leftovers_open_the_next_epoch(make, where):
    loader = make(Numbers(5), 3, last_batch="rollover", **where)
    assert epochs_of(loader, 4) == [[0, 1, 2], [3, 4, 0, 1, 2, 3], [4, 0, 1, 2, 3, 4], [0, 1, 2]]


def test_leftovers_may_take_several_epochs_to_fill_a_batch(make):
    loader = make(Numbers(2), 5, last_batch="rollover", num_workers=0)
    assert epochs_of(loader, 3) == [[], [], [0, 1, 0, 1, 0]]


def test_no_leftover_of_any_worker_or_window_is_lost(make):
    loader = make(Numbers(22), 4, last_batch="rollover", shuffle=hr.Blocks(1, 8), num_workers=2)
    rows = itertools.chain(*epochs_of(loader, 4))
    assert collections.Counter(rows) == dict.fromkeys(range(22), 4)


@each("where", ONE_LANE)
def test_an_abandoned_epoch_leaves_nothing_over_however_far_its_worker_had_come(make, where):
    loader = make(Numbers(7), 2, last_batch="rollover", shuffle=hr.Blocks(1, 8), **where)
    next(iter(loader))
    assert len(set(rows := rows_of(loader))) == len(rows) == 6


@each("where", ONE_LANE)
def test_epochs_of_a_set_length_carry_on_over_the_laps(make, where):
    loader = make(Numbers(5), 2, batches_per_epoch=2, **where)
    assert epochs_of(loader, 3) == [[0, 1, 2, 3], [4, 0, 1], [2, 3, 4]]
    assert len(loader) == 2


def test_with_rollover_every_batch_of_such_epochs_is_full(make):
    loader = make(Numbers(2), 5, batches_per_epoch=2, last_batch="rollover", num_workers=0)
    assert epochs_of(loader, 2) == [[0, 1] * 5] * 2


def test_ranks_with_unequal_shares_take_equal_steps(make, num_workers):
    for rank in range(3):
        loader = make(Numbers(7), 2, batches_per_epoch=5, shard=(rank, 3), num_workers=num_workers)
        batches = list(loader)
        assert (len(batches), set(rows_of(batches))) == (5, set(range(rank, 7, 3)))


@pytest.mark.parametrize(("rows", "last_batch"), [(0, "keep"), (0, "rollover"), (3, "drop")])
def test_a_stream_that_gives_no_batch_cannot_fill_an_epoch(make, num_workers, rows, last_batch):
    options = {"last_batch": last_batch, "num_workers": num_workers}
    assert list(make(Numbers(rows), 4, **options)) == []
    with pytest.raises(hr.DataError, match="the stream gives no batch"):
        list(make(Numbers(rows), 4, batches_per_epoch=2, **options))


def shuffled(make, **options):
    return make(Numbers(24), 3, shuffle=hr.Blocks(1, 12), seed=5, **{"num_workers": 0, **options})


def test_set_epoch_chooses_the_order(make, num_workers):
    epochs = epochs_of(shuffled(make, num_workers=num_workers), 3)
    loader = shuffled(make, num_workers=num_workers)
    for epoch in (2, 2, 0, 1):
        loader.set_epoch(epoch)
        assert loader.state_dict()["epoch"] == epoch
        assert rows_of(loader) == epochs[epoch]
    assert rows_of(loader) == epochs[2] != epochs[1]


@each("options", {"rollover": {"last_batch": "rollover"}, "set length": {"batches_per_epoch": 2}})
def test_setting_each_epoch_in_its_turn_changes_nothing(make, num_workers, options):
    expected = epochs_of(make(Numbers(11), 3, num_workers=num_workers, **options), 4)
    loader = make(Numbers(11), 3, num_workers=num_workers, **options)
    for epoch in range(4):
        loader.set_epoch(epoch)
        assert rows_of(loader) == expected[epoch]


@each("where", ONE_LANE)
def test_the_dataset_is_told_the_epoch_in_every_worker(make, where):
    loader = make(Dated(2), 2, **where)
    assert epochs_of(loader, 2) == [[0, 1], [0, 1]]
    loader.set_epoch(7)
    assert epochs_of(loader, 2) == [[700, 701], [800, 801]]


@each("where", ONE_LANE)
def test_where_epochs_are_not_laps_the_dataset_is_told_the_lap(make, where):
    loader = make(Dated(3), 1, batches_per_epoch=2, **where)
    for epoch, rows in enumerate([[0, 1], [2, 100], [101, 102], [200, 201]]):
        loader.set_epoch(epoch)
        assert rows_of(loader) == rows


@each("options", {"plain": {}, "set length": {"batches_per_epoch": 3}})
def test_under_shard_a_peek_does_no_harm(make, num_workers, options):
    options = {"shard": (1, 2), "num_workers": num_workers, **options}
    expected = epochs_of(shuffled(make, **options), 2)
    loader = shuffled(make, **options)
    next(iter(loader))
    assert epochs_of(loader, 2) == expected


def test_under_shard_an_epoch_that_is_left_later_is_followed_by_the_next(make, num_workers):
    options = {"shard": (1, 2), "num_workers": num_workers}
    loader = shuffled(make, **options)
    list(itertools.islice(loader, 2))
    assert rows_of(loader) == epochs_of(shuffled(make, **options), 2)[1]


def test_without_shard_a_peek_takes_an_epoch(make):
    loader = shuffled(make)
    next(iter(loader))
    assert rows_of(loader) == epochs_of(shuffled(make), 2)[1]


def test_the_length_is_that_of_the_dataset_in_batches(make):
    assert len(make(Numbers(10), 4, seed=0)) == 3
    assert len(make(Numbers(10), 4, last_batch="drop", seed=0)) == 2
    assert len(make(Numbers(10), None, seed=0)) == 10


@pytest.mark.parametrize(
    "options", [{"last_batch": "rollover"}, {"bucket": hr.Bucket(int, 9)}, {"shard": (0, 2)}]
)
def test_a_length_that_would_be_a_guess_is_refused(make, options):
    with pytest.raises(TypeError, match="set batches_per_epoch"):
        len(make(Numbers(10), 4, **options))


@each("options", {"rollover": {"last_batch": "rollover"}, "set length": {"batches_per_epoch": 2}})
def test_after_close_the_rows_carry_on_by_replay_with_a_warning(make, num_workers, options):
    expected = epochs_of(make(Numbers(17), 3, num_workers=num_workers, **options), 2)
    loader = make(Numbers(17), 3, num_workers=num_workers, **options)
    assert rows_of(loader) == expected[0]
    loader.close()
    rows, [warning] = run_epoch(loader)
    assert rows == expected[1]
    assert "read again" in warning


def test_closing_within_an_epoch_ends_its_iterator_with_an_error(make, num_workers):
    loader = shuffled(make, num_workers=num_workers)
    batches = iter(loader)
    next(batches)
    loader.close()
    with pytest.raises(hr.Error, match="closed"):
        next(batches)
    assert sorted(rows_of(loader)) == list(range(24))


@each(
    "twin_of", {"pickle": lambda loader: pickle.loads(pickle.dumps(loader)), "deep": copy.deepcopy}
)
def test_a_copy_has_the_same_next_epoch(make, twin_of):
    loader = shuffled(make)
    list(loader)
    assert rows_of(twin_of(loader)) == rows_of(loader)


@each("options", {"PyTorch's order": {}, "our order": {"seed": 0}})
def test_workers_end_with_an_iterator_that_is_dropped(make, options):
    before = psutil.Process().children()
    loader = make(Numbers(100), 2, num_workers=2, **options)
    next(iter(loader))
    assert set(psutil.Process().children()) <= set(before)
    assert loader.state_dict()["batches"] == 1


@each("options", {"rollover": {"last_batch": "rollover"}, "set length": {"batches_per_epoch": 2}})
@each("where", {"processes": {"num_workers": 2}, "thread": ONE_LANE["thread"]})
def test_workers_that_hold_rows_end_with_the_loader(make, options, where):
    children = set(psutil.Process().children())
    tasks = psutil.Process().num_threads()
    loader = make(Numbers(101), 2, **options, **where)
    list(loader)
    next(iter(loader))
    del loader
    assert set(psutil.Process().children()) <= children
    assert wait_until(lambda: psutil.Process().num_threads() <= tasks)


def test_laps_leave_no_descriptor_or_mapping(make):
    before = holdings()
    assert len(list(make(Numbers(4), 2, batches_per_epoch=200, num_workers=2))) == 200
    assert holdings() == before
