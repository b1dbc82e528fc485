"""Parquet files as chunks: their row groups, or pieces of those that are too large."""

import collections
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace._base.locks import Lock
from headrace._formats import file_columns, sequential
from headrace._formats.dataset import open_dataset
from headrace._formats.parquet import int96
from headrace._formats.parquet.sizes import Sizes, measure
from headrace._io import finder
from headrace._io.files import File, for_each, sources_of
from headrace._table import categories
from headrace._table.storage import CHUNK_BYTES, Path, Storage, part_containing, starts_of
from headrace._table.table import Table

WHOLE_CHUNKS = 4  # a row group up to this many times CHUNK_BYTES is decoded whole
FOOTER_BYTES = 4 << 20  # kept, as stored; parsed, they take several times that
BUFFER_BYTES = 1 << 16  # without one, pyarrow reads each column of a group whole, into fresh memory
SAMPLED_FILES = 4
MOST_ROWS = 1 << 40  # in a file; more is damage


class _Footers:
    """Those that were used last. They are left behind by pickling."""

    def __init__(self, int96_unit: str) -> None:
        self.int96_unit = int96_unit
        self._kept: collections.OrderedDict[int, pq.FileMetaData] = collections.OrderedDict()
        self._bytes = 0
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Footers, (self.int96_unit,)

    def reader(self, number: int, opened: pa.NativeFile, **options: Any) -> pq.ParquetReader:
        footer = self._kept.get(number)
        options.setdefault("coerce_int96_timestamp_unit", self.int96_unit)
        reader = pq.ParquetFile(
            opened, metadata=footer, page_checksum_verification=True, **options
        ).reader
        with self._lock:
            if number not in self._kept:
                self._kept[number] = reader.metadata
                self._bytes += reader.metadata.serialized_size
            self._kept.move_to_end(number)
            while self._bytes > FOOTER_BYTES and len(self._kept) > 2:
                self._bytes -= self._kept.popitem(last=False)[1].serialized_size
        return reader


def _leaves(reader: pq.ParquetReader, names: Iterable[str]) -> list[int]:
    """By number, since pyarrow would take the name "a.b" for a struct's member too."""
    wanted = set(names)
    return [leaf for leaf, path in enumerate(reader.column_paths) if path[0] in wanted]


