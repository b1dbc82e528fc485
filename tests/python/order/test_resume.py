"""The state of a map-style dataset's loader, in each of its orders."""

import io
import itertools
import json

import numpy as np
import pytest
import torch

import headrace as hr
from support import Faulty, Rows, Stream, each, outcomes, run_script

LENGTHS = np.random.default_rng(0).integers(1, 50, 30)

OURS = {
    "seeded": {"shuffle": True, "seed": 2**64 - 1},
    "drawn": {"shuffle": hr.Blocks(2, 8)},
    "weights": {"weights": LENGTHS},
    "bucket": {"shuffle": True, "bucket": hr.Bucket(LENGTHS, window=12)},
    "tokens": {"shuffle": True, "bucket": hr.Bucket(LENGTHS, max_tokens=120)},
    "drop": {"shuffle": True, "seed": 1, "drop_last": True},
    "rollover": {"shuffle": True, "last_batch": "rollover"},
    "cut": {"shuffle": True, "batches_per_epoch": 5},
    "sharded": {"shuffle": True, "seed": 1, "shard": (1, 2)},
}
BOTH = {"ours": {"shuffle": True, "seed": 1}, "pytorchs": {"shuffle": True}}


def loader_of(dataset=None, batch_size=4, **options):
    return hr.DataLoader(dataset or Rows(30), batch_size, collate_fn=list, **options)


def state_after(loader, batches):
    """And the batches that remain."""
    iterator = iter(loader)
    list(itertools.islice(iterator, batches))
    return json.loads(json.dumps(loader.state_dict())), list(iterator)


@each("order", OURS)
def test_our_order_resumes_from_each_step_of_three_epochs(order):
    loader = loader_of(**order)
    epochs, states = [], [(0, 0, loader.state_dict())]
    for epoch in range(4):
        epochs.append(batches := [])
        for batch in loader:
            batches.append(batch)
            states.append((epoch, len(batches), loader.state_dict()))
    for epoch, done, state in itertools.takewhile(lambda each: each[0] < 3, states):
        assert len(json.dumps(state)) < 350
        (loader := loader_of(**order)).load_state_dict(json.loads(json.dumps(state)))
        assert loader.state_dict() == state
        expected = [b for b in (epochs[epoch][done:], *epochs[epoch + 1 :]) if b]
        assert [list(loader) for _ in expected] == expected


@each("order", BOTH)
def test_the_state_counts_what_was_delivered_and_serves_any_workers(order, anywhere):
    state, rest = state_after(loader_of(**order, num_workers=2, prefetch_factor=8), 3)
    (loader := loader_of(**order, **anywhere)).load_state_dict(state)
    assert (list(loader), len(rest), len(list(loader))) == (rest, 5, 8)


def test_a_new_process_fetches_no_row_that_was_delivered(tmp_path):
    cases = [state_after(loader_of(**order), 3) for order in BOTH.values()]
    loader = hr.Loader(Rows(30), 4, shuffle=True, collate_fn=list, num_workers=0)
    cases.append(state_after(loader, 3))
    (tmp_path / "states").write_text(json.dumps([state for state, _ in cases]))
    printed = run_script(
        tmp_path,
        """
        import json, pathlib
        import headrace as hr

        class Loud:
            def __len__(self):
                return 30

            def __getitem__(self, index):
                print(index)
                return index

        loaders = [hr.DataLoader(Loud(), 4, True, seed=seed) for seed in (1, None)]
        loaders.append(hr.Loader(Loud(), 4, shuffle=True, num_workers=0))
        states = json.loads(pathlib.Path(__file__).with_name("states").read_text())
        for loader, state in zip(loaders, states):
            loader.load_state_dict(state)
            list(loader)
        """,
    )
    assert printed.split() == [str(row) for _, rest in cases for batch in rest for row in batch]


def test_a_late_epoch_of_ten_billion_rows_is_taken_up_at_once():
    (loader := loader_of(Rows(10**10), **BOTH["ours"])).set_epoch(10**9)
    iterator = iter(loader)
    next(iterator)
    (other := loader_of(Rows(10**10), **BOTH["ours"])).load_state_dict(loader.state_dict())
    assert next(iter(other)) == next(iterator)


@each("order", BOTH)
def test_the_state_passes_through_a_checkpoint_that_is_loaded_safely(order):
    loader = loader_of(**order, generator=torch.Generator())
    iterator, file = iter(loader), io.BytesIO()
    next(iterator)
    torch.save(loader.state_dict(), file)
    (other := loader_of(**order, generator=torch.Generator())).load_state_dict(
        torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    )
    assert list(other) == list(iterator)


