"""A table's transforms: their order, the kind of batch that they get, and their seeds."""

import functools
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.utils import data

import headrace as hr
from support import (
    assert_same,
    draw,
    each,
    outcomes,
    run_script,
    seed_generators,
    unchanged,
    wait_until,
)

ROWS = 24


def numbers():
    return hr.from_arrow({"x": np.arange(ROWS)})


def same_x(batch):
    return {"x": batch["x"]}


@pytest.fixture(params=["resident", "chunked"])
def table(request):
    return numbers() if request.param == "resident" else numbers().map(same_x)


def plus(amount, batch):
    return {"x": batch["x"] + amount}


def doubled(batch):
    return {"x": batch["x"] * 2}


def test_transforms_run_in_turn_and_none_removes_them_all(table, anywhere):
    first = table.with_transform(functools.partial(plus, 100))
    both = pickle.loads(pickle.dumps(first.with_transform(doubled)))
    assert next(iter(hr.Loader(both, 2, **anywhere)))["x"].tolist() == [200, 202]
    assert [each[1]["x"] for each in (both, first, both.with_transform(None))] == [202, 101, 1]


def test_a_transform_that_is_falsy_is_applied():
    class Empty(list):
        __call__ = staticmethod(doubled)

    assert numbers().with_transform(Empty())[3]["x"] == 6


def test_concat_keeps_what_the_first_has_if_the_others_have_the_same_or_nothing():
    def part(dtype):
        table = hr.from_arrow({"x": [[1], [2, 3]], "y": ["b", "a"]})
        fields = {"x": hr.Pad(np.nan, dtype=dtype), "y": hr.Codes(["b", "a"])}
        return table.with_fields(**fields).with_transform(functools.partial(plus, 1))

    bare = part("float32").with_fields(x=None, y=None).with_transform(None)
    (batch,) = hr.Loader(hr.concat([part("float32"), bare, part(np.float32)]), 6)
    assert_same(batch["x"], np.array([[2, np.nan], [3, 4]] * 3, np.float32))


def test_a_stack_survives_select_slices_and_concat():
    def part():
        table = hr.from_arrow({"a": [1, 2], "b": [3, 4], "c": [5, 6]})
        return table.with_fields(x=hr.Stack(["b", "a"])).select(["x"])

    assert_same(hr.concat([part(), part()[1:]])[2], {"x": np.array([4, 2], np.float32)})


@each(
    "changes",
    {
        "only the second's transform": (unchanged, lambda t: t.with_transform(doubled)),
        "other transform": [
            lambda t, n=n: t.with_transform(functools.partial(plus, n)) for n in (1, 2)
        ],
        "one more transform": (
            lambda t: t.with_transform(doubled),
            lambda t: t.with_transform(doubled).with_transform(doubled),
        ),
        "only the second's field": (unchanged, lambda t: t.with_fields(x=hr.Values("int8"))),
        "only the second's stack": (unchanged, lambda t: t.with_fields(x=hr.Stack(["x"]))),
        "other codes": [
            lambda t, known=known: t.with_fields(x=hr.Codes(known)) for known in ([0, 1], [1, 0])
        ],
    },
)
def test_concat_refuses_what_it_would_drop(changes):
    with pytest.raises(hr.DataError, match=r"table 1 has a transform|'x' in table 1"):
        hr.concat([change(numbers()) for change in changes])


def note_kind(batch):
    return {"x": batch["x"] * 0 + isinstance(batch["x"], torch.Tensor)}