def _range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores an index as a column, but one that happens to be a range only as its bounds."""
    try:
        described = schema.pandas_metadata
    except ValueError:  # which pyarrow itself ignores, too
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


def _survey(
    files: Sequence[File], footers: _Footers, chosen: Sequence[str] | None, number: int
) -> tuple[pa.Schema, Sizes]:
    def survey(opened: pa.NativeFile) -> tuple[pa.Schema, Sizes]:
        def reader_in(unit: str) -> pq.ParquetReader:
            options = {"coerce_int96_timestamp_unit": unit, "buffer_size": BUFFER_BYTES}
            return footers.reader(number, opened, pre_buffer=False, **options)

        reader = reader_in(footers.int96_unit)
        is_sampled = number % -(-len(files) // SAMPLED_FILES) == 0
        sizes = measure(reader, chosen and set(chosen), sample=is_sampled)
        if sizes.rows.sum(dtype=np.float64) > MOST_ROWS:
            raise OSError("its counts of rows are damaged")
        int96.check(reader, reader_in, chosen, footers.int96_unit)
        return reader.schema_arrow, sizes

    return files[number].read(survey)


class ParquetFiles(Storage):
    """It keeps a few numbers for each row group, and no handle between reads of whole ones."""

    def __init__(
        self, files: Sequence[File], chosen: Sequence[str] | None, int96_unit: str
    ) -> None:
        self._files, self._footers = list(files), _Footers(int96_unit)
        columns = file_columns.FileColumns(files, chosen)
        totals: dict[str, float] = collections.defaultdict(float)
        sampled: dict[str, float] = collections.defaultdict(float)
        rows, row_bytes = [], []
        self._ranges: list[dict[str, range]] = []
        surveys = for_each(files, functools.partial(_survey, files, self._footers, chosen))
        for file, (schema, sizes) in zip(files, surveys, strict=True):
            count = int(sizes.rows.sum())
            columns.add(file, schema, count, sizes.blank)
            self._ranges.append(_range_indexes(schema, count))
            for name, size in sizes.row_bytes.items():
                totals[name] += size * count
            for name, size in sizes.sampled.items():
                sampled[name] = max(sampled[name], size)
            each = sum(max(size, sampled[name]) for name, size in sizes.row_bytes.items())
            rows.append(sizes.rows)
            row_bytes.append(each * sizes.bulk.clip(1))
        self._first_groups = starts_of(list(map(len, rows)))
        self._group_rows = np.concatenate(rows)
        super().__init__(columns.schema(), *self._divide(np.concatenate(row_bytes)))
        self._row_bytes = {n: max(size / len(self), sampled[n]) for n, size in totals.items()}

    def _divide(self, row_bytes: Any) -> tuple[Any, Any]:
        """Settles the chunks of each row group; gives their starts, and those of the groups."""
        rows = self._group_rows
        wanted = np.ceil((rows * row_bytes / CHUNK_BYTES).clip(1, 1 << 16)).astype(np.int64)
        self._steps = (-(-rows // np.where(wanted > WHOLE_CHUNKS, wanted, 1))).clip(1)
        counts = -(-rows // self._steps)
        self._first_chunks = starts_of(counts)
        groups, firsts = np.repeat(np.arange(len(rows)), counts), starts_of(rows)
        pieces = np.arange(len(groups)) - self._first_chunks[groups]
        starts = np.append(firsts[groups] + pieces * self._steps[groups], firsts[-1])
        return starts, firsts[:-1][rows > 0]

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        group = part_containing(self._first_chunks, number)
        which = part_containing(self._first_groups, group)
        first, end = map(int, self._first_chunks[group : group + 2])
        file, data = self._files[which], None
        stored = tuple(name for name in names if name in self._row_bytes)
        if stored and end - first == 1:
            data = file.read(functools.partial(self._whole, which, group, stored))
        elif stored:
            decode = functools.partial(self._pieces, which, group, stored)
            sequence = sequential.ChunkSequence(file, (group, stored), end - first, decode)
            data = sequential.read(self._memo, sequence, number - first)
        rows = self.chunk_length(number)
        if data is not None and not data.num_columns:  # this file has none of them
            data = None
        first_row = int(
            self.starts[number] - self.starts[self._first_chunks[self._first_groups[which]]]
        )
        for name in self._ranges[which].keys() & names:
            own = self._ranges[which][name][first_row : first_row + rows]
            index = pa.array(np.arange(own.start, own.stop, own.step))
            data = pa.table({name: index}) if data is None else data.append_column(name, index)
        return file_columns.conform(data, rows, file, self.schema_of(names))

    def _whole(
        self, which: int, group: int, names: Sequence[str], opened: pa.NativeFile
    ) -> pa.Table:
        is_local = self._files[which].is_local
        reader = self._footers.reader(
            which, opened, pre_buffer=not is_local, buffer_size=BUFFER_BYTES if is_local else 0
        )
        return reader.read_row_group(group - int(self._first_groups[which]), _leaves(reader, names))

    def _pieces(self, which: int, group: int, names: Sequence[str]) -> Iterator[pa.Table]:
        file, step, left = self._files[which], int(self._steps[group]), self._group_rows[group]
        request_size = max(CHUNK_BYTES // 4 // len(names), 1 << 18)
        buffer_size = BUFFER_BYTES if file.is_local else request_size
        with file.open() as opened:
            reader = self._footers.reader(which, opened, pre_buffer=False, buffer_size=buffer_size)
            groups, parts = [group - int(self._first_groups[which])], []
            for part in reader.iter_batches(step, groups, _leaves(reader, names)):
                parts.append(part)  # it ends one early where a column comes back chunked
                if (count := sum(map(len, parts))) >= min(step, left):
                    left -= count
                    del part
                    yield sequential.move_to_table(parts)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._row_bytes.get(name, 8) for name in names)

    def sources(self) -> list[Any]:
        return [sources_of(self._files), self.schema.names]

    def _find_categories(self, path: Path) -> pa.Array:
        kind, firsts = self.schema.field(path[0]).type, self._first_chunks[self._first_groups]

        def of_file(which: int) -> pa.Array:
            chunks = range(firsts[which], firsts[which + 1])
            return categories.scan((self.read(n, path[:1])[0] for n in chunks), kind, path[1:])

        leaf, is_dictionary = categories.leaf_type(kind, path[1:])
        return categories.merge(for_each(self._files, of_file), leaf, is_dictionary=is_dictionary)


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
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of Parquet files, which are read by row group as they are needed.

    Args:
        path: A file, folder, glob or URL, or a list of them. Folders below it that are named
            ``key=value`` give columns.
        columns: The only ones to read.
        split: Which to read, such as "train", where the files have several; "all" joins them.
        storage_options: For ``s3://``, the arguments of ``pyarrow.fs.S3FileSystem``.
    """
    make = functools.partial(_open, file_columns.chosen_columns(columns))
    return Table(open_dataset(path, finder.PARQUET, make, split, storage_options))
