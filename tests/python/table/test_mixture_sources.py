"""The columns, fields and categories of a mixture's sources, and every kind of table as one."""

import collections
import itertools

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import h5ad_support
import headrace as hr
import tar_support
from headrace._table import ordering
from headrace._table.chunk_reader import ChunkReader
from image_support import encode, noise
from mixture_support import epoch_of, joined, ranks, source, state_of, steps_of
from support import assert_same
from token_support import write_megatron


def table(**columns):
    return hr.from_arrow(pa.table(columns))


def whole(dataset, **options):
    (batch,) = hr.Loader(dataset, len(dataset), **{"num_workers": 0} | options)
    return batch


def as_concatenated(mixture, sizes, batch):
    """The position of each of an unshuffled batch's rows, among those of all sources in turn."""
    firsts = np.cumsum([0, *sizes])
    counters = [itertools.count() for _ in mixture.categories("source")]
    return [firsts[code] + next(counters[code]) for code in np.asarray(batch["source"])]


def assorted(rows, seed):
    rng = np.random.default_rng(seed)

    def some(make, kind):
        return pa.array([None if rng.random() < 0.2 else make(n) for n in range(rows)], kind)

    point = pa.struct({"x": pa.float32(), "tag": pa.string()})
    return pa.table(
        {
            "real": some(lambda _: rng.random(), pa.float64()),
            "flag": rng.random(rows) < 0.5,
            "text": some(lambda n: "é" * (n % 4), pa.string()),
            "when": pa.array(rng.integers(0, 10**9, rows), pa.timestamp("ms")),
            "nested": some(
                lambda n: [[seed] * k for k in range(n % 3)], pa.list_(pa.list_(pa.int8()))
            ),
            "pair": pa.array([[n, seed] for n in range(rows)], pa.list_(pa.int16(), 2)),
            "point": some(lambda n: {"x": n, "tag": str(seed)}, point),
            "points": some(lambda n: [{"x": n, "tag": None}] * (n % 3), pa.list_(point)),
            "map": some(lambda n: [("k", n)], pa.map_(pa.string(), pa.int64())),
            "padded": some(lambda n: [seed] * (n % 3 + seed), pa.list_(pa.int32())),
        }
    )


