"""Table.pack, against packing in plain Python."""

import functools
import itertools
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

import headrace as hr
from headrace._table import flat, ordering
from headrace._table.map import stored_copy
from token_support import IGNORED, documents_of, packed, rows_of, write_megatron

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SMALL = [[1, 2, 3], [4], [5, 6, 7, 8, 9, 10], [11, 12]]


@pytest.fixture(autouse=True)
def _restore_torchs_collation():
    yield
    default_collate_fn_map.pop(flat.Row, None)


def table_of(documents, **others):
    return hr.from_arrow(pa.table({"input_ids": documents, **others}))


def numbered(count, seed=0):
    """Documents in which no token comes twice."""
    rng, tokens = random.Random(seed), itertools.count(1)
    sizes = [rng.choice([1, 2, 3, 5, 8, 21]) for _ in range(count)]
    return [list(itertools.islice(tokens, size)) for size in sizes]


def in_batches(batches):
    rows = (zip(*(column.tolist() for column in b.values()), strict=True) for b in batches)
    names = "input_ids", "labels", "position_ids"
    return [dict(zip(names, row, strict=True)) for each in rows for row in each]


def test_the_options_by_example():
    table, x = table_of(SMALL), IGNORED
    assert rows_of(table.pack(5, pad=-1))[1:] == [
        {
            "input_ids": [6, 7, 8, 9, 10],
            "labels": [x, 7, 8, 9, 10],
            "position_ids": [0, 1, 2, 3, 4],
        },
        {
            "input_ids": [11, 12, -1, -1, -1],
            "labels": [x, 12, x, x, x],
            "position_ids": [0, 1, 0, 0, 0],
        },
    ]
    assert rows_of(table.pack(5, shift=True))[0]["labels"] == [2, 3, x, x, 6]
    assert documents_of(table.pack(5, split=False)) == [
        [1, 2, 3, 11, 12],
        [4, 10, 0, 0, 0],
        [5, 6, 7, 8, 9],
    ]
    assert {column.dtype for column in table.pack(5)[0].values()} == {np.dtype("int64")}


def random_column(rng, documents, element):
    """In chunks that are slices of larger arrays."""
    kinds = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
    if len(sizes := {len(each) for each in documents if each is not None}) == 1 and min(sizes):
        kinds = [functools.partial(pa.list_, list_size=min(sizes))]
    kind = rng.choice(kinds)(pa.type_for_alias(element))
    cuts = [0, *sorted(rng.choices(range(len(documents) + 1), k=2)), len(documents)]
    whole = pa.array(documents[:1] + documents, kind)[1:]
    return pa.chunked_array([whole[a:b] for a, b in itertools.pairwise(cuts)])


@pytest.mark.parametrize("seed", range(120))
def test_random_tables_give_the_rows_of_the_reference(seed):
    rng = random.Random(seed)
    length = rng.choice([1, 2, 5, 8, 16])
    choices = rng.choice([[3], [None, 4], [None, 0, 1, 2, 3, 5, length, 2 * length + 1]])
    sizes = rng.choices(choices, k=rng.randrange(1, 40))

    def lists(values):
        return [size if size is None else rng.choices(values, k=size) for size in sizes]

    columns = {"input_ids": lists(range(100))}
    types = {"input_ids": rng.choice(INTEGERS), "labels": "int16", "mask": "bool", "w": "float32"}
    values = {"labels": [IGNORED, 1, 2], "mask": [False, True], "w": [0.5, 2.0]}
    for name in "mask", "w":
        types[f"loss_{name}"], values[f"loss_{name}"] = types[name], values[name]
    columns |= {name: lists(values[name]) for name in values if rng.random() < 0.5}
    stored = {name: random_column(rng, columns[name], types[name]) for name in columns}
    options = {name: rng.random() < 0.5 for name in ("split", "shift", "flatten")} | {"pad": 7}
    table = hr.from_arrow(pa.table(stored)).pack(length, **options)
    assert rows_of(table) == packed(columns, length, **options)


