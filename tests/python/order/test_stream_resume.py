"""A stream is resumed from any batch, through the dataset's own state or else by replay."""

import json
import random

import pytest
import torch
from torch.utils.data import IterableDataset

import headrace as hr
from processes import hearing, rows_of
from support import each, uneven_ranks

pytestmark = uneven_ranks

EPOCHS = 3


class Stateless(IterableDataset):
    """Each row comes with the epoch that the dataset was told, and a random number."""

    position = 0
    told = 0

    def __init__(self, rows, *, is_noisy=False):
        self.rows = rows
        self.is_noisy = is_noisy
        self.fetched = []

    def set_epoch(self, epoch):
        self.told = epoch

    def noise(self):
        return random.random()

    def lines(self):
        yield from range(self.rows)

    def __iter__(self):
        for row in hr.shard_iterable(self.lines()):
            self.fetched.append(row)
            yield (row, self.told, self.noise()) if self.is_noisy else row


class Continuing(Stateless):
    """Goes on from its position, which it sets back at its end."""

    def lines(self):
        while self.position < self.rows:
            self.position += 1
            yield self.position - 1
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Restarting(Continuing):
    """Starts afresh, unless it has been given a state."""

    loaded = 0

    def lines(self):
        self.position, self.loaded = self.loaded, 0
        while self.position < self.rows:
            self.position += 1
            yield self.position - 1

    def load_state_dict(self, state):
        self.loaded = state["position"]


def length_of(sample):
    return sample[0] * 7 % 11


def random_options(rng):
    workers = rng.choice([0, 0, 0, 0, 0, 1, 2, 3])
    options = {
        "batch_size": rng.choice([None, 1, 2, 3, 5]),
        "num_workers": workers,
        "persistent_workers": workers > 0 and rng.random() < 0.3,
        "threads": workers == 1 and rng.random() < 0.5,
        "seed": rng.randrange(100),
        "shuffle": rng.choice([False, hr.Blocks(1, 4), hr.Blocks(1, 9)]),
        "shard": rng.choice([None, None, (0, 2), (1, 2)]),
        "last_batch": rng.choice([None, "drop", "rollover"]),
        "batches_per_epoch": rng.choice([None, None, 1, 3]),
    }
    if not options["batch_size"]:
        options["last_batch"] = None
    elif rng.random() < 0.4:
        max_tokens = None if options["last_batch"] else rng.choice([None, 12])
        options["bucket"] = hr.Bucket(length_of, max_tokens, window=6)
    return options


def same(samples):
    return samples


def history(loader, sets_epoch):
    """The batches with their epochs; and each state that there was, with the batches before it."""
    batches, states = [], [(loader.state_dict(), 0)]
    for epoch in range(EPOCHS):
        if sets_epoch:
            loader.set_epoch(epoch)
        for batch in loader:
            batches.append((epoch, batch))
            states.append((loader.state_dict(), len(batches)))
        states.append((loader.state_dict(), len(batches)))
    return batches, states


def check_every_position(case, most_rows):
    rng = random.Random(case)
    options = random_options(rng)
    make = rng.choice([hr.Loader, hr.DataLoader])
    kind = rng.choice([Stateless, Continuing, Restarting])
    rows, sets_epoch = rng.randrange(most_rows), rng.random() < 0.5
    if options["batches_per_epoch"]:
        rows += 30

    def new_loader():
        dataset = kind(rows, is_noisy=True)
        if options["threads"]:  # which share the global generators
            dataset.noise = float
        return make(dataset, collate_fn=same, **options)

    with new_loader() as loader:
        batches, states = history(loader, sets_epoch)
    for state, done in (
        rng.sample(states, min(2, len(states))) if options["num_workers"] else states
    ):
        with new_loader() as loader, hearing() as heard:
            loader.load_state_dict(json.loads(json.dumps(state)))
            rest = []
            for epoch in range(state["epoch"], EPOCHS):
                if sets_epoch:
                    loader.set_epoch(epoch)
                rest += loader
        expected = [batch for _, batch in batches[done:]]
        if not sets_epoch and len(rest) > len(expected):  # its first iterator took the next epoch
            assert done == len(batches) or batches[done][0] > state["epoch"]
            rest = rest[: len(expected)]
        context = (case, make, kind, rows, sets_epoch, options, state)
        assert rest == expected, context
        assert sum("out of step" not in each for each in heard) <= (kind is Stateless), context