@pytest.mark.parametrize("output", ["numpy", "torch", "arrow"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_is_what_one_table_of_the_same_rows_gives(output, side):
    data = [assorted(rows, seed) for seed, rows in enumerate([30, 9, 17])]
    data[1] = data[1].select(data[1].column_names[::-1])
    pad = hr.Pad(-1, side=side, multiple_of=2, mask="mask", lengths="lengths")
    parts = [hr.from_arrow(each).with_fields(padded=pad) for each in data]
    mixture = hr.mix(dict(zip("abc", parts, strict=True)))
    batch = whole(mixture, output=output)
    expected = whole(
        hr.concat(parts).take(as_concatenated(mixture, map(len, parts), batch)), output=output
    )
    if output == "arrow":
        batch.validate(full=True)
        assert batch.drop_columns("source").equals(expected)
    else:
        assert list(batch) == [*expected, "source"]
        assert_same({name: batch[name] for name in expected}, expected)


def test_each_source_keeps_its_own_fills_conversions_and_padding():
    short = table(x=pa.array([None], pa.int8()), ids=pa.array([[1]], pa.list_(pa.uint16())))
    long = table(x=[np.nan], ids=[[2, 3, 4, 5]])
    mixture = hr.mix(
        {
            "short": short.with_fields(
                x=hr.Values("float32", 7), ids=hr.Pad(9, side="left", dtype="int64")
            ),
            "long": long.with_fields(x=hr.Values("float32", 8), ids=hr.Pad(0, max_length=3)),
        }
    )
    batch = whole(mixture)
    order = np.argsort(batch["source"])
    assert batch["x"][order].tolist() == [7, 8]
    assert batch["ids"][order].tolist() == [[9, 9, 1], [2, 3, 4]]


def test_only_the_padded_axis_is_widened():
    def spectra(bins, frames):
        column = pa.array([[[1.0] * frames] * bins], pa.list_(pa.list_(pa.float32())))
        return table(x=column).with_fields(x=hr.Pad(0, axis=1))

    batch = whole(hr.mix({"a": spectra(2, 1), "b": spectra(2, 3), "c": spectra(0, 0)}))
    assert batch["x"][np.argsort(batch["source"])].tolist() == [
        [[1, 0, 0]] * 2,
        [[1, 1, 1]] * 2,
        [[0, 0, 0]] * 2,
    ]
    with pytest.raises(hr.DataError, match=r"column 'x': along an axis that is not padded"):
        whole(hr.mix({"a": spectra(2, 3), "b": spectra(3, 3)}))


def test_images_get_their_own_sources_augmentations_anew_in_each_pass(anywhere):
    images = table(image=[encode(noise(24, 24))])
    fields = {
        "plain": hr.Image(8),
        "a": hr.Image(8, crop=hr.RandomCrop()),
        "b": hr.Image(8, crop=hr.RandomCrop()),
    }
    mixture = hr.mix(
        {name: images.with_fields(image=each) for name, each in fields.items()}, rows=12
    )
    batch = whole(mixture, seed=1)
    found = [{each.tobytes() for each in batch["image"][batch["source"] == n]} for n in range(3)]
    assert [*map(len, found), len(set.union(*found))] == [1, 4, 4, 9]
    assert found[0] == {whole(images.with_fields(image=fields["plain"]))["image"].tobytes()}
    for collate_fn in (None, hr.collate({})):
        thirds = hr.Loader(mixture, 4, seed=1, collate_fn=collate_fn, **anywhere)
        np.testing.assert_array_equal(
            np.concatenate([each["image"] for each in thirds]), batch["image"]
        )


def test_a_bad_row_is_named_by_its_source_or_skipped():
    good, bad = encode(noise(4, 4)), b"no image"
    field = hr.Image(4)
    parts = {
        "a": table(image=[good] * 3, id=[0, 1, 2]),
        "b": table(image=[good, bad, good], id=[3, 4, 5]),
    }
    mixture = hr.mix({name: each.with_fields(image=field) for name, each in parts.items()})
    with pytest.raises(hr.DataError, match="source 'b': column 'image', row 1"):
        whole(mixture)
    loader = hr.Loader(mixture, 6, on_error="skip", num_workers=1)
    (batch,) = loader
    assert sorted(zip(batch["id"], batch["source"], strict=True)) == [
        (0, 0),
        (1, 0),
        (2, 0),
        (3, 1),
        (5, 1),
    ]
    assert loader.stats().skipped == [("b", 1)]
    assert len(list(hr.Loader(mixture, 1, on_error="skip", num_workers=0))) == 5


def test_tables_without_fields_name_and_skip_bad_rows_too():
    mixture = hr.mix({"a": table(x=[0, 1]), "b": table(x=[None, 3])})
    with pytest.raises(hr.DataError, match="source 'b': column 'x', row 0: it is null"):
        whole(mixture)
    batch = whole(mixture, on_error="skip")
    assert sorted(zip(batch["x"], batch["source"], strict=True)) == [(0, 0), (1, 0), (3, 1)]


def words(*values, field=None, dictionary=True):
    column = pa.array(values).dictionary_encode() if dictionary else pa.array(values)
    return table(word=column, text=pa.array(values)).with_fields(word=field)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (words("owl", "ant"), words("elk", "owl")),
        (words("owl", "ant"), words("owl", "elk", field=hr.Codes(), dictionary=False)),
        (words("owl", field=hr.Codes({"owl": 4})), words("elk", field=hr.Codes({"elk": 2}))),
    ],
    ids=["dictionaries", "codes", "given"],
)
def test_a_code_means_the_same_in_every_source(first, second):
    mixture = hr.mix({"b": first, "a": second})
    batch, names = whole(mixture), mixture.categories("word")
    assert [names[code] for code in batch["word"]] == batch["text"]
    assert hr.mix({"a": second, "b": first}).categories("word") == names
    assert mixture.categories("source") == ["b", "a"]


