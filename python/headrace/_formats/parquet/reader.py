"""Parquet files as chunks: their row groups, or pieces of those that are too large."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace._formats import file_columns
from headrace._formats.dataset import open_dataset
from headrace._formats.file_chunks import Chunks, FileChunks, Place
from headrace._formats.parquet import int96
from headrace._formats.parquet.excerpts import Groups, excerpt
from headrace._formats.parquet.footers import Footer, Layout
from headrace._formats.parquet.sizes import Sizes, measure, sample
from headrace._io import finder
from headrace._io.files import File, Spans, map_files
from headrace._table.storage import CHUNK_BYTES, Storage
from headrace._table.table import Table

WHOLE_CHUNKS = 4  # a row group up to this many times CHUNK_BYTES is decoded whole
FOOTER_BYTES = 64 << 20  # of remote footers that are kept; the others are fetched in parts again
SAMPLE_BYTES = 5 << 19  # a column's dictionary and first page, of the usual sizes
BUFFER_BYTES = 1 << 16  # unbuffered, pyarrow reads each column whole, into new memory
MAX_GROUP_CHUNKS = 1 << 16
SAMPLED_FILES = 4
MAX_ROWS = 1 << 40  # per file; a larger count means damage


def _reader(
    opened: pa.NativeFile, footer: pq.FileMetaData | None, int96_unit: str, buffer_size: int
) -> pq.ParquetReader:
    return pq.ParquetFile(
        opened,
        metadata=footer,
        buffer_size=buffer_size,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    ).reader


def _leaves(reader: pq.ParquetReader, names: Iterable[str] | None) -> list[int]:
    """Selects by number, because pyarrow would also read the name "a.b" as a struct's member."""
    wanted = None if names is None else set(names)
    return [n for n, path in enumerate(reader.column_paths) if wanted is None or path[0] in wanted]


def _range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores an index as a column, unless it is a range. Then it stores only the bounds."""
    try:
        described = schema.pandas_metadata
    except ValueError:  # pyarrow also ignores invalid metadata
        return {}
    match described:
        case {
            "index_columns": [
                {"name": str(name), "start": int(start), "stop": int(stop), "step": int(step)}
            ]
        } if step:
            if name not in schema.names and len(found := range(start, stop, step)) == rows:
                return {name: found}
    return {}


def _scan_metadata(
    files: Sequence[File], chosen: Sequence[str] | None, int96_unit: str, number: int
) -> tuple[pa.Schema, Sizes, Footer]:
    file = files[number]

    def scan(opened: pa.NativeFile) -> tuple[pa.Schema, Sizes, Footer]:
        def reader_in(unit: str) -> pq.ParquetReader:
            return _reader(opened, reader.metadata, unit, BUFFER_BYTES)

        def sampler(group: int, leaves: list[int]) -> dict[str, float]:
            paths = reader.column_paths
            spans = footer.spans(group, [paths[leaf][0] for leaf in leaves])
            with file.open([(at, min(end, at + SAMPLE_BYTES)) for at, end in spans]) as starts:
                return dict(
                    sample(
                        _reader(starts, reader.metadata, int96_unit, BUFFER_BYTES), group, leaves
                    )
                )

        reader = _reader(opened, None, int96_unit, BUFFER_BYTES)
        is_sampled = number % -(-len(files) // SAMPLED_FILES) == 0
        leaves = _leaves(reader, chosen)
        footer = Footer(opened, reader, None if file.is_local else leaves)
        sizes = measure(reader, leaves, sampler if is_sampled else None)
        if sizes.rows.sum(dtype=np.float64) > MAX_ROWS:
            raise OSError("its counts of rows are damaged")
        int96.check(reader.metadata, reader_in, leaves, int96_unit)
        return reader.schema_arrow, sizes, footer

    return file.read(scan)


def _divide(rows: int, row_bytes: float) -> list[int]:
    """Returns the number of rows in each chunk of a row group."""
    count = math.ceil(min(rows * row_bytes / CHUNK_BYTES, MAX_GROUP_CHUNKS))
    step = -(-rows // count) if count > WHOLE_CHUNKS else max(rows, 1)
    return [min(step, rows - first) for first in range(0, rows, step)]


def _move_to_table(batches: list[pa.RecordBatch]) -> pa.Table:
    """Empties the list, so that a suspended generator does not keep its last chunk in memory."""
    table = pa.Table.from_batches(batches)
    batches.clear()
    return table


@contextlib.contextmanager
def _naming(group: int) -> Iterator[None]:
    """Adds the row group to pyarrow's errors about its data. Those of a request keep their type."""
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        if type(error) not in (OSError, pa.ArrowInvalid):
            raise
        raise OSError(f"row group {group}: {error}") from error


