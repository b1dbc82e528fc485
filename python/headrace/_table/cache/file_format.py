"""The format of a cache: an uncompressed Arrow IPC file, which any Arrow library can read.

The schema's metadata has the format's version. It is at the start of the file, so even a truncated
cache is recognised. The last record batch has no rows, and its metadata is the footer, as JSON. A
program that copies the table to another file keeps the version, but not the footer.

The metadata of the other batches lets a writer continue an unfinished file. The first batch has the
header, as JSON. Each later one has a digest of all bytes before that batch.
"""

import base64
import contextlib
import hashlib
import io
import json
import os
import stat
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from headrace._errors import DataError
from headrace._table.storage import Path
from headrace._table.values.arrays import serialize

VERSION = 1

_VERSION_KEY = b"headrace.cache.version"
_FOOTER_KEY = b"headrace.cache.seal"
_HEADER_KEY = b"headrace.cache.header"
_DIGEST_KEY = b"headrace.cache.digest"
_MAGIC = b"ARROW1\0\0"
_DAMAGE = (pa.ArrowException, OSError, AttributeError, LookupError, TypeError, ValueError)

MapFile = Callable[[str], pa.Buffer]
Results = dict[str, pa.RecordBatch]  # of costly steps, by the fingerprint of their arguments


class Header(NamedTuple):
    fingerprints: list[str]  # from before a map's first calls, and from after them if it differs
    results: Results

    def matches(self, fingerprints: Iterable[str | None]) -> bool:
        return not set(self.fingerprints).isdisjoint(fingerprints)


class Footer(NamedTuple):
    fingerprint: str | None
    content_id: str  # it differs if the contents do
    is_subset: bool  # it has only some rows of a table, but the categories of all rows
    categories: dict[Path, pa.Array]  # of a subset's columns that are not dictionaries


class Contents(NamedTuple):
    table: pa.Table  # mapped
    no_rows: pa.RecordBatch  # it has the dictionaries, even if the table is empty
    footer: Footer
    header: Header | None  # an early cache has none


class Hasher(io.RawIOBase):
    """A file that hashes what is written to it, and may also write it to another file."""

    def __init__(self) -> None:
        self.hash, self.size = hashlib.sha256(), 0
        self.file: Any = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        if self.file is not None:
            self.file.write(data)
        self.hash.update(data)
        self.size += len(data)
        return len(data)


def _as_text(batch: pa.RecordBatch) -> str:
    return base64.b64encode(serialize(batch)).decode()


def _from_text(text: str) -> pa.RecordBatch:
    batch = pa.ipc.open_stream(base64.b64decode(text)).read_next_batch()
    batch.validate()
    return batch


def _header_text(header: Header) -> str:
    """Leaves out a result with an extension type that is not registered, and so would change."""
    texts = {key: _as_text(result) for key, result in header.results.items()}
    kept = {k: v for k, v in texts.items() if _from_text(v).schema == header.results[k].schema}
    return json.dumps({"fingerprints": header.fingerprints, "results": kept}, sort_keys=True)


def _header_in(metadata: Any) -> Header | None:
    if metadata is None or _HEADER_KEY not in metadata:
        return None
    header = json.loads(metadata[_HEADER_KEY])
    return Header(header["fingerprints"], {k: _from_text(v) for k, v in header["results"].items()})


