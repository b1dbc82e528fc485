"""A table's methods, alone and in random chains, against pyarrow."""

import pickle
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

import headrace as hr
from support import each

KINDS = ["ox", "ant", "yak", "bee"]


def piece(first, count):
    """Its dictionary is its own, and it does not begin at the start of its buffers."""
    ids = range(first - 1, first + count)
    columns = {
        "id": pa.array(ids, pa.int64()),
        "x": pa.array([i / 2 for i in ids], pa.float32()),
        "text": pa.array([None if i % 5 == 0 else "é" * (i % 9) for i in ids], pa.string_view()),
        "tokens": pa.array([[i] * (i % 4) for i in ids], pa.list_(pa.int32())),
        "kind": pa.array([KINDS[i * i % 7 % 4] for i in ids], pa.string()).dictionary_encode(),
        "pair": pa.array([{"a": i, "b": str(i)} for i in ids]),
    }
    return pa.record_batch(columns)[1:]


def arrow_table(sizes=(7, 0, 1, 12)):
    firsts = np.cumsum([0, *sizes]).tolist()
    return pa.Table.from_batches(map(piece, firsts, sizes))


def doubled(batch):
    return {"twice": pc.multiply(batch["id"], 2)}


def same_id(batch):
    return {"id": batch["id"]}


@pytest.fixture(params=["resident", "mapped"])
def table(request):
    table = hr.from_arrow(arrow_table())
    return table if request.param == "resident" else table.map(same_id)


def ids(table):
    return pa.table(table)["id"].to_pylist()


def plain(value):
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def rows_in(batch):
    if not isinstance(batch, dict):
        return plain(batch)
    columns = zip(*map(rows_in, batch.values()), strict=True)
    return [dict(zip(batch, row, strict=True)) for row in columns]


def decoded(table, rows):
    if "kind" not in table.schema.names:
        return rows
    names = table.categories("kind")
    return [row | {"kind": names[row["kind"]]} for row in rows]


def check_every_route(table, expected, rng):
    rows = expected.to_pylist()
    assert (len(table), table.schema.names) == (len(rows), expected.schema.names)
    assert pa.table(table).to_pylist() == rows
    assert pa.table(pickle.loads(pickle.dumps(table))).to_pylist() == rows
    assert decoded(table, [plain(table[i]) for i in range(len(rows))]) == rows
    options = {"batch_size": rng.randint(1, 9), "num_workers": rng.choice([0, 2])}
    for kind in (hr.Loader, hr.DataLoader):
        found = [row for batch in kind(table, **options) for row in rows_in(batch)]
        assert decoded(table, found) == rows
    copy = pickle.loads(pickle.dumps(table))
    shuffled = [row for b in hr.Loader(copy, shuffle=True, seed=1, **options) for row in rows_in(b)]
    assert sorted(map(repr, decoded(table, shuffled))) == sorted(map(repr, rows))


