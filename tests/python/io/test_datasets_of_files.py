"""Which files are a dataset, for every reader: splits, manifests, shards and partitions."""

import json
import lzma
import pickle

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import headrace as hr
from support import each


def write_jsonl(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def write_h5ad(table, path):
    obs = table.to_pandas().rename(index=str)
    var = pd.DataFrame(index=pd.Index(["a", "b"], object))
    anndata.AnnData(np.ones((len(obs), 2), np.float32), obs, var).write_h5ad(path)


def read_h5ad(path, **options):
    return hr.read_h5ad(path, obs=["id"], **options)


class Files:
    def __init__(self, root, suffix, write, read):
        self.root, self.suffix, self._write, self.read = root, suffix, write, read

    def write(self, name, **columns):
        path = self.root / f"{name}.{self.suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._write(pa.table(columns), path)
        return path

    def numbered(self, *names):
        return [self.write(name, id=[number]) for number, name in enumerate(names)]

    def column(self, path="", name="id", **options):
        table = self.read(path if isinstance(path, list) else self.root / path, **options)
        return pa.table(table.select([name]))[name].to_pylist()


FORMATS = {
    "parquet": (pq.write_table, hr.read_parquet),
    "arrow": (pa.feather.write_feather, hr.read_arrow),
    "jsonl": (write_jsonl, hr.read_jsonl),
    "csv": (pa.csv.write_csv, hr.read_csv),
    "h5ad": (write_h5ad, read_h5ad),
}


@pytest.fixture(params=FORMATS)
def files(request, tmp_path):
    return Files(tmp_path, request.param, *FORMATS[request.param])


@pytest.fixture
def parquet(tmp_path):
    return Files(tmp_path, "parquet", *FORMATS["parquet"])


@pytest.fixture
def arrow(tmp_path):
    return Files(tmp_path, "arrow", *FORMATS["arrow"])


def test_every_reader_keeps_splits_apart(files):
    files.numbered("test", "train", "val")
    with pytest.raises(hr.DataError, match=r"splits: 'test' .*'train' .*'val' .*split="):
        files.column()
    assert files.column(split="train") == [1]
    assert files.column(split="validation") == files.column(split="val") == [2]
    assert files.column(split="all") == [0, 1, 2]
    with pytest.raises(hr.DataError, match=r"no split 'extra'; it has \['test', 'train', 'val'\]"):
        files.column(split="extra")


@each(
    "names",
    {
        "the Hub": ("data/train-00000-of-00001", "data/test-00000-of-00001"),
        "folders": ("train/0000", "test/0000"),
        "folders with years": ("train2017/a", "test2017/a"),
        "capitals": ("Train/a", "Test/a"),
        "words in names": ("c4-train.00000-of-00001", "c4-test.00000-of-00001"),
        "a partition": ("split=train/a", "split=test/a"),
        "a folder that has both": ("training_data/train", "training_data/test"),
        "two words": ("eval_train", "eval_test"),
        "a word within a split's folder": ("train/dev_notes", "test/a"),
    },
)
def test_splits_are_told_by_the_usual_names(parquet, names):
    parquet.numbered(*names)
    for path in ("", "**/*.parquet"):
        with pytest.raises(hr.DataError, match="several splits"):
            parquet.column(path)
        assert (parquet.column(path, split="train"), parquet.column(path, split="test")) == (
            [0],
            [1],
        )


def test_words_that_only_contain_the_name_of_a_split_are_none(parquet):
    parquet.numbered("contest", "env=dev/a", "env=test/a", "latest", "strain")
    assert parquet.column() == parquet.column(split="train") == [0, 1, 2, 3, 4]
    with pytest.raises(hr.DataError, match="no split 'test'"):
        parquet.column(split="test")


def test_any_other_file_beside_a_split_is_not_joined_to_it_or_lost(parquet):
    parquet.numbered("extra", "test_sft-00000-of-00001", "train", "unsupervised-00000-of-00001")
    found = [parquet.column(split=name) for name in ("other", "test_sft", "train", "unsupervised")]
    assert found == [[0], [1], [2], [3]]


def test_dev_and_validation_are_two_splits(parquet):
    parquet.numbered("dev", "validation")
    assert (parquet.column(split="dev"), parquet.column(split="validation")) == ([0], [1])


def test_a_list_joins_the_splits_that_it_names_or_gives_the_chosen_one(parquet):
    paths = parquet.numbered("train/a", "test/a")
    for listed in (paths, [path.parent for path in paths]):
        assert (parquet.column(listed), parquet.column(listed, split="test")) == ([0, 1], [1])
    with pytest.raises(hr.DataError, match="no split 'train'"):
        parquet.column("test", split="train")


@pytest.mark.parametrize("form", [pa.array, lambda words: pa.array(words).dictionary_encode()])
def test_splits_share_their_categories(parquet, form):
    words = {"train": ["b", "c", "a"], "test": ["d", "c"]}
    for split, values in words.items():
        parquet.write(split, id=range(len(values)), y=form(values))
    parquet.write("validation", id=[0])
    found = []
    for split, values in words.items():
        table = hr.read_parquet(parquet.root, split=split).with_fields(y=hr.Codes())
        cached = table.cache(parquet.root / f"{split}.arrow")
        for same in (table, pickle.loads(pickle.dumps(table)), pickle.loads(pickle.dumps(cached))):
            found.append(same.categories("y"))
            assert [found[-1][row["y"]] for row in same] == values
    found.append(hr.read_parquet(parquet.root, split="all").categories("y"))
    assert sorted(found[0]) == ["a", "b", "c", "d"]
    assert found == found[:1] * len(found)


def test_another_split_is_opened_only_for_categories(parquet):
    parquet.write("train", y=["a"])
    parquet.write("test", y=["b"]).write_bytes(b"PAR1")
    table = hr.read_parquet(parquet.root, split="train")
    assert table[0] == {"y": "a"}
    with pytest.raises(hr.DataError, match=r"test\.parquet.*hr\.Codes"):
        table.categories("y")


@each("numbers", {"from 0": (0, 1, 2), "from 1": (1, 2, 3)})
@pytest.mark.parametrize("lost", range(3))
def test_a_missing_shard_is_noticed(parquet, numbers, lost):
    paths = parquet.numbered(*(f"train-{number:05}-of-00003" for number in numbers))
    assert parquet.column() == [0, 1, 2]
    paths.pop(lost).unlink()
    for path in ("", "train-*", "**"):
        with pytest.raises(hr.DataError, match=r"-of-00003\.parquet is missing: there are 2 of 3"):
            parquet.column(path)
    assert len(parquet.column(paths)) == 2


def test_only_the_shards_that_are_asked_for_must_be_there(files):
    files.numbered("test-1-of-2", "train-0-of-3", "train-1-of-3", "val-0-of-1")
    assert files.column(split="val") == [3]
    assert files.column("train-[01]-*") == [1, 2]
    with pytest.raises(hr.DataError, match="train-2-of-3"):
        files.column(split="train")


def test_shards_of_two_versions_and_empty_ones_are_refused(parquet):
    paths = parquet.numbered("a-0-of-1", "a-0-of-2", "a-1-of-2")
    with pytest.raises(hr.DataError, match="two versions"):
        parquet.column()
    assert parquet.column("*-of-2.*") == [1, 2]
    paths[2].write_bytes(b"")
    with pytest.raises(hr.DataError, match=r"a-1-of-2\.parquet: it has no bytes"):
        parquet.column("*-of-2.*")


def save_state(folder, *names, **state):
    listed = [{"filename": f"{name}.arrow"} for name in names]
    (folder / "state.json").write_text(json.dumps({"_data_files": listed, **state}))


def test_a_saved_dataset_has_the_shards_of_its_manifest_in_that_order(arrow):
    paths = arrow.numbered("a", "b", "old", "cache-0123456789abcdef")
    save_state(arrow.root, "b", "a")
    assert arrow.column() == arrow.column("*.arrow") == [1, 0]
    paths[0].unlink()
    with pytest.raises(hr.DataError, match=r"a\.arrow is missing or empty, but state\.json"):
        arrow.column()
    (arrow.root / "state.json").write_text("{")
    with pytest.raises(hr.DataError, match=r"manifest .*state\.json"):
        arrow.column()


def test_a_saved_dict_has_the_splits_of_its_manifest(arrow):
    for path in arrow.numbered("first/a", "second/a", "train/a"):
        save_state(path.parent, "a")
    (arrow.root / "dataset_dict.json").write_text('{"splits": ["first", "second"]}')
    assert (arrow.column(split="second"), arrow.column(split="all")) == ([1], [0, 1])
    with pytest.raises(hr.DataError, match="several splits"):
        arrow.column()


def write_card(folder, *configs):
    (folder / "README.md").write_text(
        f"---\nlicense: mit\nconfigs: {json.dumps(configs)}\n---\n# A"
    )


def config(name, **splits):
    return {"config_name": name, "data_files": [{"split": s, "path": p} for s, p in splits.items()]}


def test_a_dataset_card_names_the_files_of_each_split(parquet):
    paths = parquet.numbered("a/one", "a/two", "a/old/one", "b/three", "sample/one")
    splits = {"train": ["b/three.parquet", "a/t*"], "held": "a/o*", "absent": "c/*"}
    write_card(parquet.root, config("small", train="sample/*"), config("default", **splits))
    assert (parquet.column(split="train"), parquet.column(split="held")) == ([3, 1], [0])
    paths[3].unlink()
    with pytest.raises(hr.DataError, match=r"also lists 'b/three\.parquet'"):
        parquet.column(split="train")


def test_configurations_are_not_joined(parquet):
    paths = parquet.numbered("cola/train", "rte/train")
    write_card(
        parquet.root, config("cola", train="cola/*"), {"config_name": "rte", "data_dir": "rte"}
    )
    with pytest.raises(hr.DataError, match=r"several datasets.*'cola'.*'rte'"):
        parquet.column(split="train")
    assert parquet.column("cola") == [0]
    paths[0].unlink()
    assert parquet.column() == [1]


@each(
    "case",
    {
        "Delta": ("_delta_log/00000000000000000000.json", "k=1"),
        "Iceberg": ("metadata/00001-abc.metadata.json", "data/k=1"),
        "Hudi": (".hoodie/hoodie.properties", "k=1"),
        "Spark stream": ("_spark_metadata/0", "k=1"),
    },
)
def test_a_table_with_a_log_is_refused_by_name(parquet, case, request):
    log, folder = parquet.root / "t" / case[0], f"t/{case[1]}"
    paths = parquet.numbered(f"{folder}/a")
    log.parent.mkdir()
    log.write_text("{}")
    for path in ("", "t", folder, "t/**/*.parquet", f"{folder}/*.parquet"):
        with pytest.raises(hr.DataError, match=f"t is .*{request.node.callspec.id}"):
            parquet.column(path)
    assert parquet.column(paths) == [0]


def test_sidecars_are_left_out_and_unknown_ones_are_refused(tmp_path):
    write_jsonl(pa.table({"id": [0]}), tmp_path / "a.jsonl")
    write_jsonl(pa.table({"id": [1]}), tmp_path / "b.json")
    write_jsonl(pa.table({"id": [2]}), tmp_path / "part-00000")
    for name in ("dataset_info.json", "state.json", "config.json", "a.meta.json", "LICENSE"):
        (tmp_path / name).write_text('{"id": 9}')
    assert [row["id"] for row in hr.read_jsonl(tmp_path)] == [0, 1, 2]
    (tmp_path / "notes.json").write_text('{"author": "x"}')
    with pytest.raises(hr.DataError, match=r"notes\.json has the columns \['author'\]"):
        hr.read_jsonl(tmp_path)


def test_every_reader_has_partition_columns_for_folders_and_lists(files):
    paths = files.numbered("code=007/_n=1/a", "code=7/_n=-2/a")
    for path in ("", "*/*/*", paths, [one.parent for one in paths]):
        assert files.column(path, "code") == ["007", "7"]
        assert files.column(path, "_n") == [1, -2]
    assert files.column(paths[:1], "code") == ["007"]


def test_a_key_has_one_type_in_all_splits(parquet):
    parquet.numbered("train/code=007/a", "test/code=7/a")
    assert parquet.column(name="code", split="test") == ["7"]


def test_partitions_that_pandas_wrote_have_its_values(tmp_path):
    frame = pd.DataFrame({"id": [0, 1, 2], "k": ["a b", "x/y=z", "é%"], "n": [-1, 0, 2**40]})
    frame.to_parquet(tmp_path, partition_cols=["k", "n"])
    found = pa.table(hr.read_parquet(tmp_path)).sort_by("id")
    assert found.to_pydict() == frame.to_dict("list")


def test_a_dataset_card_names_the_splits_of_a_part_too(parquet):
    parquet.numbered("data/fit", "data/holdout")
    write_card(parquet.root, config("default", train="data/fit*", test="data/holdout*"))
    for path in ("data", "data/*.parquet", "**/*.parquet"):
        assert parquet.column(path, split="train") == [0]
    write_card(parquet.root, config("a", train="data/fit*"), config("b", train="data/holdout*"))
    with pytest.raises(hr.DataError, match="several datasets"):
        parquet.column("**/*.parquet")


def test_a_card_that_cannot_be_read_has_a_way_out(parquet):
    parquet.numbered("a")
    (parquet.root / "README.md").write_text("---\ntitle: a: b\nconfigs: []\n---")
    with pytest.raises(hr.DataError, match=r"(?s)header of .*README\.md.*pass a glob"):
        parquet.column()
    assert parquet.column("*.parquet") == [0]


def test_the_cache_of_load_dataset_has_the_splits_of_its_description(arrow):
    arrow.numbered("en/x-train_gen", "en/x-train_sft-00000-of-00001", "fr/x-train_sft")
    for name in ("en", "fr"):
        (arrow.root / name / "dataset_info.json").write_text(
            '{"splits": {"train_gen": {}, "train_sft": {}}}'
        )
    assert arrow.column("en", split="train_sft") == [1]
    with pytest.raises(hr.DataError, match="two datasets"):
        arrow.column(split="train_sft")


def test_revisions_and_uploads_of_the_same_data_are_not_joined(parquet):
    parquet.numbered("datasets--o--n/snapshots/a/train", "datasets--o--n/snapshots/b/train")
    with pytest.raises(hr.DataError, match="versions or copies"):
        parquet.column("datasets--o--n/snapshots", split="train")
    assert parquet.column("datasets--o--n/snapshots/b") == [1]
    parquet.numbered(*(f"data/part-00000-of-00001-{digit * 16}" for digit in "ab"))
    with pytest.raises(hr.DataError, match="two versions"):
        parquet.column("data")
    assert parquet.column("data/*-a*", split="train") == [0]


def lower(batch):
    return {"y": [word.lower() for word in batch["y"].to_pylist()]}


def test_a_column_that_map_makes_has_the_categories_of_all_splits(parquet):
    parquet.write("train", y=["A", "b"], id=[0, 1])
    parquet.write("test", y=["B", "C"])
    for split in ("train", "test"):
        table = hr.read_parquet(parquet.root, split=split).select(["y"]).map(lower)
        assert table.categories("y") == ["a", "b", "c"]


def test_splits_with_other_class_names_are_refused(tmp_path):
    for split, names in {"train": ["cat", "dog"], "test": ["dog"]}.items():
        info = {"info": {"features": {"y": {"_type": "ClassLabel", "names": names}}}}
        table = pa.table({"y": [0]}, metadata={"huggingface": json.dumps(info)})
        pq.write_table(table, tmp_path / f"{split}.parquet")
    with pytest.raises(hr.DataError, match=r"other class names in .*test\.parquet"):
        hr.read_parquet(tmp_path, split="train")


def test_text_in_xz_is_read_and_an_archive_is_not_passed_over(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 0}')
    (tmp_path / "b.jsonl.xz").write_bytes(lzma.compress(b'{"id": 1}'))
    assert [row["id"] for row in hr.read_jsonl(tmp_path)] == [0, 1]
    (tmp_path / "b.jsonl.xz").write_bytes(b"not xz, or cut short")
    with pytest.raises(hr.DataError, match=r"cannot read .*b\.jsonl\.xz"):
        hr.read_jsonl(tmp_path)
    (tmp_path / "c.jsonl.zip").write_bytes(b"PK")
    with pytest.raises(hr.DataError, match="ZIP archive"):
        hr.read_jsonl(tmp_path)


@pytest.mark.parametrize(
    "read", [hr.read_parquet, hr.read_arrow, hr.read_jsonl, hr.read_tar, hr.read_anndata]
)
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("version https://git-lfs.github.com/spec/v1\nsize 5\n", "a pointer of Git LFS"),
        ("<!DOCTYPE html>\n<html>Sign in</html>\n", "a web page"),
    ],
    ids=["pointer", "page"],
)
def test_a_failed_download_is_called_what_it_is(tmp_path, read, text, kind):
    (tmp_path / "data").write_text(text)
    with pytest.raises(hr.DataError, match=f"data.* {kind}"):
        read(tmp_path / "data")


def test_a_cache_is_not_an_h5ad_file(tmp_path):
    hr.from_arrow({"id": [1]}).cache(tmp_path / "cells.arrow")
    with pytest.raises(hr.DataError, match=r"cells\.arrow: it is not an h5ad file.* read_arrow"):
        hr.read_anndata(tmp_path / "cells.arrow")