class Writer:
    """Encodes a cache. The bytes go to `sink.file`, and are only counted until that is set."""

    def __init__(self, schema: pa.Schema, header: Header) -> None:
        self.schema = schema.with_metadata({**(schema.metadata or {}), _VERSION_KEY: str(VERSION)})
        self.sink = Hasher()
        self.rows = 0
        self._header = header
        self._writer: pa.ipc.RecordBatchFileWriter | None = None

    @property
    def digest(self) -> str:
        return self.sink.hash.hexdigest()

    def write(self, columns: list[pa.Array], footer: str | None = None) -> None:
        metadata = {_DIGEST_KEY: self.digest} | ({_FOOTER_KEY: footer} if footer else {})
        if self._writer is None:
            self._writer = pa.ipc.new_file(self.sink, self.schema)
            metadata = {_HEADER_KEY: _header_text(self._header)}
        batch = pa.record_batch(columns, schema=self.schema)
        self._writer.write_batch(batch, metadata)
        self.rows += len(batch)

    def finish(self, no_rows: list[pa.Array], categories: Mapping[Path, pa.Array] | None) -> str:
        """Returns the content id. `categories` is None unless the table is a subset."""
        if self._writer is None:  # so that the schema and the dictionaries have been written
            self.write(no_rows)
        footer = {
            "fingerprint": next(reversed(self._header.fingerprints), None),
            "rows": self.rows,
            "is_subset": categories is not None,
            "categories": [
                (path, _as_text(pa.record_batch({"values": values})))
                for path, values in (categories or {}).items()
            ],
        }
        content_id = hashlib.sha256(json.dumps([self.digest, footer]).encode()).hexdigest()
        self.write(no_rows, json.dumps(footer | {"edition": content_id}))
        assert self._writer is not None
        self._writer.close()
        return content_id


class Written(NamedTuple):
    """A record batch of an unfinished cache. Its values may be damaged."""

    batch: pa.RecordBatch
    header: Header | None  # in the first batch
    digest: str | None  # in the others: what `Writer.digest` was before the batch was written


def read_unfinished(path: str) -> Generator[Written, None, None]:
    """Yields the batches, until the file ends or cannot be read."""
    with contextlib.suppress(*_DAMAGE), pa.OSFile(path) as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            return
        for batch, metadata in pa.ipc.open_stream(file).iter_batches_with_custom_metadata():
            header = _header_in(metadata)
            batch.validate()
            yield Written(batch, header, None if header else metadata[_DIGEST_KEY].decode())


def _version_of(data: pa.Buffer) -> int | None:
    if data[: len(_MAGIC)].to_pybytes() != _MAGIC:
        return None
    try:
        schema = pa.ipc.open_stream(data[len(_MAGIC) :]).schema
        return int((schema.metadata or {})[_VERSION_KEY])
    except (pa.ArrowException, OSError, KeyError, ValueError):
        return None


def parse(data: pa.Buffer) -> Contents | None:
    """Returns None for a complete Arrow file that has no cache footer."""
    reader = pa.ipc.open_file(data)
    if reader.num_record_batches == 0:
        return None
    no_rows, metadata = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)
    if metadata is None or _FOOTER_KEY not in metadata:
        return None
    footer, table = json.loads(metadata[_FOOTER_KEY]), reader.read_all()
    table.validate()
    if table.num_rows != footer["rows"]:
        raise ValueError("rows are missing")
    theirs = {key: value for key, value in table.schema.metadata.items() if key != _VERSION_KEY}
    categories = {tuple(path): _from_text(text)[0] for path, text in footer["categories"]}
    return Contents(
        table.replace_schema_metadata(theirs or None),
        no_rows,
        Footer(footer["fingerprint"], footer["edition"], footer["is_subset"], categories),
        _header_in(reader.get_batch_with_custom_metadata(0)[1]),
    )


def memory_map(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()


def read(path: str, mapping: MapFile = memory_map) -> Contents | None:
    """Returns None if there is no file, or if the cache is damaged or has an older format.

    Raises DataError for a file that must not be overwritten.
    """
    foreign = DataError(
        f"{path} is not a cache, so it was not changed; remove it, or use another path"
    )
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise foreign
        data = mapping(path)
    except FileNotFoundError:
        return None
    if (version := _version_of(data)) is None:
        raise foreign
    if version > VERSION:
        raise DataError(
            f"{path} is a cache in format {version}, and this headrace knows only {VERSION}; "
            "upgrade headrace, or use another path"
        )
    if version < VERSION:
        return None
    try:
        contents = parse(data)
    except _DAMAGE:
        return None
    if contents is None:
        raise foreign
    return contents
