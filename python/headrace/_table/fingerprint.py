"""A digest of what a table's rows depend on, which is the same in every process and run.

It errs towards differing: that costs a rebuild, where the opposite gives stale rows.
"""

import copyreg
import functools
import hashlib
import io
import json
import sys
import threading
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from headrace import _digest
from headrace._errors import DataError
from headrace._table import arrays, definitions
from headrace._table.recoding import holds
from headrace._table.storage import CHUNK_BYTES, Storage, bytes_per_row

_SCALARS = {type(None), type(...), bool, int, float, complex, str}
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


class UnknownError(Exception):
    """Says what has no fingerprint."""


class _Hasher(io.RawIOBase):
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self.hash.update(data)
        return len(data)


def _hash(data: Any) -> bytes:
    return hashlib.sha256(data).digest()


def _column_digest(column: pa.ChunkedArray) -> bytes:
    """Of its own rows alone, however they are sliced and chunked."""
    kind, sink = column.type, _Hasher()
    pieces: Iterable[pa.Array] = column.chunks  # dictionaries, which decide categories, stay apart
    if not holds(kind, pa.types.is_dictionary):
        kind = arrays.without_views(kind)
        step = max(1, min(1 << 16, CHUNK_BYTES >> int(bytes_per_row(column)).bit_length()))
        slices = (column.slice(at, step) for at in range(0, len(column), step))
        pieces = (pa.concat_arrays(each.chunks).cast(kind) for each in slices)
    with pa.ipc.new_stream(sink, pa.schema({"": kind})) as writer:
        for piece in pieces:
            writer.write_batch(pa.record_batch({"": piece}))
    return sink.hash.digest()


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing that module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _data_parts(value: Any) -> list[Any] | None:
    if isinstance(value, pa.Table | pa.RecordBatch):
        return [value.schema, *value.columns]
    if isinstance(value, pa.Array):
        return [pa.chunked_array([value])]
    if isinstance(value, pa.ChunkedArray):
        return [str(value.type), _column_digest(value)]
    if isinstance(value, pa.Schema):
        return [value.serialize()]
    if type(value) in (np.ndarray, np.memmap):
        if value.dtype.hasobject:
            return [value.shape, value.tolist()]
        flat = np.ascontiguousarray(value).reshape(-1)
        return [value.shape, str(value.dtype), _hash(flat.view(np.uint8))]
    if _is_a(value, "torch", "Tensor"):
        return [_digest.digest(value)]
    return None


def _tokenizer_parts(value: Any) -> list[Any] | None:
    """Those of Hugging Face keep the options of their last call, and how they were loaded."""
    if _is_a(value, "tokenizers", "Tokenizer"):
        return [value.to_str(), value.encode_special_tokens]
    if not _is_a(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
        return None
    state = value.__getstate__() | {"deprecation_warnings": None, "cache": None}
    if _is_a(state.get("_tokenizer"), "tokenizers", "Tokenizer"):
        rules = json.loads(state["_tokenizer"].to_str()) | {"truncation": None, "padding": None}
        state |= dict.fromkeys(["_vocab", "_merges", "init_kwargs"])  # the rules say it all
        state["_tokenizer"] = json.dumps(rules)
    return sorted(state.items())


def _dict_parts(value: dict[Any, Any]) -> list[Any]:
    """Order counts, except in a vocabulary, which often comes out of a hash table."""
    values = list(value.values())
    if set(map(type, values)) == {int} and sorted(values) == list(range(len(values))):
        return [sorted(value, key=value.__getitem__)]
    return [list(value), values]


def _object_parts(value: Any) -> list[Any]:
    """What pickle would keep of it."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # a module's own, or a wrapper such as that of functools.cache
        home = definitions.release_of(getattr(value, "__module__", None))
        wrapped = getattr(value, "__wrapped__", None)
        return [reduced, home, wrapped, None if home or wrapped else getattr(value, "__dict__", {})]
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if type(state) is dict and set(map(type, state)) == {str}:
        state = [
            (name, each)
            for name, each in sorted(state.items())
            if not isinstance(getattr(type(value), name, None), functools.cached_property)
        ]
    return [maker, arguments, state, list(items or ()), list(pairs or ())]


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, bytes]] = {}  # holding each, so that no id comes twice

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SCALARS or (kind in (list, tuple) and _SCALARS.issuperset(map(type, value))):
            return _hash(b"=" + ascii(value).encode())
        if kind in (bytes, bytearray) or isinstance(value, pa.Buffer):
            return _hash(b"b" + _hash(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = value, _hash(b"cycle %d" % len(self._seen))
            try:
                parts = self._parts(value)
            except (UnknownError, DataError, RecursionError):
                raise
            except Exception as error:  # pickling runs anybody's code
                name = getattr(value, "__qualname__", f"a {kind.__qualname__}")
                raise UnknownError(f"{name} ({error})") from error
            digests = [ascii(kind.__qualname__).encode(), *map(self.digest, parts)]
            self._seen[id(value)] = value, _hash(b"".join(digests))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return list(value)
        if kind in (dict, types.MappingProxyType):
            return _dict_parts(value)
        if isinstance(value, set | frozenset):
            # Each has its own walk, since their order is by chance and may decide where cycles end.
            plain = _SCALARS.issuperset(map(type, value))
            return [sorted(map(ascii if plain else self._apart, value))]
        if isinstance(value, _LOCKS):
            return []
        if isinstance(value, Storage):
            return [value.schema, len(value), *value.sources()]
        if (parts := definitions.parts_of(value) or _data_parts(value)) is not None:
            return parts
        return [kind, *(_tokenizer_parts(value) or _object_parts(value))]

    def _apart(self, value: Any) -> str:
        walk = _Walk()
        walk._seen = dict(self._seen)
        return walk.digest(value).hex()


def fingerprint(value: Any) -> str:
    """Raises UnknownError if some part of it cannot be looked into."""
    try:
        return _Walk().digest(value).hex()
    except RecursionError:
        raise UnknownError("an object that is nested too deeply") from None