@pytest.mark.parametrize("name", ["loss_mask", "completion_mask", "assistant_masks"])
@pytest.mark.parametrize("shift", [True, False])
def test_a_loss_mask_chooses_the_same_labels_with_any_shift(name, shift):
    table = table_of([[1, 2, 3], [4, 5, 6, 7]], **{name: [[0, 0, 1], [0, 0, 1, 1]]})
    (batch,) = hr.Loader(table.pack(4, split=False, shift=shift), 2, num_workers=0)
    assert batch["labels"][batch[name] == 1].tolist() == [3, 6, 7]


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("count", [30, 300])
def test_a_seed_only_changes_the_order_of_the_documents(split, count):
    documents = numbered(count)
    by_first = {each[0]: each for each in documents}
    ids = table_of(documents).pack(10_000, seed=5)[0]["input_ids"].tolist()
    shuffled = [by_first[token] for token in ids if token in by_first]
    assert shuffled != documents == sorted(shuffled)
    expected = packed({"input_ids": shuffled}, 16, split=split, shift=True)
    assert rows_of(table_of(documents).pack(16, split=split, shift=True, seed=5)) == expected


def test_the_rows_of_a_seed_never_change():
    """Saved states count these rows."""
    table = table_of([[n] * (1 + n * n % 7) for n in range(1, 300)])
    assert documents_of(table[:9].pack(8, seed=0)) == [
        [8, 8, 1, 1, 4, 4, 4, 5],
        [5, 5, 5, 5, 6, 6, 9, 9],
        [9, 9, 9, 2, 2, 2, 2, 2],
        [3, 3, 3, 7, 0, 0, 0, 0],
    ]
    assert documents_of(table[:9].pack(8, seed=2**64 - 1, split=False)) == [
        [5, 5, 5, 5, 5, 8, 8, 7],
        [2, 2, 2, 2, 2, 4, 4, 4],
        [1, 1, 6, 6, 0, 0, 0, 0],
        [9, 9, 9, 9, 9, 3, 3, 3],
    ]
    assert documents_of(table.pack(8, seed=1)[:2]) == [
        [291, 291, 291, 175, 228, 228, 228, 162],
        [162, 82, 82, 82, 82, 82, 169, 169],
    ]
    assert documents_of(table.pack(8, seed=1, split=False)[-2:]) == [
        [159, 159, 159, 159, 159, 291, 291, 291],
        [167, 167, 175, 280, 126, 42, 56, 182],
    ]


def test_best_fit_leaves_little_padding():
    lengths = np.random.default_rng(0).lognormal(5, 1, 20_000).astype(np.int32) + 1
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    table = table_of(pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int8)))
    assert offsets[-1] / (len(table.pack(2048, split=False)) * 2048) > 0.999


def test_lists_of_numbers_are_packed_and_other_columns_are_left_out():
    ones = [[1] * len(each) for each in SMALL]
    table = table_of(
        [[0]] * 4,
        tokens=SMALL,
        text=list("abcd"),
        labels=[0, 1, 0, 1],
        words=[["a"]] * 4,
        position_ids=ones,
        attention_mask=ones,
        loss_mask=pa.array(ones, pa.list_(pa.uint8())),
    )
    rows = table.with_fields(tokens=hr.Pad(0)).pack(5, column="tokens")
    assert rows_of(rows) == packed({"input_ids": SMALL, "loss_mask": ones}, 5)
    assert rows[0]["loss_mask"].dtype == np.uint8


def test_what_cannot_be_packed_is_refused():
    with pytest.raises(hr.DataError, match="row 1 has 1 tokens, but 2 values in column 'labels'"):
        table_of([[1], [2]], labels=[[1], [2, 3]]).pack(4)
    with pytest.raises(hr.DataError, match="'labels' holds list<item: double>"):
        table_of([[1]], labels=[[0.5]]).pack(4)
    for column in ["text"], [[0.5]], [[[1]]]:
        with pytest.raises(hr.DataError, match="needs lists of integers"):
            table_of(column).pack(4)
    padded = table_of([[1, 0]], attention_mask=[[1, 0]])
    for table in padded, padded.map(lambda rows: {"input_ids": rows["input_ids"]}):
        with pytest.raises(hr.DataError, match="have been padded"):
            len(table.pack(4))
    with pytest.raises(hr.DataError, match="row 1 of 'input_ids' has a null"):
        table_of([[1], [2, None]]).pack(4)[0]
    with pytest.raises(hr.DataError, match="does not fit in int64"):
        table_of(pa.array([[2**63]], pa.list_(pa.uint64()))).pack(4)[0]
    with pytest.raises(hr.DataError, match="already packed"):
        table_of(SMALL).pack(4).pack(8)
    with pytest.raises(ValueError, match="no column 'ids'"):
        table_of(SMALL).pack(4, column="ids")