@pytest.mark.parametrize("first", range(0, 50, 25))
def test_resumed_batches_are_the_uninterrupted_ones_under_any_options(first):
    for case in range(first, first + 25):
        check_every_position(case, most_rows=24)


def state_after(loader, batches):
    iterator = iter(loader)
    for _ in range(batches):
        next(iterator)
    return json.loads(json.dumps(loader.state_dict()))


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


def loader_of(dataset, batch_size=2, **options):
    return hr.Loader(dataset, batch_size, **{"num_workers": 0, "seed": 0, **options})


def test_only_the_last_few_delivered_rows_are_fetched_again():
    state = state_after(loader_of(Continuing(50)), 20)
    dataset = Continuing(50)
    assert rows_of(resumed(loader_of(dataset), state)) == list(range(40, 50))
    assert dataset.fetched == list(range(36, 50))


def test_only_the_open_window_is_fetched_again():
    state = state_after(loader_of(Continuing(12), shuffle=hr.Blocks(1, 4)), 3)
    dataset = Continuing(12)
    assert len(list(resumed(loader_of(dataset, shuffle=hr.Blocks(1, 4)), state))) == 3
    assert dataset.fetched == list(range(4, 12))


def test_a_position_is_not_taken_from_a_dataset_that_has_run_out_in_a_short_round():
    state = state_after(loader_of(Continuing(7), shard=(0, 2)), 2)
    loader = resumed(loader_of(Continuing(7), shard=(0, 2)), state)
    loader.set_epoch(0)
    assert list(loader) == []


@each("options", {"plain": {}, "in its first window": {"shuffle": hr.Blocks(1, 8)}})
def test_a_dataset_without_a_state_is_replayed_with_a_warning(options):
    expected = rows_of(loader_of(Stateless(10), **options))
    state = state_after(loader_of(Stateless(10), **options), 2)
    with pytest.warns(RuntimeWarning, match="state_dict.*read again"):
        loader = resumed(loader_of(Stateless(10), **options), state)
    assert rows_of(loader) == expected[4:]


@pytest.mark.parametrize(("rows", "shard"), [(7, None), (8, (0, 1))])
def test_a_state_taken_after_the_last_batch_opens_the_next_epoch(num_workers, rows, shard):
    def new_loader():
        options = {"shuffle": hr.Blocks(1, 4), "num_workers": num_workers, "shard": shard}
        return loader_of(Restarting(rows), **options)

    loader = new_loader()
    epochs = [rows_of(loader) for _ in range(3)]
    loader = resumed(new_loader(), state_after(new_loader(), 4))
    if shard:
        next(iter(loader))
    assert [rows_of(loader), rows_of(loader)] == epochs[1:]


def test_between_epochs_the_workers_and_ranks_may_change():
    loader = loader_of(Continuing(8), num_workers=2)
    list(loader)
    loader = resumed(loader_of(Continuing(8), shard=(1, 2)), loader.state_dict())
    assert (rows_of(loader), loader.state_dict()["epoch"]) == ([1, 3, 5, 7], 2)


def test_set_epoch_keeps_a_loaded_position_until_that_epoch_is_finished():
    loader = resumed(loader_of(Restarting(6)), state_after(loader_of(Restarting(6)), 1))
    for expected in ([2, 3, 4, 5], [0, 1, 2, 3, 4, 5]):
        loader.set_epoch(0)
        assert rows_of(loader) == expected


def test_the_dataset_is_told_the_epoch_of_the_state():
    loader = loader_of(Continuing(4, is_noisy=True))
    loader.set_epoch(3)
    loader = resumed(loader_of(Continuing(4, is_noisy=True)), state_after(loader, 1))
    assert [told.tolist() for _, told, _ in loader] == [[3, 3]]


def test_an_earlier_state_takes_the_place_of_the_leftovers_that_workers_hold():
    loader = loader_of(Restarting(7), 3, last_batch="rollover", num_workers=1)
    list(loader)
    state, second = loader.state_dict(), rows_of(loader)
    other = loader_of(Restarting(7), 3, last_batch="rollover", num_workers=1)
    other.set_epoch(1)
    list(other)
    third = rows_of(other)
    assert rows_of(resumed(loader, state)) == second
    other.set_epoch(1)
    list(other)
    assert rows_of(resumed(other, loader.state_dict())) == rows_of(loader) != third