def test_joined_categories_keep_nulls_nans_and_lists():
    def part(values):
        fields = {"x": hr.Codes(), "many": hr.Pad(-5, of=hr.Codes())}
        x = pa.array(values, pa.float64())
        return table(x=x, many=[[f"{each}"] for each in values]).with_fields(**fields)

    parts = {"a": [2.0, np.nan], "b": [np.nan, 1.0, None], "c": [None]}
    mixture = hr.mix({name: part(values) for name, values in parts.items()})
    batch, numbers, texts = whole(mixture), mixture.categories("x"), mixture.categories("many")
    assert numbers == [2.0, 1.0]
    found = zip(batch["x"].tolist(), (texts[code] for (code,) in batch["many"]), strict=True)
    assert set(found) == {(0, "2.0"), (1, "1.0"), (-1, "nan"), (-1, "None")}


def test_each_source_encodes_only_its_own_categories():
    """Otherwise the time and the memory are quadratic in the number of sources."""
    mixture = hr.mix({f"{n:02}": words(f"{n}", "all") for n in range(20)})
    assert mixture.categories("word") == ["0", "all", *map(str, range(1, 20))]
    assert {len(t._fields["word"].categories) for t in mixture._agreeing_tables().values()} == {2}


def test_the_classes_of_image_folders_are_merged(tmp_path):
    for folder, name in [("a", "cat"), ("a", "dog"), ("b", "ant"), ("b", "cat")]:
        (tmp_path / folder / name).mkdir(parents=True)
        PIL.Image.new("RGB", (2, 2), (ord(name[0]),) * 3).save(tmp_path / folder / name / "0.png")
    mixture = hr.mix({name: hr.read_images(tmp_path / name) for name in "ab"})
    batch, names = whole(mixture), mixture.categories("label")
    assert [ord(names[code][0]) for code in batch["label"]] == [
        each[0, 0, 0] for each in batch["image"]
    ]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            table(x=[1]),
            table(x=[1], y=[2]),
            "source 'b' has the column 'y', and source 'a' does not",
        ),
        (table(x=[1]), table(y=[2]), "source 'a' has the column 'x', and source 'b' does not"),
        (
            table(x=[1]),
            table(x=[1.0]),
            "column 'x': source 'a' gives int64, and source 'b' gives float64",
        ),
        (
            table(x=[{"m": [1]}]),
            table(x=[{"m": ["1"]}]),
            "column 'x': member 'm': .* lists of int64",
        ),
        (
            table(x=[[1]]),
            table(x=[[1]]).with_fields(x=hr.Pad(0)),
            "'b' gives padded lists of int64",
        ),
        (
            table(x=np.zeros(1, "M8[s]")),
            table(x=np.zeros(1, "M8[ms]")),
            "column 'x' in different forms",
        ),
        (table(x=["1"]), table(x=["1"]).with_fields(x=hr.Json()), "column 'x' in different forms"),
        (
            table(x=[1]),
            table(x=[1]).with_fields(x=hr.Pad(0)),
            "source 'b': column 'x': it holds no",
        ),
        (table(source=["c4"]), table(source=["c4"]), "source 'a' has a column named 'source'"),
        (
            table(x=[1]),
            table(x=[1]).with_transform(dict),
            "'a' and source 'b' have different transforms",
        ),
        (
            words("owl").select("word"),
            table(word=[0]),
            "codes in source 'a', and plain values in source 'b'",
        ),
        (
            words("owl"),
            words("owl", field=hr.Codes(["ant", "owl"])),
            "the codes of source 'b' mean other",
        ),
    ],
)
def test_sources_that_conflict_are_refused_by_name(first, second, message):
    with pytest.raises(hr.DataError, match=message):
        whole(hr.mix({"a": first, "b": second}))


