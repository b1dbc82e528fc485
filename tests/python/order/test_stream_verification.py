"""A stream that is read again must give the items that it gave before, or the loader raises."""

import contextlib
import dataclasses
import itertools
import json
import multiprocessing
import os
import pathlib
import random

import numpy as np
import PIL.Image
import pytest
import scipy.sparse
import torch
from torch.utils.data import IterableDataset

import headrace as hr
from processes import CountsItsSource, Death, hearing, rows_of, run_epoch
from support import each, seed_generators

ROWS = 96
EVERY_ROW = list(range(ROWS))

pytestmark = pytest.mark.filterwarnings("ignore:.*will be read again")


class Stateless(IterableDataset):
    """`order` rearranges this worker's share, and `make` turns a row into a sample."""

    def __init__(self, order=iter, make=int):
        self.order, self.make = order, make

    def source(self):
        return hr.shard_iterable(EVERY_ROW)

    def __iter__(self):
        yield from map(self.make, self.order(self.source()))


class Counted(CountsItsSource, Stateless):
    """Its state is how far the source has been read, whatever `order` still holds."""


def buffered(rows, rng=None):
    rng, buffer = rng or random.Random(0), []
    for row in rows:
        buffer.append(row)
        if len(buffer) == 12:
            yield buffer.pop(rng.randrange(12))
    yield from buffer


def unseeded(rows):
    rows = list(rows)
    return random.SystemRandom().sample(rows, len(rows))


def resume(make, batches=5, step=lambda: None):
    """The batches before a state, and those of another loader after it."""
    first, before = make(), []
    for batch in itertools.islice(first, batches):
        before.append(batch)
        step()
    state = json.loads(json.dumps(first.state_dict()))
    seed_generators(99)
    (second := make()).load_state_dict(state)
    return before + list(second)


def kill_a_worker(loader, after=5):
    rows, batches = [], iter(loader)
    with hearing():
        for number, batch in enumerate(batches):
            rows += batch.tolist()
            if number == after:
                (worker := batches._workers[0]).kill()
                worker.join()
    return rows


def test_a_state_that_lacks_a_shuffle_buffer_gives_way_to_a_replay(num_workers):
    def make():
        return hr.DataLoader(Counted(buffered), 4, num_workers=num_workers)

    assert rows_of(resume(make)) == rows_of(make())


def test_so_it_does_after_a_kill():
    loader = hr.DataLoader(Counted(buffered), 4, num_workers=2)
    assert kill_a_worker(loader) == rows_of(loader)


@each("kind", {"without a state": Stateless, "with one": Counted})
@each("batch_size", {"single items": None, "batches": 8})
def test_an_order_that_cannot_be_repeated_is_refused(kind, batch_size, num_workers):
    with pytest.raises(hr.DataError, match="does not give the items that it gave before"):
        resume(lambda: hr.DataLoader(kind(unseeded), batch_size, num_workers=num_workers), 9)


def test_so_it_is_after_a_kill_and_the_next_epoch_is_whole():
    dataset = Counted(lambda rows: buffered(rows, random.Random()))
    with hr.DataLoader(dataset, 4, num_workers=2, persistent_workers=True) as loader:
        with pytest.raises(hr.WorkerError, match="cannot be resumed"):
            kill_a_worker(loader)
        assert sorted(rows_of(loader)) == EVERY_ROW


@each(
    "change",
    {
        "one early item": lambda rows: [*rows[:2], -1, *rows[3:]],
        "two swapped": lambda rows: [*rows[:9], rows[10], rows[9], *rows[11:]],
        "shorter": lambda rows: rows[:7],
    },
)
def test_a_replay_notices_any_delivered_item_that_has_changed(change):
    loader = hr.DataLoader(Stateless(), 4)
    list(itertools.islice(loader, 5))
    other = hr.DataLoader(Stateless(lambda rows: change(list(rows))), 4)
    other.load_state_dict(loader.state_dict())
    with pytest.raises(hr.DataError, match="cannot be resumed"):
        list(other)