@each("order", BOTH)
def test_persistent_workers_go_back_to_a_state_and_stay(order):
    loader = loader_of(**order, num_workers=2, persistent_workers=True)
    state, rest = state_after(loader, 3)
    pids = [worker.pid for worker in iter(loader)._workers]
    loader.load_state_dict(state)
    iterator = iter(loader)
    assert (list(iterator), [worker.pid for worker in iterator._workers]) == (rest, pids)
    assert len(list(loader)) == 8


@each("order", BOTH)
def test_one_epoch_is_resumed_again_and_again(order, num_workers):
    state, rest = state_after(loader_of(**order), 1)
    for steps in (2, 0, 1):
        (loader := loader_of(**order, num_workers=num_workers)).load_state_dict(state)
        state, later = state_after(loader, steps)
        assert later == (rest := rest[steps:])


@each("order", BOTH)
@pytest.mark.parametrize("rows", [30, 32])
@pytest.mark.parametrize("is_exhausted", [False, True])
def test_a_state_taken_after_the_last_batch_opens_the_next_epoch(order, rows, is_exhausted):
    loader = loader_of(Rows(rows), **order, generator=torch.Generator().manual_seed(1))
    iterator = iter(loader)
    list(itertools.islice(iterator, 8 + is_exhausted))
    (other := loader_of(Rows(rows), **order, generator=torch.Generator())).load_state_dict(
        loader.state_dict()
    )
    assert (list(iterator), list(other)) == ([], list(loader))


@pytest.mark.parametrize("bad", [2, 10])
def test_in_our_order_a_state_stands_before_a_batch_that_has_just_failed(bad, num_workers):
    def rest_of(loader):
        (resumed := loader_of(Rows(12), 2, seed=1)).load_state_dict(loader.state_dict())
        return list(itertools.chain(*resumed))

    loader = loader_of(Faulty(12, {bad}), 2, seed=1, num_workers=num_workers)
    iterator = iter(loader)
    with pytest.raises(ValueError, match=f"sample {bad} is bad"):
        list(iterator)
    assert rest_of(loader) == list(range(bad, 12))
    next(iterator, None)
    assert rest_of(loader) == list(range(6 if bad == 2 else 0, 12))


@each("order", {"pytorchs": {}, "a list": {"sampler": list(range(12))}})
def test_a_batch_that_has_just_raised_comes_again_and_one_that_was_skipped_does_not(
    order, num_workers
):
    options = order | {"num_workers": num_workers}
    loader = loader_of(Faulty(12, {2, 3, 4}), 2, **options)
    iterator = iter(loader)
    next(iterator)
    with pytest.raises(ValueError, match="sample 2 is bad"):
        next(iterator)
    state = loader.state_dict()
    loader = loader_of(Faulty(12, {2, 3, 4}), 2, on_error="skip", **options)
    assert list(itertools.islice(loader, 2)) == [[0, 1], [5]]
    for saved, first in ((state, 2), (loader.state_dict(), 6)):
        (loader := loader_of(Rows(12), 2, **options)).load_state_dict(saved)
        assert outcomes(loader) == [[i, i + 1] for i in range(first, 12, 2)]


@each("order", BOTH)
@pytest.mark.parametrize("is_before", [True, False])
def test_set_epoch_of_the_same_epoch_keeps_the_position(order, is_before):
    (loader := loader_of(**order)).set_epoch(3)
    state, rest = state_after(loader, 2)
    loader = loader_of(**order)
    steps = [lambda: loader.set_epoch(3), lambda: loader.load_state_dict(state)]
    for step in steps if is_before else steps[::-1]:
        step()
    assert (len(loader), list(loader)) == (8, rest)
    loader.load_state_dict(state)
    loader.set_epoch(4)
    assert len(list(loader)) == 8


@each("order", BOTH)
def test_the_state_is_the_newest_iterators_and_the_callers_to_change(order):
    loader = loader_of(**order)
    older, newer = iter(loader), iter(loader)
    next(newer)
    list(older)
    state = loader.state_dict()
    expected = json.dumps(state)
    for member in state.values():
        if isinstance(member, dict | list):
            member.clear()
    assert json.dumps(loader.state_dict()) == expected
    loader.load_state_dict(loader.state_dict())
    assert list(loader) == list(newer)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ({"seed": 1}, {"seed": 1, "dataset": Rows(31)}, "dataset length is 31, and .* is 30"),
        ({"seed": 1}, {"seed": 2}, "its seed is 2"),
        ({"seed": 1}, {"seed": 1, "shuffle": True}, "setting of shuffle"),
        ({"seed": 1}, {"seed": 1, "drop_last": True}, "last_batch"),
        ({"weights": LENGTHS}, {"weights": LENGTHS[::-1]}, "set of weights"),
        ({"bucket": hr.Bucket(LENGTHS)}, {"bucket": hr.Bucket(LENGTHS + 1)}, "bucket lengths"),
        ({"seed": 1}, {}, "in a sampler's order"),
        ({}, {"seed": 1}, "in headrace's order"),
        ({}, {"dataset": Stream(Rows(30))}, "an iterable dataset"),
        ({}, {"dataset": Rows(31)}, "dataset length is 31, and .* is 30"),
        ({}, {"shuffle": True}, "its sampler is 'BatchSampler of RandomSampler'"),
        ({}, {"drop_last": True}, "number of batches is 7"),
    ],
)
def test_a_state_from_another_order_is_refused_with_the_reason(ours, theirs, words):
    loader = loader_of(**ours)
    state, rest = state_after(loader, 2)
    loader.load_state_dict(state)
    with pytest.raises(hr.DataError, match=f"from another order: .*{words}"):
        loader.load_state_dict(state_after(loader_of(**theirs), 1)[0])
    assert (loader.state_dict(), list(loader)) == (state, rest)


