"""read_pixeltable, against Pixeltable itself."""

import pickle
import uuid

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from jobs.with_pixeltable import ROWS

import headrace as hr
from processes import is_alive

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def job(launch):
    return launch("-m", "jobs.with_pixeltable")


@pytest.fixture(scope="module")
def everything(job):
    return job["everything"][0]


@pytest.fixture(scope="module")
def theirs(everything):
    return {row["id"]: row for row in everything["theirs"]}


def assert_equal(ours, theirs, name):
    if isinstance(ours, torch.Tensor):
        ours = ours.numpy()
    if isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, name, strict=True)
        assert ours.flags.writeable, name
    else:
        ours = ours.item() if isinstance(ours, np.generic | np.ndarray) else ours
        assert (type(ours), ours) == (type(theirs), theirs), name


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_pickled_table_has_pixeltables_values_for_every_type(everything, tmp_path, is_cached):
    table = pickle.loads(everything["ours"])
    table = table.cache(tmp_path / "cache.arrow") if is_cached else table
    assert len(table) == ROWS
    for ours, theirs in zip(table, everything["theirs"], strict=True):
        assert list(ours) == list(theirs)
        for name in theirs:
            assert_equal(ours[name], theirs[name], name)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "threads": False}])
def test_a_shuffled_epoch_has_every_row_once(everything, theirs, workers):
    table, seen = hr.read_pixeltable(everything["export"], "np"), []
    for batch in hr.DataLoader(table, 5, shuffle=True, seed=1, **workers):
        assert batch["photo"].shape[1:] == (4, 6, 3)
        for place, number in enumerate(batch["id"].tolist()):
            seen.append(number)
            for name, value in theirs[number].items():
                assert_equal(batch[name][place], value, name)
    assert list(range(ROWS)) == sorted(seen) != seen


def test_images_for_pytorch_are_planes_of_floats(everything, theirs):
    (batch,) = hr.DataLoader(hr.read_pixeltable(str(everything["export"])), ROWS)
    for name in ("photo", "drawing"):
        for number, image in zip(batch["id"].tolist(), batch[name], strict=True):
            pixels = torch.from_numpy(np.atleast_3d(theirs[number][name]))
            assert torch.equal(image, pixels.permute(2, 0, 1).to(torch.float32).div(255))


def test_ranks_share_the_rows_out(everything):
    table = hr.read_pixeltable(everything["export"]).select(["id"])
    shares = [list(hr.Loader(table, 6, shuffle=True, seed=1, shard=(rank, 2))) for rank in (0, 1)]
    assert sorted(number for (batch,) in shares for number in batch["id"]) == list(range(ROWS))


@pytest.mark.parametrize("kind", [hr.DataLoader, torch.utils.data.DataLoader])
def test_one_row_or_none_is_enough_for_two_workers(job, kind):
    names = ["id", "photo", "time"]
    (batch,) = kind(job["queries"][0]["one"].select(names), 4, num_workers=2)
    assert (batch["id"].tolist(), batch["photo"].shape) == ([1], (1, 3, 4, 6))
    assert list(kind(job["queries"][0]["none"], 4, num_workers=2)) == []


def test_a_query_can_be_read_by_several_at_once_and_follows_its_table(job):
    (found,) = job["queries"]
    assert found["at once"] == [list(range(ROWS))[::-1]] * 3
    assert found["changed"] == [2, 1, 0]


def test_nulls_are_none_or_nan_or_what_a_field_says(job):
    (table,) = job["nulls"]
    with pytest.raises(hr.DataError, match="'n'"):
        table[1]
    (batch,) = hr.DataLoader(table.with_fields(n=hr.Values(fill=-1), day=hr.Values(fill=0)), 2)
    assert (batch["n"].tolist(), batch["time"].isnan().tolist()) == ([5, -1], [False, True])
    assert [batch[name][1] for name in ("photo", "record", "uid", "ragged")] == [None] * 4
    assert (batch["photo"][0].shape, batch["uid"][0]) == ((3, 4, 6), uuid.UUID(int=1 << 100))
    assert torch.equal(batch["ragged"][0], torch.ones((3, 2), dtype=torch.int32))


def test_no_database_server_is_left(job):
    (pid,) = job["server"]
    assert not (psutil.pid_exists(pid) and is_alive(psutil.Process(pid)))


def test_a_damaged_image_names_its_column_and_its_row(everything):
    table = hr.read_pixeltable(everything["export"]).select(["id", "photo"])
    files = pa.table(table)["photo"].to_pylist()
    table = table.with_columns(photo=[files[0][:-200], *files[1:]])
    with pytest.raises(hr.DataError, match="column 'photo', row 0"):
        list(hr.Loader(table, 4))