class Wrapper(data.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


class Stream(data.IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        return hr.shard_iterable(self.inner)


def first_row(rows):
    return rows[0]


ROUTES = {
    "straight": lambda t: {"dataset": t},
    "Subset": lambda t: {"dataset": data.Subset(t, range(8))},
    "random_split": lambda t: {"dataset": data.random_split(t, [0.5, 0.5])[0]},
    "ConcatDataset": lambda t: {"dataset": data.ConcatDataset([t, t])},
    "wrapper": lambda t: {"dataset": Wrapper(t)},
    "stream": lambda t: {"dataset": Stream(t)},
    "collate_fn": lambda t: {"dataset": t, "collate_fn": first_row},
    "single rows": lambda t: {"dataset": t, "batch_size": None},
}


def kinds_seen(loader):
    return {"torch" if x else "numpy" for b in loader for x in np.ravel(b["x"].tolist())}


@each("route", ROUTES)
def test_a_transform_gets_the_loaders_output_by_every_route(route, anywhere):
    options = {"batch_size": 8, **route(numbers().with_transform(note_kind)), **anywhere}
    options["num_workers"] = min(options["num_workers"], 1)
    assert kinds_seen(hr.Loader(**options)) == {"numpy"}
    assert kinds_seen(hr.Loader(**options, seed=0)) == {"numpy"}
    assert kinds_seen(hr.Loader(**options, seed=0, output="torch")) == {"torch"}
    assert kinds_seen(hr.DataLoader(**options)) == {"torch"}


@each("route", {name: ROUTES[name] for name in ("straight", "Subset")})
def test_pytorchs_loader_gives_a_transform_tensors_with_or_without_install(route, num_workers):
    options = {"batch_size": 8, "num_workers": num_workers}
    options |= route(numbers().with_transform(note_kind))
    assert kinds_seen(data.DataLoader(**options)) == {"torch"}
    hr.install()
    try:
        assert kinds_seen(data.DataLoader(**options)) == {"torch"}
    finally:
        hr.uninstall()


def test_only_rows_with_a_transform_are_tensors_outside_a_loader():
    transformed = numbers().with_transform(doubled)
    for _ in hr.Loader(Wrapper(transformed), 8, num_workers=0):
        assert_same(transformed[2], {"x": torch.tensor(4)})
        assert_same(numbers()[2], {"x": np.int64(2)})


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_sparse_tensors_are_taken_apart_into_rows():
    table = hr.from_arrow({"x": scipy.sparse.csr_array(np.eye(3))}).with_fields(x=hr.Sparse())
    rows = table.with_transform(unchanged).__getitems__([2, 0])
    assert [row["x"].to_dense().flatten().tolist() for row in rows] == [[0, 0, 1], [1, 0, 0]]


WITHOUT_TORCH = """
    import sys
    import numpy as np
    import headrace as hr

    table = hr.from_arrow({"x": np.arange(2)})
    print(table.with_transform(lambda b: [type(b["x"]).__name__])[0], "torch" in sys.modules)
"""


def test_without_torch_a_transform_gets_numpy_arrays(tmp_path):
    assert run_script(tmp_path, WITHOUT_TORCH).split() == ["ndarray", "False"]


def noisy(batch):
    return {"x": batch["x"], "noise": torch.tensor([draw()] * len(batch["x"]))}


def test_with_a_seed_a_run_repeats_wherever_the_work_is_done(table):
    def run(kind=hr.DataLoader, seed=3, **options):
        loader = kind(table.with_transform(noisy), 6, shuffle=True, seed=seed, **options)
        return [batch["noise"][0].tolist() for _ in range(2) for batch in loader]

    expected = run()
    assert len({*np.ravel(expected), *np.ravel(run(seed=4))}) == 2 * 8 * 3
    for options in (
        {"num_workers": 1},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 2, "threads": False},
        {"num_workers": 2, "kind": hr.Loader},
    ):
        assert run(**options) == expected


@each(
    "options",
    {
        "sampler": {"batch_size": 2, "sampler": [5, 1, 7, 2]},
        "collate_fn": {"batch_size": 8, "collate_fn": lambda rows: [*rows, draw()]},
        "fields": {"batch_size": 8, "collate_fn": hr.collate({"noise": hr.Pad(0, multiple_of=4)})},
        "single rows": {"batch_size": None},
    },
)
def test_a_seeded_run_repeats_where_python_takes_the_rows(table, options):
    def run(**workers):
        return list(hr.DataLoader(table.with_transform(noisy), seed=3, **options, **workers))

    assert_same(run(num_workers=2), run())
    assert_same(run(num_workers=2, threads=False), run())


def test_a_seeded_transform_and_the_training_loop_leave_each_others_numbers_alone(table, anywhere):
    def loader():
        return hr.DataLoader(table.with_transform(noisy), 6, seed=3, **anywhere)

    alone = list(loader())
    seed_generators(1)
    expected = [draw() for _ in alone]
    seed_generators(1)
    batches, drawn = zip(*((batch, draw()) for batch in loader()), strict=True)
    assert list(drawn) == expected
    assert_same(list(batches), alone)


def test_a_resumed_run_has_the_same_random_numbers(table, anywhere):
    def loader(**workers):
        return hr.Loader(table.with_transform(noisy), 6, shuffle=True, seed=3, **workers)

    first, second = loader(num_workers=2), loader(**anywhere)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert_same(list(second), list(batches))


def with_own_generator():
    generator = np.random.default_rng(0)
    return numbers().with_transform(lambda _: generator.random())


def test_by_default_a_seeded_transform_with_a_state_of_its_own_repeats_too():
    loader = hr.Loader(with_own_generator(), 6, seed=0, num_workers=3)
    assert [*loader, *loader] == np.random.default_rng(0).random(8).tolist()


def test_worker_processes_with_copies_of_a_transforms_generator_get_a_warning(forking):
    with pytest.warns(RuntimeWarning, match="Every worker has a copy of the random generator"):
        list(hr.Loader(with_own_generator(), 6, seed=0, num_workers=2, threads=False))


def test_a_seeded_transform_runs_in_the_loops_thread_and_a_failure_keeps_its_turn(table):
    def fail_at_6(batch):
        if batch["x"][0] == 6:
            raise LookupError("on purpose")
        return int(batch["x"][0]), threading.get_ident()

    loader = hr.Loader(table.with_transform(fail_at_6), 6, seed=0, num_workers=2)
    batches = iter(loader)
    assert next(batches) == (0, threading.get_ident())
    with pytest.raises(LookupError, match="on purpose"):
        next(batches)
    assert loader.state_dict()["batches"] == 1
    assert [first for first, _ in outcomes(batches)] == [12, 18]


def test_a_seeded_transform_that_holds_its_iterator_can_be_collected():
    class Holder:
        def __call__(self, batch):
            return batch

    holder = Holder()
    holder.batches = iter(hr.Loader(numbers().with_transform(holder), 6, seed=0, num_workers=1))
    next(holder.batches)
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    assert alive() is None


def test_a_batch_that_is_looked_at_early_for_pinning_is_transformed_once():
    calls = []
    table = numbers().with_transform(lambda batch: calls.append(1) or noisy(batch))
    batches = iter(hr.DataLoader(table, ROWS, seed=0, num_workers=1))._batches
    wait_until(lambda: batches.peek() is not None)
    assert batches.peek() is next(batches)
    assert calls == [1]
