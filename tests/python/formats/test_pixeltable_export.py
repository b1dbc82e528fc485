"""Pixeltable's exports, as folders. Pixeltable itself is among the integration tests."""

import datetime
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from image_support import encode, noise


def export(folder, kind, values, query="Query", **details):
    """Of one column, "c", with a file for each row."""
    types = {"c": {"_classname": f"{kind}Type", "nullable": True, **details}}
    (folder / ".pixeltable.column_types.json").write_text(json.dumps(types))
    (folder / ".pixeltable.json").write_text(json.dumps({"_classname": query}))
    whole = pa.table({"c": values})
    for row in range(len(whole)):
        pq.write_table(whole[row : row + 1], folder / f"part-{row:05}.parquet")
    return folder


def column(table, **options):
    (batch,) = hr.Loader(table, 100, **options)
    return batch["c"]


def test_timestamps_are_seconds(tmp_path):
    times = [datetime.datetime(year, 2, 3, 4, 5, 6, 7, datetime.UTC) for year in (1900, 2026)]
    seconds = column(hr.read_pixeltable(export(tmp_path, "Timestamp", [*times, None])))
    np.testing.assert_array_equal(seconds, [*(time.timestamp() for time in times), np.nan])


def test_dates_are_ordinals_in_a_cache_too(tmp_path):
    days = [datetime.date.min, datetime.date(2026, 2, 3)]
    table = hr.read_pixeltable(export(tmp_path, "Date", days))
    for each in (table, table.cache(tmp_path / "cache.arrow")):
        assert column(each).tolist() == [day.toordinal() for day in days]


OBJECTS = [{"a": None, "b": [1.5, None]}, None, {"a": 2**62, "b": []}]
TEXTS = list(map(json.dumps, OBJECTS))


@pytest.mark.parametrize(
    ("query", "stored", "expected"),
    [("Query", OBJECTS, OBJECTS), ("DataFrame", TEXTS, OBJECTS), ("Query", TEXTS, TEXTS)],
    ids=["structs", "older", "strings"],
)
def test_json_is_the_python_object(tmp_path, anywhere, query, stored, expected):
    table = hr.read_pixeltable(export(tmp_path, "Json", stored, query))
    assert column(table, **anywhere) == [row["c"] for row in table] == expected


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_ragged_arrays_have_their_shape_and_type(tmp_path, output):
    values = pa.array([[[1, 2], [3, 4]], [], None], pa.list_(pa.list_(pa.int16())))
    table = hr.read_pixeltable(
        export(tmp_path, "Array", values, shape=[None, 2], numpy_dtype="int16")
    )
    full, empty, null = column(table, output=output)
    assert (full.tolist(), tuple(empty.shape), null) == ([[1, 2], [3, 4]], (0, 2), None)
    assert str(full.dtype).endswith("int16")


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_images_keep_their_mode_and_are_stacked_if_alike(tmp_path, output):
    images = [noise(4, 3, "L"), noise(4, 3, "L", seed=1), noise(2, 5, "RGBA")]
    folder = export(tmp_path, "Image", [*map(encode, images), None])
    grey = column(hr.read_pixeltable(folder, "np").take([0, 1]), output=output)
    assert grey.tolist() == np.stack(images[:2]).tolist()
    *planes, null = column(hr.read_pixeltable(folder), output=output)
    assert null is None
    for ours, image in zip(planes, images, strict=True):
        np.testing.assert_array_equal(
            ours, np.atleast_3d(image).transpose(2, 0, 1) / np.float32(255)
        )


def test_a_transform_gets_decoded_values_and_no_field_gives_the_stored_ones(tmp_path):
    table = hr.read_pixeltable(export(tmp_path, "UUID", pa.array([bytes(15) + b"\7"], pa.uuid())))
    assert column(table.take([0]).with_transform(lambda b: {"c": b["c"][0].int}).select("c")) == 7
    assert column(table.with_fields(c=None)) == [bytes(15) + b"\7"]
    assert column(table, output="arrow").to_pylist() == [bytes(15) + b"\7"]


def test_an_export_of_no_rows_has_its_columns(tmp_path):
    table = hr.read_pixeltable(export(tmp_path, "Date", []))
    assert (len(table), table.schema) == (0, pa.schema({"c": pa.int64()}))


def test_what_is_no_export_is_refused(tmp_path):
    with pytest.raises(TypeError, match="table or query"):
        hr.read_pixeltable(3)
    with pytest.raises(ValueError, match="image_format"):
        hr.read_pixeltable(tmp_path, "pil")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        hr.read_pixeltable(tmp_path / "nowhere")
    with pytest.raises(hr.DataError, match="read_parquet"):
        hr.read_pixeltable(tmp_path)
    for text in ("{", "[]", '{"c": {}}'):
        (tmp_path / ".pixeltable.column_types.json").write_text(text)
        with pytest.raises(hr.DataError, match="column_types"):
            hr.read_pixeltable(tmp_path)
