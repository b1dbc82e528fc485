"""The format of a cache: an uncompressed Arrow IPC file, which anything can read.

The schema's metadata has the format's version. That is at the head of the file, and so tells that
even a truncated one is ours. The last record batch has no rows; its metadata is the seal, as JSON.
A program that copies the table to a file of its own keeps the version, but not the seal.
"""

import base64
import hashlib
import io
import json
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from headrace._errors import DataError
from headrace._io.progress import progress
from headrace._table.arrays import empty_batch
from headrace._table.cache.recoding import recode
from headrace._table.storage import CHUNK_BYTES, Path, Storage
from headrace._table.var import as_metadata

VERSION = 1

_VERSION_KEY = b"headrace.cache.version"
_SEAL_KEY = b"headrace.cache.seal"
_MAGIC = b"ARROW1\0\0"


class Seal(NamedTuple):
    fingerprint: str | None
    edition: str  # random; or, where there is no fingerprint, the digest of the contents
    is_subset: bool  # of rows, so that the categories are those of a table that is not here
    categories: dict[Path, pa.Array]  # of such a table's columns that are no dictionaries


class Contents(NamedTuple):
    table: pa.Table  # mapped
    no_rows: pa.RecordBatch  # it has the dictionaries, even if the table is empty
    seal: Seal


class Hasher(io.RawIOBase):
    """A file that keeps the digest of what is written to it, and may pass that on to another."""

    def __init__(self, file: Any = None) -> None:
        self.hash, self._file = hashlib.sha256(), file

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self.hash.update(data)
        return len(data) if self._file is None else int(self._file.write(data))


def _as_text(values: pa.Array) -> str:
    batch, sink = pa.record_batch({"values": values}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return base64.b64encode(sink.getvalue()).decode()


def _from_text(text: str) -> pa.Array:
    return pa.ipc.open_stream(base64.b64decode(text)).read_next_batch().column(0)


def _pieces(storage: Storage) -> Iterator[pa.RecordBatch]:
    names = storage.schema.names
    step = max(1, int(2 * CHUNK_BYTES / max(storage.row_bytes(names), 1)))
    for chunk in storage.chunks(names):
        yield from (chunk.slice(at, step) for at in range(0, len(chunk), step))


def write(
    file: Any,
    title: str,
    storage: Storage,
    fingerprint: str | None,
    categories: Mapping[Path, pa.Array] | None,
    var: bytes | None,
) -> str:
    """Returns the edition. categories: None unless the storage is a subset."""
    names = storage.schema.names

    def recoded(columns: list[pa.Array]) -> list[pa.Array]:
        return [recode(c, (n,), storage.categories) for n, c in zip(names, columns, strict=True)]

    hasher = Hasher(file)
    seal = {
        "fingerprint": fingerprint,
        "rows": len(storage),
        "is_subset": categories is not None,
        "categories": [(path, _as_text(values)) for path, values in (categories or {}).items()],
    }
    with progress(title, len(storage)) as advance:
        no_rows = recoded(empty_batch(storage.schema).columns)
        schema = pa.schema(
            (field.with_type(c.type) for field, c in zip(storage.schema, no_rows, strict=True)),
            {**(storage.schema.metadata or {}), **as_metadata(var), _VERSION_KEY: str(VERSION)},
        )
        writer = pa.ipc.new_file(file if fingerprint else hasher, schema)
        for piece in _pieces(storage):
            writer.write_batch(pa.record_batch(recoded(piece.columns), schema=schema))
            advance(len(piece))
        if not len(storage):  # so that the schema and the dictionaries have been written
            writer.write_batch(pa.record_batch(no_rows, schema=schema))
        hasher.hash.update(json.dumps(seal).encode())
        seal["edition"] = edition = (
            secrets.token_hex(16) if fingerprint else hasher.hash.hexdigest()
        )
        writer.write_batch(pa.record_batch(no_rows, schema=schema), {_SEAL_KEY: json.dumps(seal)})
        writer.close()
    return edition


def _version_of(data: pa.Buffer) -> int | None:
    if data[: len(_MAGIC)].to_pybytes() != _MAGIC:
        return None
    try:
        schema = pa.ipc.open_stream(data[len(_MAGIC) :]).schema
        return int((schema.metadata or {})[_VERSION_KEY])
    except (pa.ArrowException, OSError, KeyError, ValueError):
        return None


def parse(data: pa.Buffer) -> Contents | None:
    """None if it is whole, but has no seal."""
    reader = pa.ipc.open_file(data)
    if reader.num_record_batches == 0:
        return None
    no_rows, metadata = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)
    if metadata is None or _SEAL_KEY not in metadata:
        return None
    seal, table = json.loads(metadata[_SEAL_KEY]), reader.read_all()
    table.validate()
    if table.num_rows != seal["rows"]:
        raise ValueError("rows are missing")
    theirs = {key: value for key, value in table.schema.metadata.items() if key != _VERSION_KEY}
    categories = {tuple(path): _from_text(text) for path, text in seal["categories"]}
    return Contents(
        table.replace_schema_metadata(theirs or None),
        no_rows,
        Seal(seal["fingerprint"], seal["edition"], seal["is_subset"], categories),
    )


def read(path: str) -> Contents | None:
    """None if there is no file, or a cache that is damaged or in an older format.

    Raises for whatever must not be overwritten.
    """
    foreign = DataError(f"{path} is not a cache, and is left as it is; remove it, or name another")
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise foreign
        with pa.memory_map(path) as file:
            data = file.read_buffer()
    except FileNotFoundError:
        return None
    if (version := _version_of(data)) is None:
        raise foreign
    if version > VERSION:
        raise DataError(
            f"{path} is a cache in format {version}, and this headrace knows only {VERSION}; "
            "upgrade headrace, or name another file"
        )
    if version < VERSION:
        return None
    try:
        contents = parse(data)
    except (pa.ArrowException, OSError, AttributeError, LookupError, TypeError, ValueError):
        return None
    if contents is None:
        raise foreign
    return contents