@dataclasses.dataclass
class Record:
    row: int


@dataclasses.dataclass(slots=True)
class Slotted:
    row: int


SAMPLES = {
    "text": lambda row: f"{'é' * 300}{row}",
    "bytes": lambda row: bytes(3000) + bytes([row]),
    "tokens": lambda row: [row] * 500,
    "array": lambda row: np.full((3, 50), row)[:, ::2],
    "scalar": np.float32,
    "tensor": lambda row: torch.full((200,), float(row), requires_grad=True),
    "nested": lambda row: {"kind": "same", "meta": {"ids": (0, [row])}},
    "many fields": lambda row: {**dict.fromkeys("abcdefghijkl", 1), "z": row},
    "dataclass": Record,
    "slots": Slotted,
    "sparse": lambda row: torch.tensor([0, row + 1]).to_sparse(),
    "scipy": lambda row: scipy.sparse.csr_matrix([[0, row + 1]]),
    "path": lambda row: pathlib.PurePath(str(row)),
    "image": lambda row: PIL.Image.new("L", (9, 9), row),
    "by repr": range,
}


@each("make", SAMPLES)
def test_samples_of_any_type_are_told_apart_and_recognised(make):
    def loader(order):
        return lambda: hr.DataLoader(Stateless(order, make), 8, collate_fn=len)

    assert sum(resume(loader(iter))) == ROWS
    with pytest.raises(hr.DataError, match="cannot be resumed"):
        resume(loader(unseeded))


@each("kind", {"without a state": Stateless, "with one": Counted})
@each(
    "noise",
    {"unseeded": lambda: np.random.default_rng().random(3), "the process": os.getpid},
)
def test_noise_may_differ_where_another_field_names_the_row(kind, noise):
    def loader(order):
        dataset = kind(order, lambda row: {"row": row, "noise": noise()})
        return lambda: hr.DataLoader(dataset, 4, num_workers=2)

    assert sorted(rows_of(batch["row"] for batch in resume(loader(iter)))) == EVERY_ROW
    with pytest.raises(hr.DataError, match="cannot be resumed"):
        resume(loader(unseeded))


def test_labels_that_repeat_do_not_vouch_for_the_rows():
    def make():
        labels = itertools.cycle(range(3))
        return hr.DataLoader(Stateless(unseeded, lambda row: (float(row), next(labels))), 6)

    with pytest.raises(hr.DataError, match="cannot be resumed"):
        resume(make)


class Eager(Stateless):
    def __iter__(self):
        rows = list(self.source())
        return iter(np.random.permutation(rows).tolist())


@each("dataset", {"as it goes": Stateless(lambda rows: buffered(rows, random)), "at once": Eager()})
@each(
    "options",
    {"inline": {}, "persistent": {"num_workers": 2, "persistent_workers": True}},
)
def test_a_shuffle_by_a_global_generator_is_repeated_in_any_epoch_and_again(dataset, options):
    loader = hr.DataLoader(dataset, 4, **options)
    list(loader)
    rows = []
    for seed in range(3):
        rows += rows_of(itertools.islice(loader, 5))
        state = json.loads(json.dumps(loader.state_dict()))
        seed_generators(seed)
        (loader := hr.DataLoader(dataset, 4, **options)).load_state_dict(state)
    before = random.getstate()
    assert sorted(rows + rows_of(loader)) == EVERY_ROW
    assert random.getstate() == before


def test_a_state_verifies_augmentations_though_the_training_loop_draws_too():
    def make():
        return hr.DataLoader(Counted(make=lambda row: row + random.random()), 4)

    assert rows_of(resume(make, step=random.random)) == EVERY_ROW


class Sticky(Counted):
    """Every later pass begins at the place that was loaded."""

    def source(self):
        start = self.start
        yield from super().source()
        self.start = start


