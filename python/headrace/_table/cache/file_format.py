"""The format of a cache: an uncompressed Arrow IPC file, which any Arrow library can read.

The schema's metadata has the format's version. It is at the start of the file, so even a truncated
cache is recognised. The last record batch has no rows, and its metadata is the footer, as JSON. A
program that copies the table to another file keeps the version, but not the footer.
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
from headrace._table.arrays import empty_batch, serialize
from headrace._table.cache.recoding import recode
from headrace._table.storage import CHUNK_BYTES, Path, Storage
from headrace._table.var import as_metadata

VERSION = 1

_VERSION_KEY = b"headrace.cache.version"
_FOOTER_KEY = b"headrace.cache.seal"
_MAGIC = b"ARROW1\0\0"


class Footer(NamedTuple):
    fingerprint: str | None
    content_id: str  # random; or, if there is no fingerprint, the digest of the contents
    is_subset: bool  # it has only some rows of a table, but the categories of all rows
    categories: dict[Path, pa.Array]  # of a subset's columns that are not dictionaries


class Contents(NamedTuple):
    table: pa.Table  # mapped
    no_rows: pa.RecordBatch  # it has the dictionaries, even if the table is empty
    footer: Footer


class Hasher(io.RawIOBase):
    """A file that hashes what is written to it, and may also write it to another file."""

    def __init__(self, file: Any = None) -> None:
        self.hash, self._file = hashlib.sha256(), file

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self.hash.update(data)
        return len(data) if self._file is None else int(self._file.write(data))


def _as_text(values: pa.Array) -> str:
    return base64.b64encode(serialize(pa.record_batch({"values": values}))).decode()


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
    """Writes a cache, and returns its content id. `categories` is None unless it is a subset."""
    names = storage.schema.names

    def recoded(columns: list[pa.Array]) -> list[pa.Array]:
        return [recode(c, (n,), storage.categories) for n, c in zip(names, columns, strict=True)]

    hasher = Hasher(file)
    footer = {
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
        last = pa.record_batch(no_rows, schema=schema)
        if not len(storage):  # so that the schema and the dictionaries have been written
            writer.write_batch(last)
        hasher.hash.update(json.dumps(footer).encode())
        content_id = secrets.token_hex(16) if fingerprint else hasher.hash.hexdigest()
        footer["edition"] = content_id
        writer.write_batch(last, {_FOOTER_KEY: json.dumps(footer)})
        writer.close()
    return content_id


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
    categories = {tuple(path): _from_text(text) for path, text in footer["categories"]}
    return Contents(
        table.replace_schema_metadata(theirs or None),
        no_rows,
        Footer(footer["fingerprint"], footer["edition"], footer["is_subset"], categories),
    )


def read(path: str) -> Contents | None:
    """Returns None if there is no file, or if the cache is damaged or has an older format.

    Raises DataError for a file that must not be overwritten.
    """
    foreign = DataError(
        f"{path} is not a cache, so it was not changed; remove it, or use another path"
    )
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
            "upgrade headrace, or use another path"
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