def test_a_drawn_seed_is_part_of_the_state():
    first, second = (loader_of(Restarting(40), shuffle=hr.Blocks(1, 20), seed=None) for _ in "ab")
    batches = iter(first)
    next(batches)
    assert rows_of(resumed(second, first.state_dict())) == rows_of(batches)
    assert rows_of(second) == rows_of(first)


class SeededByPyTorch(Restarting):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        order = random.Random(info.seed - info.id).sample(range(self.rows), self.rows)
        return map(order.__getitem__, super().__iter__())


def test_in_the_order_of_pytorch_the_workers_get_their_seeds_back():
    first, second = (hr.DataLoader(SeededByPyTorch(20), 2, num_workers=2) for _ in "ab")
    batches = iter(first)
    for _ in range(3):
        next(batches)
    assert rows_of(resumed(second, first.state_dict())) == rows_of(batches)


def test_spawned_workers_go_on_from_the_state_of_forked_ones():
    options = {
        "num_workers": 1,
        "bucket": hr.Bucket(length_of, window=6),
        "shuffle": True,
        "last_batch": "rollover",
        "shard": (1, 2),
        "collate_fn": same,
    }
    loader = loader_of(Continuing(31, is_noisy=True), **options)
    batches = iter(loader)
    next(batches)
    spawned = loader_of(Continuing(31, is_noisy=True), multiprocessing_context="spawn", **options)
    spawned.load_state_dict(loader.state_dict())
    assert (list(spawned), list(spawned)) == (list(batches), list(loader))


def without(name):
    return lambda state: {key: value for key, value in state.items() if key != name}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda state: None, "damaged: it is a NoneType"),
        (lambda state: {}, "not from a headrace loader"),
        (lambda state: state | {"batches": 2}, "checksum"),
        (lambda state: state | {"version": 99}, "needs a headrace newer"),
        (lambda state: state | {"datasets": []}, "lacks the dataset's own states"),
        (without("datasets"), "lacks the dataset's own states"),
        (without("lanes"), "checksum"),
        (lambda state: loader_of(range(9)).state_dict(), "map-style"),
        (lambda state: state_after(loader_of(Restarting(9), seed=1), 1), "its seed is 1"),
        (lambda state: state_after(loader_of(Restarting(9), 3), 1), "is 3"),
        (lambda state: state_after(loader_of(Restarting(9), last_batch="drop"), 1), "is 'drop'"),
        (lambda state: state_after(loader_of(Restarting(9), shard=(0, 2)), 1), "world_size is 2"),
        (lambda state: state_after(loader_of(Restarting(9), num_workers=2), 1), "of 2 workers"),
    ],
)
def test_a_damaged_or_foreign_state_is_refused_and_changes_nothing(damage, words):
    state = state_after(loader_of(Restarting(9)), 1)
    loader = resumed(loader_of(Restarting(9)), state)
    with pytest.raises(hr.DataError, match=words):
        loader.load_state_dict(damage(state))
    assert loader.state_dict() == state
    assert rows_of(loader) == list(range(2, 9))


def test_the_state_of_a_dataset_is_refused_for_one_that_cannot_load_it():
    with pytest.raises(hr.DataError, match="another dataset"):
        loader_of(Stateless(9)).load_state_dict(state_after(loader_of(Restarting(9)), 1))


def test_the_state_of_another_rank_is_refused():
    state = state_after(loader_of(Restarting(8), shard=(0, 2)), 1)
    with pytest.raises(hr.DataError, match="that of rank 0, and this is rank 1"):
        resumed(loader_of(Restarting(8), shard=(1, 2)), state)


def test_there_is_no_state_of_batches_that_come_out_of_order():
    with pytest.raises(ValueError, match="in_order=True"):
        hr.DataLoader(Restarting(8), num_workers=2, in_order=False).state_dict()


class Flawed(Restarting):
    def __iter__(self):
        return map(self.parse, super().__iter__())

    def parse(self, row):
        if row % 5 == 4:
            raise ValueError(row)
        return row


@pytest.mark.parametrize("last_batch", ["keep", "drop", "rollover"])
def test_skipped_items_do_not_move_the_position(last_batch):
    def new_loader():
        options = {"shuffle": hr.Blocks(1, 6), "last_batch": last_batch, "on_error": "skip"}
        return loader_of(Flawed(16), 3, **options)

    batches, states = history(new_loader(), sets_epoch=True)
    for state, done in states[:-1]:
        loader = resumed(new_loader(), state)
        loader.set_epoch(state["epoch"])
        assert rows_of(loader) == rows_of(b for e, b in batches[done:] if e == state["epoch"])
