"""Tables from the libraries that make Arrow data, each with its own choice of types."""

import datetime as dt
from decimal import Decimal

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import headrace as hr

COUNT = 50
ROWS = {
    "id": list(range(COUNT)),
    "score": [None if i % 7 == 0 else i / 4 for i in range(COUNT)],
    "flag": [i % 3 == 0 for i in range(COUNT)],
    "text": [None if i % 5 == 0 else "é" * i for i in range(COUNT)],
    "blob": [bytes(range(i)) for i in range(COUNT)],
    "tokens": [list(range(i, i + i % 4)) for i in range(COUNT)],
    "point": [{"x": i, "name": str(i)} for i in range(COUNT)],
    "time": [dt.datetime(2020, 1, 1, 0, i) for i in range(COUNT)],
    "price": [Decimal(i) / 4 for i in range(COUNT)],
    "kind": [("cat", "dog", None)[i % 3] for i in range(COUNT)],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def connect():
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=config | {"threads": 1})


def from_duckdb():
    connection = connect()
    connection.register("given", pa.table(ROWS))
    return connection.sql("SELECT * REPLACE (kind::ENUM('dog', 'cat') AS kind) FROM given")


def from_polars():
    return pl.DataFrame(ROWS).with_columns(pl.col("kind").cast(pl.Categorical))


def from_datasets():
    return datasets.Dataset.from_dict(ROWS)


def in_chunks():
    return pa.Table.from_batches(pa.table(ROWS).to_batches(7))


EVERY = range(COUNT)
PRODUCERS = {
    "pyarrow table": (in_chunks, EVERY),
    "pyarrow reader": (lambda: in_chunks().to_reader(), EVERY),
    "pyarrow batch": (lambda: pa.record_batch(ROWS)[3:40], EVERY[3:40]),
    "pyarrow structs": (lambda: pa.record_batch(ROWS).to_struct_array()[3:40], EVERY[3:40]),
    "pandas": (lambda: pd.DataFrame(ROWS).astype({"kind": "category"})[3:], EVERY[3:]),
    "pandas with a step": (lambda: pd.DataFrame(ROWS)[::-2], EVERY[::-2]),
    "pandas on Arrow": (lambda: in_chunks().to_pandas(types_mapper=pd.ArrowDtype), EVERY),
    "Polars": (from_polars, EVERY),
    "Polars slices": (
        lambda: pl.concat([from_polars()[31:], from_polars()[3:9]], rechunk=False),
        [*EVERY[31:], *EVERY[3:9]],
    ),
    "DuckDB": (from_duckdb, EVERY),
    "DuckDB filtered": (lambda: from_duckdb().filter("id % 2 = 1"), EVERY[1::2]),
    "datasets": (from_datasets, EVERY),
    "datasets range": (lambda: from_datasets().select(range(5, 20)), EVERY[5:20]),
    "datasets selected": (lambda: from_datasets().select([9, 2, 9, 40]), [9, 2, 9, 40]),
    "datasets filtered": (lambda: from_datasets().filter(lambda row: row["flag"]), EVERY[::3]),
}


def assert_rows(data, ids):
    table = hr.from_arrow(data).with_fields(kind=hr.Codes())
    kinds = [*table.categories("kind"), None]
    found = []
    for batch in hr.Loader(table, 8, num_workers=2):
        rows = batch["id"].tolist()
        wanted = {name: [column[i] for i in rows] for name, column in ROWS.items()}
        np.testing.assert_array_equal(batch["score"], np.array(wanted["score"], float))
        assert batch["flag"].tolist() == wanted["flag"]
        assert (batch["text"], batch["blob"]) == (wanted["text"], wanted["blob"])
        assert [each.tolist() for each in batch["tokens"]] == wanted["tokens"]
        assert batch["point"]["x"].tolist() == rows
        assert batch["point"]["name"] == list(map(str, rows))
        assert batch["time"].astype("M8[s]").tolist() == wanted["time"]
        assert batch["price"].tolist() == wanted["price"]
        assert [kinds[code] for code in batch["kind"]] == wanted["kind"]
        found += rows
    assert found == list(ids)


@pytest.mark.parametrize("name", PRODUCERS)
def test_every_producer_gives_the_same_rows(name):
    make, ids = PRODUCERS[name]
    assert_rows(make(), ids)


def test_a_shuffled_dataset_from_disk_keeps_its_own_order(tmp_path):
    from_datasets().save_to_disk(tmp_path, num_shards=3)
    dataset = datasets.load_from_disk(tmp_path).shuffle(seed=0).select(range(4, 30))
    assert_rows(dataset, dataset["id"])


def test_the_features_of_datasets_come_as_their_storage():
    features = {
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "grid": datasets.Array2D((2, 2), "int16"),
        "vector": datasets.List(datasets.Value("float32"), length=2),
    }
    columns = {"label": ["yes"], "grid": [[[1, 2], [3, 4]]], "vector": [[0.5, 1]]}
    dataset = datasets.Dataset.from_dict(columns, datasets.Features(features))
    (batch,) = hr.Loader(hr.from_arrow(dataset))
    assert (batch["label"].tolist(), batch["vector"].tolist()) == ([1], [[0.5, 1]])
    assert np.array(batch["grid"]).tolist() == columns["grid"]


def test_the_types_of_polars_alone_are_read():
    frame = pl.DataFrame(
        [
            pl.Series("vector", [[1, 2], [3, 4]], pl.Array(pl.Float32, 2)),
            pl.Series("size", ["L", "S"], pl.Enum(["S", "M", "L"])),
            pl.Series("nothing", [None, None]),
            pl.Series("tags", [["a"], ["b", "a"]], pl.List(pl.Categorical)),
        ]
    )
    table = hr.from_arrow(frame).with_fields(tags=hr.Values())
    (batch,) = hr.Loader(table, 2)
    assert batch["vector"].tolist() == [[1, 2], [3, 4]]
    assert (batch["size"].tolist(), table.categories("size")) == ([2, 0], ["S", "M", "L"])
    assert (batch["nothing"], batch["tags"]) == ([None, None], [["a"], ["b", "a"]])


def test_the_types_of_duckdb_alone_are_read_or_refused_by_name():
    query = connect().sql(
        "SELECT 9007199254740993::HUGEINT AS huge, [1, 2]::FLOAT[2] AS vector,"
        " MAP {'a': 1} AS pairs, INTERVAL 1 MONTH AS span"
    )
    table = hr.from_arrow(query).with_fields(huge=hr.Values("int64"))
    with pytest.raises(hr.DataError, match="column 'span': it holds intervals"):
        table[0]
    row = table.select(["huge", "vector", "pairs"])[0]
    assert (row["huge"], row["vector"].tolist()) == (2**53 + 1, [1, 2])
    assert (row["pairs"]["key"], row["pairs"]["value"].tolist()) == (["a"], [1])


def test_an_arrow_batch_goes_back_to_each_library():
    table = hr.from_arrow(pa.table(ROWS)).select(["id", "text", "tokens", "flag"])
    (batch,) = hr.Loader(table, COUNT, output="arrow")
    wanted = {name: ROWS[name] for name in batch.schema.names}
    assert pl.DataFrame(batch).to_dict(as_series=False) == wanted
    assert connect().from_arrow(batch).fetchall() == list(zip(*wanted.values(), strict=True))
    assert batch.to_pandas()["id"].tolist() == wanted["id"]
