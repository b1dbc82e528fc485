"""Writes a table's rows to a cache, from the row at which an earlier writer stopped."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterator
from typing import NamedTuple

import pyarrow as pa

from headrace._io import temporary_files
from headrace._io.progress import progress
from headrace._io.temporary_files import TemporaryFile
from headrace._table import categories
from headrace._table.cache import state
from headrace._table.cache.file_format import Header, Writer, read_unfinished
from headrace._table.cache.origin import Origin
from headrace._table.cache.recoding import Categories, recode
from headrace._table.map import processes, reading
from headrace._table.storage import CHUNK_BYTES, Path, part_containing
from headrace._table.values.arrays import empty_batch
from headrace._table.var import as_metadata


class Draft(NamedTuple):
    """An unfinished cache. Its writer may still be running."""

    name: str
    header: Header
    first_batch: pa.RecordBatch


def _draft(name: str) -> Draft | None:
    with contextlib.closing(read_unfinished(name)) as batches:
        first = next(batches, None)
    return Draft(name, first.header, first.batch) if first and first.header else None


def find_drafts(path: str) -> list[Draft]:
    """The largest comes first."""
    sizes = temporary_files.sizes_of_all(path)
    names = itertools.filterfalse(temporary_files.is_single_use, sizes)
    return list(filter(None, map(_draft, sorted(names, key=sizes.__getitem__, reverse=True))))


class _Encoder:
    """Gives the batches of one origin the form in which they are stored."""

    def __init__(self, origin: Origin, categories: Categories) -> None:
        self.origin, self._categories = origin, categories
        self.no_rows = self.recoded(empty_batch(origin.storage.schema))
        self.coded = {path: origin.storage.categories(path) for path in origin.coded}

    def recoded(self, batch: pa.RecordBatch) -> list[pa.Array]:
        columns = zip(batch.schema.names, batch.columns, strict=True)
        return [recode(column, (name,), self._categories) for name, column in columns]

    def new_writer(self) -> Writer:
        schema = self.origin.storage.schema
        fields = (f.with_type(c.type) for f, c in zip(schema, self.no_rows, strict=True))
        metadata = {**(schema.metadata or {}), **as_metadata(self.origin.var)}
        return Writer(pa.schema(fields, metadata), self.origin.header)

    def pieces(self, first_row: int) -> Generator[list[pa.Array], None, None]:
        storage = self.origin.storage
        step = max(1, int(2 * CHUNK_BYTES / max(storage.row_bytes(storage.schema.names), 1)))
        number = part_containing(storage.starts, first_row)
        skipped = first_row - int(storage.starts[number])
        numbers = range(number, storage.n_chunks)
        with contextlib.closing(reading.chunks_of(storage, self.origin.maps, numbers)) as chunks:
            for chunk in chunks:
                for at in range(skipped, len(chunk), step):
                    yield self.recoded(chunk.slice(at, step))
                skipped = 0


def _categories_in(batch: pa.RecordBatch) -> Categories:
    """Every batch has the whole dictionaries, which may have taken a pass over the rows to find."""
    found: dict[Path, pa.Array] = {}

    def of_path(path: Path) -> pa.Array:
        if path not in found:
            column = batch.column(path[0])
            found[path] = categories.scan([column], column.type, path[1:])
        return found[path]

    return of_path


def _replay(file: TemporaryFile, earlier: str, encoder: _Encoder) -> Writer:
    """Returns a writer that has written the draft's good batches, but for the last.

    pyarrow cannot append to a file, so the writer encodes those batches again. That also checks
    them, because each must lead to the digest that the next one holds.
    """
    limit = None
    while True:
        writer, last = encoder.new_writer(), None
        if earlier != file.name:
            _connect(writer, file)
        with contextlib.closing(read_unfinished(earlier)) as batches:
            for count, (batch, _, digest) in enumerate(itertools.islice(batches, limit)):
                if last is not None:
                    with contextlib.suppress(pa.ArrowException):  # its schema is another
                        writer.write(last.columns)
                    if writer.digest != digest:
                        limit = count
                        break
                last = batch
            else:
                return writer


def _connect(writer: Writer, file: TemporaryFile) -> None:
    """The file has all that the writer has written so far, and gets the rest."""
    file.cut(writer.sink.size)
    writer.sink.file = file


def _write_rest(file: TemporaryFile, encoder: _Encoder, writer: Writer) -> str:
    origin = encoder.origin
    file.remove_others()
    _connect(writer, file)
    with (
        progress(os.path.basename(file.target), len(origin.storage)) as advance,
        contextlib.closing(encoder.pieces(writer.rows)) as pieces,
    ):
        advance(writer.rows)
        for columns in state.checked(pieces, origin.maps, file.make_single_use):
            writer.write(columns)
            advance(len(columns[0]))
    return writer.finish(encoder.no_rows, encoder.coded if origin.is_subset else None)


def _continue(file: TemporaryFile, origin: Origin) -> str | None:
    """Returns None if the draft's rows cannot be kept."""
    if not (file.earlier and (draft := _draft(file.earlier))):
        return None
    try:
        draft.first_batch.validate(full=True)
    except pa.ArrowException:
        return None
    if not origin.continues(draft.header):  # it has been replaced since
        return None
    encoder = _Encoder(origin._replace(header=draft.header), _categories_in(draft.first_batch))
    writer = _replay(file, file.earlier, encoder)
    return _write_rest(file, encoder, writer) if writer.rows else None


@contextlib.contextmanager
def written(path: str, origin: Origin, drafts: list[Draft]) -> Iterator[tuple[TemporaryFile, str]]:
    """Yields a temporary file that holds the whole cache, and the cache's content id."""
    ours = [each.name for each in drafts if origin.continues(each.header)]
    with temporary_files.temporary_file(path, ours, keep=True) as file:
        if not origin.is_continuable:
            file.make_single_use()
        with processes.for_maps(origin.maps):
            if not (content_id := _continue(file, origin)):
                encoder = _Encoder(origin, origin.storage.categories)
                content_id = _write_rest(file, encoder, encoder.new_writer())
        yield file, content_id
    for name in ours:
        temporary_files.remove(name)