@pytest.mark.parametrize("flatten", [False, True])
def test_a_copy_of_a_packed_table_is_not_packed_again(tmp_path, flatten):
    rows = table_of(SMALL).pack(5, flatten=flatten)
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")
    for copy in rows.cache(tmp_path / "cache"), hr.read_parquet(tmp_path / "a.parquet"):
        with pytest.raises(hr.DataError, match="restarts within a row, so the table is already"):
            len(copy.pack(10))
        assert documents_of(copy.select("input_ids")[:1].pack(5)) == [[1, 2, 3, 4, 5]]


def test_the_positions_of_whole_documents_are_replaced():
    documents = [[], *SMALL[:2], None, *SMALL[2:]]
    table = table_of(documents, position_ids=[d and list(range(len(d))) for d in documents])
    for each in table, table.map(lambda rows: {"input_ids": rows["input_ids"]}):
        assert rows_of(each[2:].pack(5)) == packed({"input_ids": SMALL[1:]}, 5)


def test_flattened_and_padded_rows_are_not_joined():
    tables = [table_of(SMALL).pack(5, flatten=each) for each in (False, True)]
    for order in tables, tables[::-1]:
        with pytest.raises(hr.DataError, match=r"flatten=True, but table \d was not"):
            hr.concat(order)


@pytest.mark.parametrize(
    "options",
    [
        {"length": 0},
        {"length": 2**24 + 1},
        {"length": 4.0},
        {"pad": None},
        {"seed": -1},
        {"split": "no"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=f"but got {next(iter(options))}="):
        table_of(SMALL).pack(**{"length": 4} | options)


@pytest.mark.parametrize("split", [True, False])
def test_a_table_without_tokens_has_no_rows(split):
    table = table_of([[], None, [1]])
    for empty in table[:2], table[:0], table.take([]), table.filter(lambda rows: [False] * 3):
        assert list(hr.Loader(empty.pack(4, split=split, seed=0), 2)) == []


@pytest.fixture(params=["memory", "tokens", "parquet", "large parquet"])
def source(request, tmp_path, monkeypatch):
    """The documents of numbered(60)."""
    if request.param == "memory":
        return table_of(numbered(60))
    if request.param == "tokens":
        return hr.read_tokens(write_megatron(tmp_path / "a", numbered(60)))
    if request.param == "large parquet":
        monkeypatch.setattr(stored_copy, "MEMORY_BYTES", 500)
    pq.write_table(pa.table({"input_ids": numbered(60)}), tmp_path / "a.parquet", row_group_size=7)
    return hr.read_parquet(tmp_path / "a.parquet")


def test_it_packs_a_table_after_any_method(source, tmp_path):
    documents = numbered(60)
    long = [each for each in documents if len(each) > 2]
    cases = [
        (source, documents),
        (source[10:20], documents[10:20]),
        (source.take([5, 50, 5]), [documents[n] for n in (5, 50, 5)]),
        (source.filter(pc.list_value_length(pc.field("input_ids")) > 2), long),
        (hr.concat([source[30:], source[:2]]), documents[30:] + documents[:2]),
        (hr.concat([source, table_of(SMALL)]), documents + SMALL),
        (source.with_columns(n=range(60)), documents),
        (
            source.map(lambda b: {"input_ids": pc.list_slice(b["input_ids"], 1)}),
            [d[1:] for d in documents],
        ),
        (source.flat_map(lambda rows: rows.take([0, 0]) if len(rows) > 60 else rows), documents),
        (source.cache(tmp_path / "cache"), documents),
    ]
    for (table, expected), split in itertools.product(cases, [True, False]):
        rows = table.pack(16, split=split)
        assert rows_of(rows) == packed({"input_ids": expected}, 16, split=split)


def test_a_packed_table_has_every_method(source, tmp_path):
    table, rows = source.pack(8), packed({"input_ids": numbered(60)}, 8)
    cached = table.cache(tmp_path / "cache")
    for same in cached, pickle.loads(pickle.dumps(table)), hr.from_arrow(pa.table(table)):
        assert rows_of(same) == rows
    assert rows_of(table.take([3, -1, 3])) == [rows[3], rows[-1], rows[3]]
    assert rows_of(table.select(["labels"])[4:6]) == [{"labels": r["labels"]} for r in rows[4:6]]
    parts = table.split([0.5, 0.5])
    assert sorted(documents_of(hr.concat(parts))) == [row["input_ids"] for row in rows]
    assert rows_of(hr.concat([table[:3], table[5:], table])[2:5]) == [rows[2], *rows[5:7]]
    assert rows_of(hr.concat([table[:2], cached[2:]])) == rows
    firsts = table.map(lambda batch: {"first": pc.list_element(batch["input_ids"], 0)})
    assert firsts[2]["first"] == rows[2]["input_ids"][0]
    assert table.with_columns(n=range(len(rows)))[3]["n"] == 3
    assert table.with_transform(lambda batch: batch["labels"])[1].tolist() == rows[1]["labels"]
    narrow = table.with_fields(input_ids=hr.Values("int16"))
    assert (narrow[0]["input_ids"].dtype, rows_of(narrow)) == (np.int16, rows)


def test_a_field_applies_to_packed_bools():
    mask = [[token % 3 == 0 for token in each] for each in numbered(9)]
    table = table_of(numbered(9), mask=mask).pack(7).with_fields(mask=hr.Values("float32"))
    assert rows_of(table) == packed({"input_ids": numbered(9), "mask": mask}, 7)


def test_every_loader_gives_each_row_once_in_the_order_of_a_table_in_memory(source):
    table, rows = source.pack(8), packed({"input_ids": numbered(60)}, 8)
    order = next(iter(hr.Loader(range(len(rows)), len(rows), shuffle=True, seed=3, num_workers=0)))
    expected = [rows[n] for n in order]
    options = {"batch_size": 4, "shuffle": True, "seed": 3}
    assert in_batches(hr.Loader(table, **options)) == expected
    assert in_batches(hr.Loader(table, threads=False, num_workers=1, **options)) == expected
    assert in_batches(hr.DataLoader(table, num_workers=2, **options)) == expected
    assert in_batches(torch.utils.data.DataLoader(table, 4, sampler=order)) == expected
    arrow = hr.Loader(table, output="arrow", **options)
    assert [row for batch in arrow for row in batch.to_pylist()] == expected
    shards = [hr.Loader(table, shard=(rank, 2), last_batch="keep", **options) for rank in (0, 1)]
    assert sorted(row["input_ids"] for each in shards for row in in_batches(each)) == [
        row["input_ids"] for row in rows
    ]
    first, second = hr.Loader(table, **options), hr.Loader(source.pack(8), **options)
    begun = in_batches(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert begun + in_batches(second) == expected


def test_new_processes_get_the_documents_that_were_planned(monkeypatch):
    def random_lengths(rows):
        return {"input_ids": [[1] * n for n in np.random.default_rng().integers(9, 999, len(rows))]}

    monkeypatch.setattr(stored_copy, "MEMORY_BYTES", 0)
    large = table_of(SMALL).map(random_lengths).pack(3)
    cut = table_of(SMALL).flat_map(random_lengths).pack(3)
    expected = documents_of(large) + documents_of(cut)
    monkeypatch.undo()
    table = hr.concat([large, cut, small := table_of(SMALL).map(random_lengths).pack(3)])
    loader = hr.Loader(table, 512, num_workers=1, multiprocessing_context="spawn")
    assert [row["input_ids"] for row in in_batches(loader)] == expected + documents_of(small)


CALLS = []


def add_labels(rows):
    CALLS.append(len(rows))
    return {"labels": rows["input_ids"]}


def test_a_map_runs_once_for_several_packings_and_not_at_all_for_their_cache(tmp_path):
    def prepare():
        return table_of(SMALL).map(add_labels).pack(4).cache(tmp_path / "cache")

    CALLS.clear()
    mapped = table_of(SMALL).map(add_labels)
    for seed in range(3):
        assert len(rows_of(mapped.pack(4, seed=seed))) == 3
    assert CALLS == [4, 4]  # the first call finds the types
    CALLS.clear()
    prepare()
    CALLS.clear()
    assert rows_of(prepare()) == packed({"input_ids": SMALL}, 4)
    assert not CALLS
    assert len(table_of(SMALL).map(add_labels).pack(3).cache(tmp_path / "cache")) == 4


def test_a_fork_does_not_make_the_table_that_a_cache_stands_for(tmp_path, monkeypatch):
    def prepare():
        return table_of(SMALL)[1:].map(add_labels).pack(1).cache(tmp_path / "cache")

    monkeypatch.setattr(ordering, "window_rows", lambda _: 1)  # as if the table were large
    CALLS.clear()
    prepare()
    CALLS.clear()
    assert len(list(torch.utils.data.DataLoader(prepare(), num_workers=1))) == 9
    assert not CALLS


FLAT = {
    "input_ids": [[1, 2, 3, 11, 12, 4, 10, 5, 6, 7, 8, 9]],
    "labels": [[IGNORED, 2, 3, IGNORED, 12, IGNORED, IGNORED, IGNORED, 6, 7, 8, 9]],
    "position_ids": [[0, 1, 2, 0, 1, 0, 0, 0, 1, 2, 3, 4]],
    "cu_seq_lens_q": [0, 3, 5, 6, 7, 12],
    "cu_seq_lens_k": [0, 3, 5, 6, 7, 12],
    "max_length_q": 5,
    "max_length_k": 5,
}


def check_flat(loader):
    (batch,) = loader
    assert {name: np.asarray(value).tolist() for name, value in batch.items()} == FLAT
    assert [str(getattr(value, "dtype", type(value)))[-5:] for value in batch.values()] == [
        *["int64"] * 3,
        *["int32"] * 2,
        *["int'>"] * 2,
    ]


def test_a_flattened_batch_is_one_row_with_flash_attentions_keys(tmp_path):
    table = table_of(SMALL).pack(5, split=False, flatten=True)
    assert table[1]["input_ids"].tolist() == [4, 10]
    tables = [
        table,
        table.cache(tmp_path / "cache"),
        hr.concat([table[:1], table.take([1, 2])]),
        table.map(lambda rows: {"labels": rows["labels"]}),
        table.with_fields(labels=hr.Values("int64")),
        table.with_transform(dict),
    ]
    for each in tables:
        check_flat(hr.Loader(each, 3))
        check_flat(hr.DataLoader(each, 3))
        check_flat(torch.utils.data.DataLoader(each, 3))
    check_flat(hr.DataLoader(table, 3, collate_fn=torch.utils.data.default_collate))
    check_flat(hr.DataLoader(torch.utils.data.Subset(table, [0, 1, 2]), 3))
    check_flat(hr.DataLoader(list(table), 3))
    check_flat(hr.Loader(tables[-1], 3, threads=False, num_workers=1))
    assert next(iter(hr.Loader(table, 3, output="arrow"))).to_pylist() == rows_of(table)


def test_flattening_joins_every_list_of_numbers_and_leaves_other_columns():
    mask = [[token % 2 == 0 for token in each] for each in SMALL]
    table = table_of(SMALL, mask=mask).pack(5, flatten=True).with_columns(n=[7, 8, 9])
    for loader in hr.DataLoader(table, 3), torch.utils.data.DataLoader(table, 3):
        (batch,) = loader
        assert torch.equal(batch["mask"], batch["input_ids"] % 2 == 0)
        assert batch["n"].tolist() == [7, 8, 9]


def test_a_column_of_only_empty_lists_adds_nothing():
    empty = hr.from_arrow(pa.table({"input_ids": [[], None, []], "labels": [[], [], []]}))
    assert len(empty.pack(4)) == len(empty.pack(4, split=False)) == 0
    both = hr.concat([empty.pack(4), hr.from_arrow({"input_ids": [[1, 2]]}).pack(4)])
    assert [row["input_ids"].tolist() for row in both] == [[1, 2, 0, 0]]