def some_select(table, expected, rng):
    others = [name for name in expected.schema.names if name != "id"]
    names = ["id", *rng.sample(others, rng.randint(len(others) // 2, len(others)))]
    rng.shuffle(names)
    return table.select(names), expected.select(names)


def some_take(table, expected, rng):
    count = len(table)
    positions = [
        rng.randrange(-count, count) for _ in range(rng.choice([0, *[count] * 8, 3]) * bool(count))
    ]
    if rng.random() < 0.3:
        positions.sort(key=lambda position: position % count)
    forms = [
        positions,
        np.array(positions, np.int16),
        torch.tensor(positions, dtype=torch.int64),
        pa.array([10**6, *positions, None], pa.int32())[1:-1],
        pa.chunked_array([positions[:2], positions[2:]], pa.int64()),
    ]
    chosen = pa.array([position % count for position in positions], pa.int64())
    return table.take(rng.choice(forms)), expected.take(chosen)


def some_slice(table, expected, rng):
    count = len(table)
    ends = [rng.choice([None, rng.randint(-count - 2, count + 2)]) for _ in range(2)]
    chosen = slice(*ends, rng.choice([None, None, 1, 3, -1, -2]))
    return table[chosen], expected.take(pa.array(range(count)[chosen], pa.int64()))


def some_filter(table, expected, rng):
    mask = [rng.random() < 0.8 for _ in range(len(table))]
    with_nulls = pa.array([True, *(keep or rng.choice([False, None]) for keep in mask)])[1:]
    if rng.random() < 0.4:
        expression = ~pc.field("id").isin(rng.sample(range(20), 4))
        return table.filter(expression), expected.filter(expression)
    forms = [mask, np.array(mask, bool), torch.tensor(mask, dtype=torch.bool), with_nulls]
    return table.filter(rng.choice(forms)), expected.filter(with_nulls)


def some_split(table, expected, rng):
    seed, part = rng.randrange(99), rng.randrange(2)
    numbers = hr.from_arrow(pa.table({"id": np.arange(len(table))}))
    chosen = pa.array(ids(numbers.split([0.6, 0.4], seed)[part]), pa.int64())
    return table.split([0.6, 0.4], seed)[part], expected.take(chosen)


def with_column(expected, name, values):
    return pa.table(
        dict(zip(expected.schema.names, expected.columns, strict=True)) | {name: values}
    )


def some_columns(table, expected, rng):
    name, values = rng.choice(["x", "new"]), np.arange(len(table)) + rng.randrange(99)
    forms = [values, torch.tensor(values), pa.chunked_array([values[:1], values[1:]])]
    return table.with_columns(**{name: rng.choice(forms)}), with_column(expected, name, values)


def some_map(table, expected, rng):
    return table.map(doubled), with_column(expected, "twice", doubled(expected)["twice"])


def some_concat(table, expected, rng):
    other, theirs = rng.choice([some_take, some_filter])(table, expected, rng)
    other = other.select(other.schema.names[::-1])
    return hr.concat([table, other]), pa.concat_tables([expected, theirs])


STEPS = [some_select, some_take, some_filter, some_split, some_columns, some_map, some_concat]
STEPS += [some_slice] * 2


@pytest.mark.parametrize("seed", range(3))
def test_any_chain_of_methods_gives_pyarrows_rows_by_every_route(table, seed):
    whole = pa.Table.from_pylist(arrow_table().to_pylist())
    for chain in range(9):
        rng = random.Random(seed * 1000 + chain)
        ours, expected = table, whole
        for step in rng.choices(STEPS, k=rng.randint(1, 6)):
            ours, expected = step(ours, expected, rng)
        check_every_route(ours, expected, rng)


def test_categories_stay_the_same_in_every_subset(table):
    table = table.with_columns(c=list("zyxw" * 5)).with_fields(c=hr.Codes(), text=hr.Codes())
    subsets = [
        *table.split([0.9, 0.1]),
        table.take([3]).select(["c", "kind", "text"]),
        table.take([]),
        table[3:5],
        table[5:5],
        table.filter(pc.field("id") > 17).map(doubled).with_columns(y=[1, 2]),
        hr.concat([table.take([9]), table.take([2])]),
        pickle.loads(pickle.dumps(table.take([19]))),
    ]
    assert table.categories("c") == list("wxyz")
    for subset in subsets:
        for name in ("c", "kind", "text"):
            assert subset.categories(name) == table.categories(name)
    assert table.take([4])[0]["c"] == table[4]["c"] == 3


def negated(batch):
    return batch | {"id": -batch["id"]}


def test_fields_and_the_transform_survive_every_method(table):
    table = table.with_fields(tokens=hr.Pad(-1, multiple_of=5), x=hr.Values("float64"))
    table = table.with_transform(negated).select(["tokens", "id"]).filter(pc.field("id") == 3)
    table = hr.concat([table.take([0, 0]), table]).with_columns(x=[1, 2, 3]).map(doubled)
    table = pickle.loads(pickle.dumps(table.split([1, 2])[0]))
    row = table[0]
    assert (row["tokens"].tolist(), row["id"], row["twice"]) == ([3, 3, 3, -1, -1], -3, 6)
    assert row["x"].dtype == torch.int64  # its field went with the column that was left out
    row = table.with_fields(tokens=None).with_transform(None)[0]
    assert (row["tokens"].tolist(), row["id"]) == ([3, 3, 3], 3)


def test_a_split_has_each_row_once_and_depends_on_its_seed_alone(table):
    parts = list(map(ids, table.split([0.5, 0.25, 0, 0.25], seed=3)))
    assert list(map(len, parts)) == [10, 5, 0, 5]
    assert sorted(row for part in parts for row in part) == list(range(20))
    assert all(part == sorted(part) for part in parts)
    assert list(map(ids, table.split([10, 5, 0, 5], seed=3))) == parts
    assert ids(table.split([0.5, 0.5], seed=4)[0]) != parts[0]


def test_the_members_of_a_null_row_are_null():
    rows = [{"a": 0, "b": None, "c": "x"}, {"a": 1, "b": None, "c": "y"}, None]
    kind = pa.struct({"a": pa.int8(), "b": pa.null(), "c": pa.string_view()})
    table = hr.from_arrow(pa.array(rows, kind)[1:])
    assert pa.table(table).to_pylist() == [rows[1], dict.fromkeys("abc")]


@pytest.mark.parametrize("rows", [slice(3, 17), slice(7, 8), slice(8, None), slice(20, 3)])
def test_a_slice_is_shuffled_as_the_same_rows_are_after_take(table, rows):
    def order(part):
        return [batch["id"].tolist() for batch in hr.Loader(part, 4, shuffle=True, seed=1)]

    assert order(table[rows]) == order(table[:][rows]) == order(table.take(range(20)[rows]))


def test_a_slice_takes_no_memory_for_each_row():
    table = hr.from_arrow({"x": np.arange(2_000_000)})
    table[0]
    tracemalloc.start()
    try:
        assert table[5:][1:-1][-1]["x"] == 1_999_998
        assert tracemalloc.get_traced_memory()[1] < 200_000
    finally:
        tracemalloc.stop()


def test_slices_have_caches_of_their_own_with_the_categories_of_the_whole(table, tmp_path):
    table = table.with_columns(c=list("zyxw" * 5)).with_fields(c=hr.Codes()).select(["id", "c"])
    for first in (0, 1):
        part = table[first : first + 2].cache(tmp_path / "cache.arrow")
        assert (ids(part), part.categories("c")) == ([first, first + 1], list("wxyz"))


def test_a_schema_is_listed_as_often_for_many_columns_as_for_few(monkeypatch):
    """Listing it once for each column would take quadratic time."""
    asked, schema = [], hr.Table.schema
    monkeypatch.setattr(hr.Table, "schema", property(lambda t: asked.append(1) or schema.fget(t)))

    def count(width):
        columns = {f"c{n}": np.full(2, n) for n in range(width)}
        asked.clear()
        row = hr.from_arrow(columns).select(reversed(columns))[1:][0]
        assert list(row.values()) == list(range(width))[::-1]
        return len(asked)

    assert count(1000) == count(2)


def test_a_table_is_a_sequence_of_rows(table):
    assert [row["id"] for row in table] == list(range(20))
    assert table[-1]["id"] == table[np.int8(19)]["id"] == table[torch.tensor(19)]["id"] == 19


@pytest.mark.parametrize("error", [IndexError, StopIteration])
@pytest.mark.parametrize("read", [list, pa.table])
def test_no_error_of_a_map_passes_for_the_end_of_the_rows(table, read, error):
    def fail_later(batch):
        if len(batch) != 7:
            raise error
        return {"y": batch["id"]}

    with pytest.raises((IndexError, ValueError), match=r"map's function|IndexError"):
        read(table.map(fail_later))


def test_nothing_is_computed_for_columns_that_are_not_needed():
    calls = []
    table = hr.from_arrow(arrow_table()).map(lambda b: calls.append(len(b)) or {"i": b["x"]})
    subset = table.filter(pc.field("id") > 9).take([1, 0]).with_columns(y=[5, 6])
    assert next(iter(hr.Loader(subset.select(["id", "y"]), 2)))["id"].tolist() == [11, 10]
    assert calls == [7]  # to learn the types


@each(
    "expression",
    {
        "by number": pc.field("x") < pc.field(0),
        "member": pc.field("pair", "a") > 15,
        "view": pc.field("text") == "éé",
        "dictionary": pc.field("kind") == "ox",
        "nulls": pc.field("text").is_null() | (pc.field("id") == 1),
        "constant": pc.scalar(True),
    },
)
def test_expressions_choose_what_they_do_in_pyarrow(table, expression):
    expected = pa.Table.from_pylist(arrow_table().to_pylist()).filter(expression)
    assert ids(table.filter(expression)) == expected["id"].to_pylist() != []


def arrow_bytes_allocated(function):
    if not hasattr(pa.MemoryPool, "total_bytes_allocated"):
        pytest.skip("this pyarrow keeps no total of what it has allocated")
    before = pa.default_memory_pool().total_bytes_allocated()
    function()
    return pa.default_memory_pool().total_bytes_allocated() - before


@each("positions", {"few": np.arange(50), "repeated": np.zeros(50, int)})
def test_columns_for_a_few_rows_cost_no_memory_for_the_others(positions):
    table = hr.from_arrow(pa.table({"id": np.arange(100_000)})).take(positions)
    table = table.with_columns(wide=np.ones((50, 16)))
    assert arrow_bytes_allocated(lambda: table[0]) < 100_000
    assert table[49]["id"] == positions[49]


def test_columns_for_most_rows_do_not_copy_the_others():
    wide = hr.from_arrow(pa.table({"id": np.arange(500)})).with_columns(wide=np.ones((500, 500)))
    positions = np.arange(-400, 400)[::-1]
    table = wide.take(positions).with_columns(place=np.arange(800))
    assert arrow_bytes_allocated(lambda: table[0]) < 100_000
    (batch,) = hr.Loader(table, 800, num_workers=0)
    assert batch["id"].tolist() == (positions % 500).tolist()
    assert batch["place"].tolist() == list(range(800))


def test_mapping_a_subset_copies_each_row_about_once():
    table = hr.from_arrow(pa.table({"id": np.arange(200_000)})).split([0.5, 0.5])[0].map(doubled)
    assert arrow_bytes_allocated(lambda: pa.table(table)) < 4 * 8 * len(table)


def test_map_takes_any_form_of_columns_and_holds_them_to_the_first_types(table):
    def forms(batch):
        numbers = batch["id"].to_numpy()
        lists = [[1] * int(number < 7) for number in numbers]  # later ones have no type
        return {"a": np.tile(numbers[:, None], 2), "b": torch.tensor(numbers), "c": lists}

    assert plain(table.map(forms).select(list("abc"))[19]) == {"a": [19, 19], "b": 19, "c": []}
    assert table.map(lambda batch: batch.select(["x"]).rename_columns(["y"]))[3]["y"] == 1.5
    fickle = table.map(lambda batch: {"y": [1 if len(batch) == 7 else 0.5] * len(batch)})
    with pytest.raises(hr.DataError, match=r"double for the rows from 8, .* fit the int64"):
        fickle[10]


REFUSALS = {
    "past the end": (lambda t: t.take([0, 20]), IndexError, "position 20 .* 20 rows"),
    "before the start": (lambda t: t[-21], IndexError, "position -21"),
    "vast position": (lambda t: t.take(np.array([2**64 - 1], np.uint64)), IndexError, "position"),
    "null position": (lambda t: t.take(pa.array([1, None])), hr.DataError, "nulls"),
    "floats": (lambda t: t.take([1.0]), TypeError, "integers"),
    "mask to take": (lambda t: t.take([True] * 20), TypeError, "integers"),
    "name as index": (lambda t: t["id"], TypeError, "select"),
    "list as index": (lambda t: t[[1, 2]], TypeError, "take"),
    "no step": (lambda t: t[::0], ValueError, "step cannot be zero"),
    "slice of floats": (lambda t: t[:1.5], TypeError, "integers"),
    "short mask": (lambda t: t.filter([True]), ValueError, "20 rows"),
    "text to filter": (lambda t: t.filter("id > 1"), TypeError, "an expression or a function"),
    "unknown in filter": (lambda t: t.filter(pc.field("no") > 1), hr.DataError, "no"),
    "no condition": (lambda t: t.filter(pc.field("id") + 1), hr.DataError, "bool"),
    "unknown column": (lambda t: t.select(["no"]), ValueError, "no column 'no'"),
    "no columns": (lambda t: t.select([]), ValueError, "at least one"),
    "column twice": (lambda t: t.select(["x", "x"]), hr.DataError, "2 columns named 'x'"),
    "shares": (lambda t: t.split([0.5, 0.4]), ValueError, "add up to 1"),
    "negative share": (lambda t: t.split([1.5, -0.5]), ValueError, "shares"),
    "short column": (lambda t: t.with_columns(y=[1]), hr.DataError, "'y' has 1 values"),
    "mixed column": (lambda t: t.with_columns(y=[1, "a"] * 10), hr.DataError, "'y'"),
    "vast numbers": (lambda t: t.with_columns(y=[2**70] * 20), hr.DataError, "'y'"),
    "NUL": (lambda t: t.with_columns(**{"a\0": range(20)})[0], hr.DataError, "NUL in its name"),
    "no function": (lambda t: t.map("f"), TypeError, "function"),
    "no dict": (lambda t: t.map(len).schema, TypeError, "dict of columns"),
    "no names": (lambda t: t.map(lambda b: {1: b["x"]})[0], TypeError, "strings"),
    "too few mapped": (lambda t: t.map(lambda b: {"y": [1]})[0], hr.DataError, "1 values of 'y'"),
    "no field": (lambda t: t.with_fields(x=int), TypeError, "x should be a field"),
    "unknown field": (lambda t: t.with_fields(no=hr.Pad(0)), ValueError, "no column 'no'"),
    "no transform": (lambda t: t.with_transform(3), TypeError, "function"),
    "no tables": (lambda t: hr.concat([]), TypeError, "one or more"),
    "unrelated": (
        lambda t: hr.concat([t.select("id"), t.select("x")]),
        hr.DataError,
        "none of those of table 0",
    ),
    "other type": (
        lambda t: hr.concat([t, t.with_columns(x=["a"] * 20)]),
        hr.DataError,
        "'x' is string in table 1, and float",
    ),
}


@pytest.mark.parametrize(("call", "kind", "words"), REFUSALS.values(), ids=REFUSALS)
def test_bad_arguments_are_refused_with_the_cause(call, kind, words):
    with pytest.raises(kind, match=words):
        call(hr.from_arrow(arrow_table()))


def test_rows_can_be_taken_from_a_map_whose_keys_are_views():
    maps = pa.array([[("a", 0)], None, [("c", 2)]], pa.map_(pa.string_view(), pa.int8()))
    taken = hr.from_arrow(pa.table({"m": maps})).take([2, 1, 0])
    assert pa.table(taken)["m"].to_pylist() == [[("c", 2)], None, [("a", 0)]]
