"""Arrow IPC files and streams: mapped where they can be, and otherwise decoded as needed."""

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._formats import file_columns, sequential
from headrace._formats.arrow import ipc
from headrace._formats.dataset import with_shared_categories
from headrace._io import finder
from headrace._io.files import File, for_each, sources_of
from headrace._table import sparse, var
from headrace._table.storage import (
    CHUNK_BYTES,
    Memory,
    Resident,
    Storage,
    part_containing,
    starts_of,
)
from headrace._table.table import Table

Chosen = Sequence[str] | None


def _map_file(file: File) -> tuple[pa.Schema, list[pa.RecordBatch]] | None:
    """Its batches with rows; None if they would be copies, as compressed ones are."""
    with pa.memory_map(file.name) as opened:
        whole = opened.read_buffer()
    reader = ipc.Reader(pa.BufferReader(whole))
    batches: list[pa.RecordBatch] = []
    for batch in filter(len, reader.batches()):
        if not batches and not ipc.lies_in(batch, whole):
            return None
        batches.append(batch)
    return reader.schema, batches


def _map_files(files: Sequence[File], chosen: Chosen) -> Memory | None:
    columns, found = file_columns.FileColumns(files, chosen), []
    for file in files:
        if not (mapped := file.attempt(functools.partial(_map_file, file))):
            return None
        columns.add(file, mapped[0], sum(map(len, mapped[1])))
        found += [(file, batch) for batch in mapped[1]]
    schema = columns.schema()
    batches = [
        batch if batch.schema == schema else file_columns.conform(batch, len(batch), file, schema)
        for file, batch in found
    ]
    return Memory(pa.Table.from_batches(batches, schema))


class MappedFiles(Storage):
    """They are mapped again after pickling."""

    def __init__(self, files: Sequence[File], chosen: Chosen, memory: Memory) -> None:
        super().__init__(memory.schema, memory.starts)
        self._files, self._chosen = files, chosen
        self._memo["memory"] = memory

    def _memory(self) -> Memory:
        memory = self._once("memory", lambda: _map_files(self._files, self._chosen))
        assert memory is not None  # the files are unchanged, so they can be mapped again
        return memory

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self._memory().read(number, names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._memory().row_bytes(names)

    def sources(self) -> list[Any]:
        return [*sources_of(self._files), *(self._chosen or ())]

    def resident(self, names: Sequence[str]) -> Resident:
        return self._memory().resident(names)


class _Survey(NamedTuple):
    schema: pa.Schema
    can_seek: bool
    rows: list[int]  # in each chunk
    ends: list[int]  # the number of the batch after each chunk
    row_bytes: dict[str, float]


def _survey(opened: pa.NativeFile) -> _Survey:
    """Gathers batches into chunks. To count their rows, it decodes only one column."""
    reader = ipc.Reader(opened)
    first = next(filter(len, reader.batches()), None)
    if first is None:
        return _Survey(reader.schema, reader.can_seek, [], [], {})
    sizes = [column.get_total_buffer_size() / len(first) for column in first.columns]
    row_bytes = dict(zip(first.schema.names, sizes, strict=True))
    step, rows, ends = CHUNK_BYTES / max(sum(sizes), 1), [0], [0]
    narrowest = [int(np.argmin(sizes))] if sizes else []
    for number, batch in enumerate(ipc.Reader(opened, narrowest).batches()):
        if len(batch) and rows[-1] and rows[-1] + len(batch) > step:
            rows.append(0)
            ends.append(0)
        rows[-1], ends[-1] = rows[-1] + len(batch), number + 1
    return _Survey(reader.schema, reader.can_seek, rows, ends, row_bytes)


class DecodedFiles(Storage):
    """Compressed or remote. A chunk is a run of batches; those of a stream come only in turn."""

    def __init__(self, files: Sequence[File], chosen: Chosen) -> None:
        self._files, self._chosen = files, chosen
        self._ends: list[list[int]] = []
        self._can_seek: list[bool] = []
        self._totals: dict[str, float] = collections.defaultdict(float)
        columns, rows, is_block = file_columns.FileColumns(files, chosen), [], []
        scans = for_each(files, lambda n: files[n].read(_survey))
        for file, found in zip(files, scans, strict=True):
            columns.add(file, found.schema, sum(found.rows))
            rows += found.rows
            is_block += [found.can_seek or n == 0 for n in range(len(found.rows))]
            self._ends.append(found.ends)
            self._can_seek.append(found.can_seek)
            for name, size in found.row_bytes.items():
                self._totals[name] += size * sum(found.rows)
        self._first_chunks = starts_of(list(map(len, self._ends)))
        starts = starts_of(rows)
        super().__init__(columns.schema(), starts, starts[:-1][np.array(is_block, bool)])

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        which = part_containing(self._first_chunks, number)
        file, ends = self._files[which], self._ends[which]
        piece = number - int(self._first_chunks[which])
        if self._can_seek[which]:
            batches = range(ends[piece - 1] if piece else 0, ends[piece])
            data = file.read(
                lambda opened: pa.Table.from_batches(_reader(opened, names).batches(batches))
            )
        else:
            decode = functools.partial(_pieces, file, ends, names)
            sequence = sequential.ChunkSequence(file, (which, *names), len(ends), decode)
            data = sequential.read(self._memo, sequence, piece)
        rows = self.chunk_length(number)
        return file_columns.conform(data, rows, file, self.schema_of(names))

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._totals[n] / len(self) if n in self._totals else 8 for n in names)

    def sources(self) -> list[Any]:
        return [*sources_of(self._files), *(self._chosen or ())]


def _reader(opened: pa.NativeFile, names: Sequence[str]) -> ipc.Reader:
    stored, wanted = ipc.Reader(opened).schema.names, set(names)
    return ipc.Reader(opened, [n for n, name in enumerate(stored) if name in wanted] or [0])


def _pieces(file: File, ends: Sequence[int], names: Sequence[str]) -> Iterator[pa.Table]:
    with file.open() as opened:
        parts, lasts = [], {end - 1 for end in ends}
        for number, batch in enumerate(_reader(opened, names).batches()):
            parts.append(batch)
            if number in lasts:
                yield sequential.move_to_table(parts)


def _open(chosen: Chosen, files: Sequence[File]) -> Storage:
    chosen = chosen or files[0].columns
    memory = _map_files(files, chosen) if all(file.is_local for file in files) else None
    return DecodedFiles(files, chosen) if memory is None else MappedFiles(files, chosen, memory)


def read_arrow(
    path: finder.Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of Arrow IPC files or streams, such as Feather's and those of Hugging Face datasets.

    Local, uncompressed files are mapped, and must not be written to while the table is in use.

    Args:
        path: A file, folder, glob or URL, or a list of them. Folders below it that are named
            ``key=value`` give columns.
        columns: The only ones to read. By default those that a saved Dataset has chosen, or all.
        split: Which to read, such as "train", where the files have several; "all" joins them.
        storage_options: For ``s3://``, the arguments of ``pyarrow.fs.S3FileSystem``.
    """
    make = functools.partial(_open, file_columns.chosen_columns(columns))
    dataset = finder.Dataset(path, finder.ARROW, split, storage_options)
    files, storage = dataset.files, with_shared_categories(make(dataset.files), dataset, make)
    if not any(map(sparse.width_of, storage.schema.types)):
        return Table(storage)
    genes = [
        file.read(lambda opened: var.from_metadata(ipc.Reader(opened).schema)) for file in files
    ]
    var.check_same(genes)
    return Table(storage, _var=genes[0])
