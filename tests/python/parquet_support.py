"""Small Parquet files, and ways to see how much of them is read."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace._formats.parquet import reader as parquet


def numbered(first, end, width=8):
    """Rows with their number, and random floats that no encoding can shrink."""
    floats = np.random.default_rng(first).random((end - first) * width, np.float32)
    return pa.table(
        {"id": np.arange(first, end), "x": pa.FixedSizeListArray.from_arrays(floats, width)}
    )


def write(path, table, group=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = table if isinstance(table, pa.Table) else pa.table(table)
    pq.write_table(table, path, row_group_size=group, **options)
    return path


def write_parts(folder, files, rows, group, width=8):
    """Paths of files with that many rows each, which are numbered throughout."""
    return [
        write(
            folder / f"part-{n:03}.parquet",
            numbered(n * rows, (n + 1) * rows, width),
            group,
            use_dictionary=False,
        )
        for n in range(files)
    ]


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def read_chunks(table):
    """Not through its Arrow stream, which would turn our errors into pyarrow's."""
    storage = table._storage
    return [storage.read(number, table.schema.names) for number in range(storage.n_chunks)]


def _bytes_read():
    with open("/proc/self/io") as counts:
        return int(counts.readline().split()[1])


@contextlib.contextmanager
def counting_bytes():
    """Gives a list that afterwards holds what all of this process's threads have read."""
    count, before = [], _bytes_read()
    yield count
    count.append(_bytes_read() - before)


def watch_reads(monkeypatch):
    """A list that grows by the number of each chunk that has been read."""
    numbers, read = [], parquet.ParquetFiles.read
    read_together = parquet.ParquetFiles._read_together

    def watched(self, number, names):
        batch = read(self, number, names)
        numbers.append(number)
        return batch

    def watched_together(self, places, names):
        data = read_together(self, places, names)
        numbers.extend(place.number for place in places)
        return data

    monkeypatch.setattr(parquet.ParquetFiles, "read", watched)
    monkeypatch.setattr(parquet.ParquetFiles, "_read_together", watched_together)
    return numbers
