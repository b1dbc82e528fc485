"""What Hugging Face's datasets knows of its data is kept, from a Dataset and from its files."""

import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pytest
from datasets import ClassLabel, List

import headrace as hr
from support import each

NAMES = ["zebra", "ant", "moth"]
FEATURES = datasets.Features(
    label=ClassLabel(names=NAMES),
    tags=List(ClassLabel(names=["O", "B"])),
    box={"kind": ClassLabel(names=["b", "a"]), "x": datasets.Value("int8")},
    grid=datasets.Array2D((2, 3), "float32"),
    frames=datasets.Array3D((None, 1, 2), "int16"),
    tool=datasets.Json(),
)
ROWS = {
    "label": [2, 0, -1, 2],
    "tags": [[1], [], [0, 1], [1]],
    "box": [{"kind": n % 2, "x": n} for n in range(4)],
    "grid": np.arange(24).reshape(4, 2, 3),
    "frames": [np.full((n + 1, 1, 2), n) for n in range(4)],
    "tool": [{"a": 1}, {"b": [2.5]}, None, [1, "x"]],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture
def data():
    return datasets.Dataset.from_dict(ROWS, FEATURES)


def saved(data, folder):
    data.save_to_disk(folder / "saved", num_shards=2)
    return hr.read_arrow(folder / "saved")


def as_parquet(data, folder):
    data.to_parquet(folder / "a.parquet")
    return hr.read_parquet(folder / "a.parquet")


@each(
    "read",
    {
        "a Dataset": lambda data, _: hr.from_arrow(data),
        "saved": saved,
        "Parquet": as_parquet,
        "a cache": lambda data, folder: as_parquet(data, folder).cache(folder / "cache.arrow"),
        "joined": lambda data, _: hr.concat([hr.from_arrow(data.shard(2, n)) for n in range(2)]),
        "pickled": lambda data, _: pickle.loads(pickle.dumps(hr.from_arrow(data))),
    },
)
def test_class_names_shapes_and_json_are_kept(data, tmp_path, read):
    table = read(data, tmp_path)
    names = [table.take([0]).categories(name) for name in ("label", "tags", "box.kind")]
    assert names == [NAMES, ["O", "B"], ["b", "a"]]
    (batch,) = hr.DataLoader(table, 4)
    assert batch["label"].tolist() == ROWS["label"]
    assert batch["grid"].shape == (4, 2, 3)
    np.testing.assert_array_equal(batch["grid"], ROWS["grid"])
    assert [tuple(each.shape) for each in batch["frames"]] == [(n + 1, 1, 2) for n in range(4)]
    assert json.dumps(batch["tool"]) == json.dumps(ROWS["tool"])


def test_tables_with_other_class_names_are_not_joined(data):
    other = data.cast_column("label", ClassLabel(names=NAMES[::-1]))
    with pytest.raises(hr.DataError, match=r"'label' .* classes \['moth'.* classes \['zebra'"):
        hr.concat([hr.from_arrow(data), hr.from_arrow(other)])


def test_a_column_that_is_replaced_loses_its_class_names(data):
    assert hr.from_arrow(data).with_columns(label=[7] * 4).categories("label") == [7]


@pytest.mark.parametrize("others", [False, True])
def test_the_chosen_columns_are_those_of_the_dataset(data, tmp_path, others):
    data.set_format("numpy", ["grid", "label"], output_all_columns=others)
    for table in (hr.from_arrow(data), saved(data, tmp_path)):
        assert table[0].keys() == data[0].keys()
    assert hr.read_arrow(tmp_path / "saved", ["tags"]).schema.names == ["tags"]


def test_a_transform_or_a_dict_of_splits_is_refused(data):
    with pytest.raises(TypeError, match=r"transform.*with_format\(None\)"):
        hr.from_arrow(data.with_transform(dict))
    assert len(hr.from_arrow(data.with_transform(dict).with_format(None))) == 4
    with pytest.raises(TypeError, match=r"one split.*\['train', 'test'\]"):
        hr.from_arrow(data.train_test_split(1))


def test_a_folder_that_was_saved_to_twice_has_what_datasets_loads(tmp_path):
    def part(*values):
        return datasets.Dataset.from_dict({"x": values})

    datasets.DatasetDict(train=part(1, 2), old=part(3)).save_to_disk(
        tmp_path, num_shards={"train": 2, "old": 1}
    )
    datasets.DatasetDict(train=part(4, 5, 6), held=part(7)).save_to_disk(tmp_path)
    loaded = datasets.load_from_disk(tmp_path)
    for split, rows in loaded.items():
        rows.map(dict)  # which leaves a file beside them
        assert pa.table(hr.read_arrow(tmp_path, split=split))["x"].to_pylist() == list(rows["x"])
    assert len(hr.read_arrow(tmp_path, split="all")) == 4


@each(
    "names",
    {
        "shards": [
            "data/train-00000-of-00002",
            "data/train-00001-of-00002",
            "data/x-00000-of-00001",
        ],
        "folders": ["train/a", "train/b/c", "val/a", "testing/a"],
        "files": ["my_train_1", "my_train_2", "dev", "eval-0"],
    },
)
def test_the_splits_of_a_folder_are_those_that_datasets_loads(tmp_path, names):
    for number, name in enumerate(names):
        datasets.Dataset.from_dict({"x": [number]}).to_parquet(tmp_path / "hub" / f"{name}.parquet")
    loaded = datasets.load_dataset(str(tmp_path / "hub"), cache_dir=tmp_path / "cache")
    assert len(loaded) > 1
    for split, rows in loaded.items():
        table = hr.read_parquet(tmp_path / "hub", split=split)
        assert pa.table(table)["x"].to_pylist() == list(rows["x"])


def test_a_mapped_dataset_pickles_by_location(tmp_path):
    datasets.Dataset.from_dict({"x": range(100_000)}).save_to_disk(tmp_path)
    pickled = pickle.dumps(hr.from_arrow(datasets.load_from_disk(tmp_path)))
    assert len(pickled) < 50_000
    assert pickle.loads(pickled)[99_999] == {"x": 99_999}
