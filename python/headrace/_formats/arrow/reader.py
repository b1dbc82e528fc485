"""Arrow IPC files and streams. They are memory-mapped if possible, and otherwise decoded on use."""

import collections
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._formats import file_columns
from headrace._formats.arrow import ipc
from headrace._formats.arrow.layout import Layout
from headrace._formats.dataset import with_shared_categories
from headrace._formats.file_chunks import Chunks, FileChunks, blocks_of
from headrace._io import finder
from headrace._io.files import File, Spans, map_files, sources_of
from headrace._table import sparse, var
from headrace._table.by_location import Call, Packed
from headrace._table.storage import CHUNK_BYTES, Memory, Storage
from headrace._table.table import Table

Chosen = Sequence[str] | None


def _map_file(file: File) -> tuple[pa.Schema, list[pa.RecordBatch]] | None:
    """Returns the schema and the nonempty batches, or None if they are copies, as if compressed."""
    with pa.memory_map(file.name) as opened:
        whole = opened.read_buffer()
    reader = ipc.Reader(pa.BufferReader(whole))
    batches: list[pa.RecordBatch] = []
    for batch in filter(len, reader.batches()):
        if not batches and not ipc.is_within(batch, whole):
            return None
        batches.append(batch)
    return reader.schema, batches


def _map_files(files: Sequence[File], chosen: Chosen) -> pa.Table | None:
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
    return pa.Table.from_batches(batches, schema)


class MappedFiles(Memory):
    """Memory-mapped files. After unpickling, they are mapped again on first use."""

    def __init__(self, files: Sequence[File], chosen: Chosen, table: pa.Table) -> None:
        super().__init__(table)
        self._files, self._chosen = files, chosen

    def __getstate__(self) -> dict[str, Any]:
        table = Packed(Call(_map_files, self._files, self._chosen))
        return vars(self) | {"_memo": {}, "table": table}

    def sources(self) -> list[Any]:
        return [*sources_of(self._files), *(self._chosen or ())]


class _FileMetadata(NamedTuple):
    schema: pa.Schema
    can_seek: bool
    rows: list[int]  # in each chunk
    ends: list[int]  # the number of the batch after each chunk
    row_bytes: dict[str, float]
    layout: Layout | None = None  # of a remote file that is not a stream


def _scan_metadata(file: File, opened: pa.NativeFile) -> _FileMetadata:
    """Groups a file's batches into chunks. Of a stream, it decodes one column to count the rows."""
    reader = ipc.Reader(opened)
    layout = Layout(file, opened, reader.schema) if reader.can_seek else None
    first = next(filter(len, reader.batches()), None)
    if first is None:
        return _FileMetadata(reader.schema, reader.can_seek, [], [], {})
    sizes = [column.get_total_buffer_size() / len(first) for column in first.columns]
    row_bytes = dict(zip(first.schema.names, sizes, strict=True))
    step, rows, ends = CHUNK_BYTES / max(sum(sizes), 1), [0], [0]
    narrowest = [int(np.argmin(sizes))] if sizes else []
    counts = layout.rows if layout else map(len, ipc.Reader(opened, narrowest).batches())
    for number, count in enumerate(counts):
        if count and rows[-1] and rows[-1] + count > step:
            rows.append(0)
            ends.append(0)
        rows[-1], ends[-1] = rows[-1] + count, number + 1
    kept = None if file.is_local else layout
    return _FileMetadata(reader.schema, reader.can_seek, rows, ends, row_bytes, kept)


class DecodedFiles(FileChunks[pa.Table]):
    """Compressed or remote files. A chunk is a run of batches. A stream is decoded in order."""

    def __init__(self, files: Sequence[File], chosen: Chosen) -> None:
        self._chosen = chosen
        totals: dict[str, float] = collections.defaultdict(float)
        self._batches: list[range] = []  # of each chunk, numbered within its file
        self._layouts: list[Layout | None] = []
        self._names: list[list[str]] = []  # of each file's columns
        columns, layout = file_columns.FileColumns(files, chosen), []
        scans = map_files(
            files, lambda n: files[n].read(functools.partial(_scan_metadata, files[n]))
        )
        for file, found in zip(files, scans, strict=True):
            columns.add(file, found.schema, sum(found.rows))
            self._layouts.append(found.layout)
            names = found.schema.names
            self._names.append(self._names[-1] if self._names[-1:] == [names] else names)
            layout.append(blocks_of(found.rows, can_seek=found.can_seek))
            self._batches += itertools.starmap(range, itertools.pairwise([0, *found.ends]))
            for name, size in found.row_bytes.items():
                totals[name] += size * sum(found.rows)
        super().__init__(columns.schema(), files, layout)
        self._row_bytes = {name: size / len(self) for name, size in totals.items()}

    def _spans(self, which: int, block: int, names: Sequence[str]) -> Spans:
        layout, batches = self._layouts[which], self._batches[self._first_chunks[block]]
        return layout.spans(batches, names) if layout else [(0, self._files[which].size)]

    def _decode(self, which: int, block: int, names: Sequence[str]) -> Chunks[pa.Table]:
        runs, wanted = [self._batches[number] for number in self._chunks_of(block)], set(names)
        with self._files[which].open(self._spans(which, block, names)) as opened:
            stored = self._names[which]
            columns = [number for number, name in enumerate(stored) if name in wanted] or [0]
            yield from ipc.Reader(opened, columns).tables(runs)

    def sources(self) -> list[Any]:
        return [*sources_of(self._files), *(self._chosen or ())]


def _open(chosen: Chosen, files: Sequence[File]) -> Storage:
    chosen = chosen or files[0].columns
    table = _map_files(files, chosen) if all(file.is_local for file in files) else None
    return DecodedFiles(files, chosen) if table is None else MappedFiles(files, chosen, table)


def read_arrow(
    path: finder.Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of Arrow IPC files or streams, such as Feather's and those of Hugging Face datasets.

    Local, uncompressed files are mapped, and must not be written to while the table is in use.

    Args:
        path: A file, folder, glob or URL, or a list of them. Folders below it that are named
            ``key=value`` give columns.
        columns: The columns to read. By default, those that a saved Dataset selects, or all.
        split: Which to read, such as "train", where the files have several; "all" joins them.
        filesystem: One of pyarrow's or fsspec's, which has the path.
        storage_options: Settings for the store that a URL names, such as its credentials.
    """
    make = functools.partial(_open, file_columns.chosen_columns(columns))
    dataset = finder.Dataset(path, finder.ARROW, split, storage_options, filesystem)
    files, storage = dataset.files, with_shared_categories(make(dataset.files), dataset, make)
    if not any(map(sparse.is_matrix, storage.schema.types)):
        return Table(storage)
    genes = [
        file.read(lambda opened: var.from_metadata(ipc.Reader(opened).schema)) for file in files
    ]
    var.check_same({file.name: each for file, each in zip(files, genes, strict=True)})
    return Table(storage, _var=genes[0])