class ParquetFiles(FileChunks[pa.Table]):
    """Each row group is a block. A file stays open only while a large group is read."""

    def __init__(
        self, files: Sequence[File], chosen: Sequence[str] | None, int96_unit: str
    ) -> None:
        self._int96_unit = int96_unit
        self._footers: list[Footer] = []
        columns = file_columns.FileColumns(files, chosen)
        totals: dict[str, float] = collections.defaultdict(float)
        sampled: dict[str, float] = collections.defaultdict(float)
        layout, footer_bytes = [], 0
        shared: dict[Layout | None, Layout | None] = {}
        self._ranges: list[dict[str, range]] = []
        scans = map_files(files, functools.partial(_scan_metadata, files, chosen, int96_unit))
        for file, (schema, sizes, footer) in zip(files, scans, strict=True):
            self._footers.append(footer)
            footer.layout = shared.setdefault(footer.layout, footer.layout)
            if (footer_bytes := footer_bytes + len(footer.data or b"")) > FOOTER_BYTES:
                footer.data = None
            count = int(sizes.rows.sum())
            columns.add(file, schema, count, sizes.all_null)
            self._ranges.append(_range_indexes(schema, count))
            for name, size in sizes.row_bytes.items():
                totals[name] += size * count
            for name, size in sizes.sampled.items():
                sampled[name] = max(sampled[name], size)
            each = sum(max(size, sampled[name]) for name, size in sizes.row_bytes.items())
            row_bytes = each * sizes.relative_size.clip(1)
            layout.append(list(map(_divide, sizes.rows.tolist(), row_bytes.tolist())))
        super().__init__(columns.schema(), files, layout)
        self._row_bytes = {n: max(size / len(self), sampled[n]) for n, size in totals.items()}

    def _read_stored(self, which: int, number: int, names: Sequence[str]) -> Any:
        stored, rows = [n for n in names if n in self._row_bytes], self.chunk_length(number)
        data = self._decoded(number, stored) if stored else None
        if data is not None and not data.num_columns:  # this file has none of the columns
            data = None
        file_start = self.starts[self._first_chunks[self._first_blocks[which]]]
        first_row = int(self.starts[number] - file_start)
        for name in self._ranges[which].keys() & names:
            own = self._ranges[which][name][first_row : first_row + rows]
            index = pa.array(np.arange(own.start, own.stop, own.step))
            data = pa.table({name: index}) if data is None else data.append_column(name, index)
        return data

    @property
    def joins_chunks(self) -> bool:
        return True

    def _layout_of(self, place: Place) -> Layout | None:
        return None if self._ranges[place.which] else self._footers[place.which].layout

    def _read_together(self, places: Sequence[Place], names: Sequence[str]) -> Any:
        layout = self._layout_of(places[0])
        if not (stored := set(names).intersection(layout.leaves if layout else ())):
            return None
        files = [
            Groups(
                self._files[which],
                self._footers[which],
                [place.block - int(self._first_blocks[which]) for place in own],
            )
            for which, own in itertools.groupby(places, lambda place: place.which)
        ]
        reader = _reader(pa.BufferReader(excerpt(files, stored)), None, self._int96_unit, 0)
        # pyarrow's threads must not be the last to hold bytes that need the GIL to be freed.
        return reader.read_all(_leaves(reader, stored), use_threads=False)

    def _spans(self, which: int, block: int, names: Sequence[str]) -> Spans:
        if not any(name in self._row_bytes for name in names):
            return ()
        return self._footers[which].spans(block - int(self._first_blocks[which]), names)

    def _decode(self, which: int, block: int, names: Sequence[str]) -> Chunks[pa.Table]:
        file, numbers = self._files[which], self._chunks_of(block)
        group, is_whole = block - int(self._first_blocks[which]), len(numbers) == 1
        # A remote file is read through Python. pyarrow's threads must not wait for it, or need the
        # GIL while the interpreter exits.
        is_local = file.is_local
        with file.open(() if is_local else self._spans(which, block, names)) as opened:
            footer = self._footers[which].of_group(opened, group)
            buffer_size = BUFFER_BYTES if is_local or not is_whole else 0  # 0 needs no copy
            reader = _reader(opened, footer, self._int96_unit, buffer_size)
            if is_whole:
                with _naming(group):
                    table = reader.read_row_group(0, _leaves(reader, names), use_threads=is_local)
                yield table
                return
            step, parts = self.chunk_length(numbers[0]), []
            left = sum(map(self.chunk_length, numbers))
            for part in reader.iter_batches(
                step, [0], _leaves(reader, names), use_threads=is_local
            ):
                parts.append(part)  # pyarrow returns a short batch if a column is chunked
                if (count := sum(map(len, parts))) >= min(step, left):
                    left -= count
                    del part
                    yield _move_to_table(parts)


def _open(chosen: Sequence[str] | None, files: Sequence[File]) -> Storage:
    try:
        return ParquetFiles(files, chosen, "ns")
    except int96.NeedsMicrosecondsError:
        return ParquetFiles(files, chosen, "us")


def read_parquet(
    path: finder.Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of Parquet files, which are read by row group as they are needed.

    Args:
        path: A file, folder, glob or URL, or a list of them. Folders below it that are named
            ``key=value`` give columns.
        columns: The columns to read; by default all.
        split: Which to read, such as "train", where the files have several; "all" joins them.
        filesystem: One of pyarrow's or fsspec's, which has the path.
        storage_options: Settings for the store that a URL names, such as its credentials.
    """
    make = functools.partial(_open, file_columns.chosen_columns(columns))
    return Table(open_dataset(path, finder.PARQUET, make, split, storage_options, filesystem))