def doubled(batch):
    return batch | {"x": 2 * batch["x"]}


def test_the_sources_transform_and_then_the_mixtures_apply_to_each_batch(anywhere):
    parts = {name: table(x=[value]).with_transform(doubled) for name, value in [("a", 1), ("b", 5)]}
    mixture = hr.mix(parts).with_transform(lambda batch: batch["x"] + batch["source"])
    assert sorted(whole(mixture, seed=0, **anywhere)) == [2, 11]


@pytest.mark.parametrize("flatten", [False, True])
def test_packed_corpora_of_different_token_types_mix(tmp_path, flatten):
    rng, parts = np.random.default_rng(0), {}
    for dtype in ("uint16", "int32"):
        documents = [rng.integers(1, 99, n).tolist() for n in rng.integers(1, 12, 9)]
        parts[dtype] = hr.read_tokens(write_megatron(tmp_path / dtype, documents, dtype))
    packed = {name: each.pack(8, split=False, flatten=flatten) for name, each in parts.items()}
    batch = whole(mixture := hr.mix(packed))
    rows = as_concatenated(mixture, map(len, packed.values()), batch)
    del batch["source"]
    assert_same(batch, whole(hr.concat(packed.values()).take(rows)))
    assert ("cu_seq_lens_q" in batch) == flatten
    with pytest.raises(
        hr.DataError, match="only one of source 'a' and source 'b' is packed with flatten"
    ):
        whole(hr.mix({"a": packed["int32"], "b": parts["int32"].pack(8, flatten=not flatten)}))


@pytest.mark.parametrize("flatten", [False, True])
def test_shifted_labels_do_not_join_others(tmp_path, flatten):
    documents = table(input_ids=[[1, 2, 3]])
    plain = documents.pack(2, flatten=flatten)
    shifted = documents.pack(2, shift=True, flatten=flatten).cache(tmp_path / "cache")[1:]
    with pytest.raises(hr.DataError, match="source 'b' is packed with shift=True, and source 'a'"):
        whole(hr.mix({"a": plain, "b": shifted}))
    with pytest.raises(hr.DataError, match="table 0 is packed with shift=True, and table 1"):
        hr.concat([shifted, plain])
    whole(hr.mix({"a": plain.select("input_ids"), "b": shifted.select("input_ids")}))


@pytest.mark.parametrize(
    "field",
    [hr.Dense(), hr.Sparse(), hr.Ranks(np.arange(1, 24))],
    ids=lambda each: type(each).__name__,
)
def test_cells_mix_if_they_have_the_same_genes(tmp_path, field):
    def cells(name, rows, columns=23):
        matrix = scipy.sparse.csr_matrix(h5ad_support.counts(rows, columns, seed=rows))
        path = h5ad_support.write_by_hand(tmp_path / f"{name}.h5ad", matrix)
        return hr.read_h5ad(path).select("X")

    parts = {name: cells(name, rows).with_fields(X=field) for name, rows in [("a", 150), ("b", 70)]}
    batch = whole(mixture := hr.mix(parts), num_workers=2)
    expected = whole(hr.concat(parts.values()).take(as_concatenated(mixture, [150, 70], batch)))
    np.testing.assert_array_equal(*(h5ad_support.as_dense(each["X"]) for each in (batch, expected)))
    assert mixture.var.equals(parts["a"].var)
    with pytest.raises(hr.DataError, match="source 'c' has other genes than source 'a'"):
        whole(hr.mix(parts | {"c": cells("c", 9, 22)}))


def parquet(folder, name, rows, group=20):
    pq.write_table(pa.table(source(name, rows)), folder / f"{name}.parquet", row_group_size=group)
    return hr.read_parquet(folder / f"{name}.parquet")


def as_numbered(batch):
    return {"name": ["tar"] * len(batch), "id": batch["cls"]}