def damages_to(value):
    """Copies of it that have one member missing, or changed."""
    members = value if isinstance(value, dict) else range(len(value))
    for key in members:
        old = value[key]
        news = [old + 1 if type(old) is int else 7, -1, 0.5, "x\0\ud800", b"", [None], 2**70]
        news += damages_to(old) if isinstance(old, dict | list) else ()
        for new in (new for new in news if new != old):
            (changed := value.copy())[key] = new
            yield changed
        del (changed := value.copy())[key]
        if old != 0:  # which goes without saying
            yield changed


@each("order", BOTH)
def test_a_damaged_state_is_refused_and_changes_nothing(order):
    loader = loader_of(**order, generator=torch.Generator())
    state, rest = state_after(loader, 2)
    loader.load_state_dict(state)
    for damaged in (None, [], json.dumps(state), {}, state | {1: 2}, *damages_to(state)):
        with pytest.raises(hr.DataError, match=r"damaged|needs a headrace newer"):
            loader.load_state_dict(damaged)
    with pytest.raises(hr.DataError, match="has version 99, and needs a headrace newer"):
        loader.load_state_dict(state | {"version": 99})
    assert list(loader) == rest


@each("order", BOTH)
def test_batches_that_come_out_of_order_have_no_state_but_can_start_from_one(order):
    state, rest = state_after(loader_of(**order), 2)
    loader = loader_of(**order, num_workers=2, in_order=False)
    with pytest.raises(ValueError, match="state_dict needs in_order=True"):
        loader.state_dict()
    loader.load_state_dict(state)
    assert sorted(loader) == sorted(rest)


@each(
    "make",
    {
        "seeded": lambda: loader_of(shuffle=True, seed=1),
        "sharded": lambda: loader_of(**OURS["sharded"]),
        "rollover": lambda: loader_of(seed=1, **OURS["rollover"]),
        "cut": lambda: loader_of(seed=1, **OURS["cut"]),
        "sampler": lambda: loader_of(sampler=torch.utils.data.RandomSampler(Rows(30)), seed=1),
        "stream": lambda: loader_of(Stream(range(10)), seed=1),
        "cut stream": lambda: loader_of(Stream(range(10)), seed=1, batches_per_epoch=2),
        "without torch": lambda: hr.Loader(
            Rows(10), 4, shuffle=True, seed=1, collate_fn=list, num_workers=0
        ),
    },
)
@pytest.mark.filterwarnings("ignore:.*will be read again")
def test_a_loop_that_resumes_in_the_epoch_in_which_it_saved_gets_no_batch_twice(make):
    def steps(loader, first):
        for epoch in range(first, 3):
            loader.set_epoch(epoch)
            for batch in loader:
                yield epoch, batch

    loader = make()
    whole = [(step, loader.state_dict()) for step in steps(loader, 0)]
    for done, ((epoch, _), state) in enumerate(whole, start=1):
        (loader := make()).load_state_dict(state)
        assert list(steps(loader, epoch)) == [step for step, _ in whole[done:]]


def test_an_epoch_that_had_ended_is_empty_only_once():
    first = list(loader := loader_of(shuffle=True, seed=1))
    loader.load_state_dict(state := loader.state_dict())
    for expected in ([], first):
        loader.set_epoch(0)
        assert list(loader) == expected
        assert loader.state_dict() == state


@each("order", BOTH)
@each("place", {"inline": {}, "ahead": {"num_workers": 2, "threads": True}})
def test_set_epoch_returns_to_a_loaded_position_after_a_look_at_one_batch(order, place):
    state, rest = state_after(loader_of(**order), 3)
    (loader := loader_of(**order, **place)).load_state_dict(state)
    for _ in range(2):
        assert next(iter(loader)) == rest[0]
        loader.set_epoch(0)
    assert list(loader) == rest