def test_a_state_that_outlasts_its_epoch_is_an_error():
    first, second = (hr.DataLoader(Sticky(), 4) for _ in range(2))
    list(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert rows_of(second) == EVERY_ROW[20:]
    with pytest.raises(hr.DataError, match="must start afresh"):
        list(second)


def test_a_restart_that_misses_items_from_a_queue_is_an_error(tmp_path, forking):
    queue, death = multiprocessing.SimpleQueue(), Death(tmp_path)
    for row in (*range(16), None):
        queue.put(row)
    dataset = Stateless(lambda _: iter(queue.get, None), lambda row: (row == 2 and death()) or row)
    with hearing(), pytest.raises(hr.WorkerError, match="an item that the old one had taken"):
        list(hr.DataLoader(dataset, 4, num_workers=1))


class Queued(IterableDataset):
    def __init__(self, queue, death):
        self.queue, self.death = queue, death

    def __iter__(self):
        while (row := self.queue.get()) is not None:
            self.death()
            yield row


class Reporting(IterableDataset):
    __init__ = Queued.__init__

    def __iter__(self):
        self.queue.put("started")
        self.death()
        yield from range(16)


@pytest.mark.parametrize("kind", ["SimpleQueue", "JoinableQueue", "Manager"])
def test_so_is_one_that_may_have_missed_the_first_item(tmp_path, forking, kind):
    with contextlib.ExitStack() as stack:
        queue = getattr(multiprocessing, kind)()
        queue = stack.enter_context(queue).Queue() if kind == "Manager" else queue
        for row in (*range(16), None):
            queue.put(row)
        with hearing(), pytest.raises(hr.WorkerError, match=r"taken an item from dataset\.queue"):
            list(hr.DataLoader(Queued(queue, Death(tmp_path)), 4, num_workers=1))


def test_a_queue_that_is_only_written_to_does_not_prevent_a_restart(tmp_path, forking):
    dataset = Reporting(multiprocessing.SimpleQueue(), Death(tmp_path))
    with hearing():
        assert rows_of(hr.DataLoader(dataset, 4, num_workers=1)) == list(range(16))


class Evolving(IterableDataset):
    """The workers' copies count their passes, and so agree on each one's order."""

    def __init__(self, mischief=lambda passes: None):
        self.passes, self.mischief = 0, mischief

    def __iter__(self):
        self.passes += 1
        self.mischief(self.passes)
        yield from hr.shard_iterable(random.Random(self.passes).sample(EVERY_ROW, ROWS))


def test_a_persistent_worker_that_is_lost_between_epochs_is_replaced_with_all_the_others():
    with hr.DataLoader(Evolving(), 4, num_workers=2, persistent_workers=True) as loader:
        list(batches := iter(loader))
        worker = batches._workers[0]
        worker.kill()
        worker.join()
        rows, [warning] = run_epoch(loader)
    assert sorted(rows) == EVERY_ROW
    assert "All have been replaced" in warning


def test_one_that_is_lost_as_an_epoch_begins_cannot_join_copies_that_have_changed(tmp_path):
    death = Death(tmp_path)
    dataset = Evolving(lambda passes: passes == 2 and death())
    with hr.DataLoader(dataset, 4, num_workers=2, persistent_workers=True) as loader:
        list(loader)
        with hearing(), pytest.raises(hr.WorkerError, match="a new worker may take another share"):
            list(loader)
        assert sorted(rows_of(loader)) == EVERY_ROW


@each("failing", {"in the stream": "make", "in collate_fn": "collate"})
def test_a_state_taken_straight_after_a_failure_brings_that_batch_again(failing, num_workers):
    def make(bad):
        def check(rows):
            if bad in np.atleast_1d(rows):
                raise OSError("not now")
            return rows

        stream = Counted(make=check if failing == "make" else int)
        return hr.DataLoader(stream, 4, num_workers=num_workers, collate_fn=check)

    loader, before = make(bad=30), []
    with pytest.raises(OSError, match="not now"):
        before.extend(loader)
    (other := make(bad=None)).load_state_dict(loader.state_dict())
    assert sorted(rows_of([*before, *other])) == EVERY_ROW


def test_leftovers_survive_a_state_after_the_last_batch_and_then_set_epoch():
    first, second = (hr.DataLoader(Counted(), 10, last_batch="rollover") for _ in range(2))
    list(itertools.islice(first, 9))
    second.load_state_dict(first.state_dict())
    second.set_epoch(1)
    assert rows_of(second)[:10] == [*EVERY_ROW[90:], 0, 1, 2, 3]


class CountsAtItsEnd(Counted):
    """Its state has the counter from which the workers take each epoch's order."""

    epoch_count = 0

    def __iter__(self):
        order = random.Random(self.epoch_count).sample(EVERY_ROW, ROWS)
        yield from map(order.__getitem__, self.source())
        self.epoch_count += 1

    def state_dict(self):
        return {"read": self.read, "count": self.epoch_count}

    def load_state_dict(self, state):
        self.start, self.epoch_count = state["read"], state["count"]


def counting_loader(kind=CountsAtItsEnd):
    return hr.DataLoader(kind(), 20, num_workers=2, persistent_workers=True)


@pytest.mark.parametrize("after", range(1, 6))
def test_a_kill_at_any_batch_leaves_the_workers_agreed_on_the_next_epoch(after):
    with counting_loader() as loader:
        assert sorted(kill_a_worker(loader, after)) == EVERY_ROW
        assert sorted(run_epoch(loader)[0]) == EVERY_ROW


class RewindsAtItsEnd(CountsAtItsEnd):
    def __iter__(self):
        yield from super().__iter__()
        self.read = 0


def resume_in_second_epoch(kind, batches):
    with counting_loader(kind) as first, counting_loader(kind) as second:
        list(first)
        rows = rows_of(itertools.islice(first, batches))
        second.load_state_dict(first.state_dict())
        return sorted(rows + rows_of(second)), sorted(rows_of(second))


@pytest.mark.parametrize(
    ("kind", "batches"),
    [*((RewindsAtItsEnd, n) for n in range(2, 6)), (CountsAtItsEnd, 4), (CountsAtItsEnd, 5)],
)
def test_so_does_a_resume(kind, batches):
    assert resume_in_second_epoch(kind, batches) == (EVERY_ROW, EVERY_ROW)


@pytest.mark.parametrize(("kind", "batches"), [(RewindsAtItsEnd, 1), (CountsAtItsEnd, 3)])
def test_a_resume_before_every_worker_has_shown_a_usable_counter_is_refused(kind, batches):
    with pytest.raises(hr.DataError, match="cannot be resumed"):
        resume_in_second_epoch(kind, batches)


def test_a_stream_whose_items_come_round_again_is_not_taken_for_stuck():
    first, second = (hr.DataLoader(Counted(make=lambda row: row % 4), 4) for _ in range(2))
    list(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert [len(rows_of(second)) for _ in range(2)] == [ROWS - 20, ROWS]


class Told(IterableDataset):
    told = ()

    def set_epoch(self, epoch):
        self.told += (epoch,)

    def __iter__(self):
        return hr.shard_iterable([self.told] * 2)


@each(
    "options",
    {
        "inline": {},
        "new": {"num_workers": 2},
        "kept": {"num_workers": 2, "persistent_workers": True},
    },
)
def test_each_copy_of_a_stream_hears_of_each_epoch_once(options):
    with hr.DataLoader(Told(), None, collate_fn=list, **options) as loader:
        loader.set_epoch(4)
        assert [list(loader) for _ in range(2)] == [[[4]] * 2, [[4, 5]] * 2]