@pytest.mark.parametrize("shuffle", [False, True, hr.Blocks(5, 30)])
def test_every_kind_of_table_gives_each_row_once_a_pass(tmp_path, anywhere, shuffle):
    parts = {
        "memory": source("memory", 30),
        "cache": source("cache", 40).cache(tmp_path / "cache.arrow"),
        "parquet": parquet(tmp_path, "parquet", 130),
        "scattered": parquet(tmp_path, "scattered", 50, 5).take(np.arange(50) * 13 % 50),
        "tar": hr.read_tar(tar_support.write_shards(tmp_path, [9, 16]))
        .map(as_numbered)
        .select(["name", "id"]),
        "empty": parquet(tmp_path, "empty", 0),
    }
    loaders = ranks(hr.mix(parts), 2, 9, shuffle=shuffle, **{"threads": False} | anywhere)
    expected = sorted((name, row) for name, each in parts.items() for row in range(len(each)))
    assert sorted(joined(epoch_of(loaders))) == sorted(joined(epoch_of(loaders))) == expected


@pytest.fixture
def reads(monkeypatch):
    """How often each chunk is read. A window is 8 chunks, as for large ones."""
    counts, read = collections.Counter(), ChunkReader.__call__

    def counting(self, pairs, iterator):
        chunk = read(self, pairs, iterator)
        counts[chunk["name"][0].as_py(), chunk["id"][0].as_py()] += 1
        return chunk

    monkeypatch.setattr(ChunkReader, "__call__", counting)
    monkeypatch.setattr(ordering, "WINDOW_BYTES", 1)
    return counts


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "options", [{"num_workers": 2}, {"collate_fn": list}], ids=["planned", "collate_fn"]
)
def test_a_rank_decodes_each_chunk_once_a_pass_however_small_its_weight(
    tmp_path, reads, shuffle, options
):
    parts = {
        "often": source("often", 100),
        "rare": parquet(tmp_path, "rare", 410),
        "some": parquet(tmp_path, "some", 4100, 100),
    }
    mixture = hr.mix(parts, {"often": 39, "rare": 1, "some": 10}, rows=410 * 50)
    collections.deque(ranks(mixture, 3, 16, shuffle=shuffle, **options)[1], 0)
    assert len(reads) > 55
    assert set(reads.values()) == {1}


def test_many_chunked_sources_share_the_memory_for_windows_and_a_state_keeps_each(tmp_path, reads):
    chunked = parquet(tmp_path, "a", 800)
    few, many = hr.mix({"0": chunked}), hr.mix({str(n): chunked for n in range(32)})
    assert {each[-1] for each in state_of(ranks(many, 1, 8))["sources"]} == {40}
    expected = steps_of(ranks(few, 1, 8), 20)
    first = ranks(few, 1, 8)
    assert steps_of(first, 5) == expected[:5]
    only_first = hr.mix(
        dict.fromkeys(map(str, range(32)), chunked), {str(n): n == 0 for n in range(32)}
    )
    assert steps_of(ranks(only_first, 2, 4, state_of(first)), 15) == expected[5:]
    with pytest.raises(hr.DataError, match="source '0' was read in other chunks"):
        ranks(hr.mix({"0": source("a", 800)}), 1, 8, state_of(first))


def test_a_chunk_that_cannot_be_read_fails_only_the_batches_that_need_it(tmp_path):
    def fail_in_second_chunk(batch):
        if batch["id"][0].as_py() == 20:
            raise KeyError("the second chunk")
        return {"id": batch["id"]}

    parts = {"a": source("a", 60), "b": parquet(tmp_path, "b", 60).map(fail_in_second_chunk)}
    batches = iter(hr.Loader(hr.mix(parts), 40, num_workers=2))
    assert len(next(batches)["id"]) == 40
    with pytest.raises(KeyError, match="the second chunk"):
        next(batches)
    assert len(next(batches)["id"]) == 40
