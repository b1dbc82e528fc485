"""Functions whose outer variables change after a table has been given them."""

import copy
import functools

import numpy as np
import pytest

import headrace as hr

TABLE = hr.from_arrow({"n": np.arange(6)})
strength = 0

# Each gives a function's result for which the first row has n == k.
RESULTS = {
    "map": lambda batch, k: {"n": batch["n"].to_numpy() + k},
    "with_transform": lambda batch, k: {"n": batch["n"] + k},
    "filter": lambda batch, k: batch["n"].to_numpy() % 3 == k,
    "flat_map": lambda batch, k: batch.filter(batch["n"].to_numpy() % 3 == k),
}


def first_of(table):
    return int(next(iter(hr.Loader(table, 2, num_workers=1, on_error="skip")))["n"][0])


@pytest.mark.parametrize("method", RESULTS)
@pytest.mark.parametrize("base", [TABLE, TABLE.map(lambda _: {})], ids=["plain", "deferred"])
def test_functions_from_a_loop_never_all_see_its_last_value(base, method):
    step, result = getattr(base, method), RESULTS[method]
    late = [step(lambda batch: result(batch, k)) for k in range(3)]  # noqa: B023
    for use in first_of, copy.deepcopy:
        with pytest.raises(hr.DataError, match=f"'k', which .* another value since {method}"):
            use(late[0])
    bound = [step(lambda batch, k=k: result(batch, k)) for k in range(3)]
    assert list(map(first_of, [*bound, late[2]])) == [0, 1, 2, 2]


@pytest.mark.parametrize("method", ["map", "with_transform"])
def test_a_table_that_was_used_in_the_loop_is_refused_after_it(method, monkeypatch):
    def helper(batch):
        return RESULTS[method](batch, strength)

    tables = []
    for k in range(2):
        monkeypatch.setitem(globals(), "strength", k)
        tables.append(getattr(TABLE, method)(functools.partial(lambda batch: helper(batch))))  # noqa: PLW0108
        assert first_of(tables[k]) == k
    with pytest.raises(hr.DataError, match="'strength'"):
        first_of(tables[0])


def test_a_cache_of_the_last_function_is_not_taken_for_the_first(tmp_path):
    late = [TABLE.map(lambda batch: {"k": [k] * len(batch)}) for k in range(2)]  # noqa: B023
    late[1].cache(tmp_path / "cache.arrow")
    with pytest.raises(hr.DataError, match="'k'"):
        late[0].cache(tmp_path / "cache.arrow")


@pytest.mark.parametrize("method", ["map", "with_transform"])
def test_a_variable_may_change_between_epochs(method):
    epoch = 0
    tables = [getattr(TABLE, method)(lambda batch: RESULTS[method](batch, epoch)) for _ in range(2)]
    for epoch in range(1, 4):
        assert list(map(first_of, tables)) == [epoch, epoch]


@pytest.mark.parametrize("method", ["filter", "flat_map"])
def test_the_rows_are_chosen_with_the_values_that_were_given(method):
    k = 1
    used, unused = (getattr(TABLE, method)(lambda b: RESULTS[method](b, k)) for _ in range(2))
    assert first_of(used) == 1
    k = 2
    assert first_of(used) == 1
    with pytest.raises(hr.DataError, match="'k'"):
        first_of(unused)


@pytest.mark.parametrize("method", RESULTS)
def test_a_function_may_count_or_load_something_through_another(method):
    calls = 0

    def count():
        nonlocal calls
        calls += 1

    def function(batch):
        count()
        return RESULTS[method](batch, min(calls, 1))

    tables = []
    for _ in range(2):
        tables.append(getattr(TABLE, method)(function))
        assert [first_of(table) for table in tables] == [1] * len(tables)
