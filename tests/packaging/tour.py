"""A user's program, with types and without torch, that reaches each part of the extension."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr


class Numbers:
    def __iter__(self) -> Iterator[int]:
        return iter(hr.shard_iterable(range(40)))


def collate(**options: Any) -> None:
    samples = [{"x": np.full(20000, n), "ids": [n] * (n + 1), "pet": "cat"} for n in range(4)]
    fields = hr.collate({"ids": hr.Pad(-1), "pet": hr.Codes(["dog", "cat"])})
    first, second = hr.Loader(samples, 2, collate_fn=fields, **options)
    assert first["ids"].tolist() == [[0, -1], [1, 1]]
    assert first["pet"].tolist() == [1, 1]
    assert second["x"].sum() == 5 * 20000


def stream(**options: Any) -> None:
    assert sorted(np.concatenate(list(hr.Loader(Numbers(), 4, **options)))) == list(range(40))


def resume(**options: Any) -> None:
    loader, later = (hr.Loader(range(40), 4, shuffle=True, seed=1, **options) for _ in range(2))
    batches = iter(loader)
    next(batches)
    later.load_state_dict(loader.state_dict())
    assert np.array_equal(list(later), list(batches))
    stats: hr.Stats = loader.stats()
    assert stats.rows == 40


def read_table(**options: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = pa.table({"n": range(40), "text": [str(n) for n in range(40)]})
        pq.write_table(rows, f"{folder}/rows.parquet", row_group_size=8)
        tables: list[hr.Table] = [hr.from_arrow(rows), hr.read_parquet(folder)]
        for table in tables:
            [batch] = hr.Loader(table, 40, shuffle=True, **options)
            assert sorted(batch["n"]) == list(range(40))
            assert batch["text"] == [str(n) for n in batch["n"]]


if __name__ == "__main__":
    for part in (collate, stream, resume, read_table):
        part(num_workers=0)
        part(num_workers=2)
        part(num_workers=1, threads=True)
