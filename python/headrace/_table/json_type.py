"""The Arrow type of a column whose values fit no one type: JSON text, which comes parsed."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

ADVICE = "its values fit no one type, so it holds JSON; use map, and to_pylist() there"
_WRITTEN_KEY = b"headrace.from_json"


class JsonScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **_: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


class JsonArray(pa.ExtensionArray):  # type: ignore[misc]
    def to_numpy(self, *_: Any, **__: Any) -> Any:
        return np.fromiter(self.to_pylist(), object, len(self))


class _ForPandas:
    """Takes the place of a dtype, so that `to_pandas` gives the values and not their text."""

    def __from_arrow__(self, array: pa.Array | pa.ChunkedArray) -> Any:
        import pandas as pd

        class Objects(pd.arrays.NumpyExtensionArray):  # type: ignore[misc]
            _typ = "extension"  # pandas would unwrap it into a shape that pyarrow does not expect

        return Objects(np.fromiter(array.to_pylist(), object, len(array)))


class JsonType(pa.ExtensionType):  # type: ignore[misc]
    """Arrow's own JSON type will not do, since its `to_pylist` gives the text."""

    def __init__(self) -> None:
        super().__init__(pa.large_string(), "headrace.json")

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "JsonType":
        return cls()

    def __arrow_ext_class__(self) -> type[JsonArray]:
        return JsonArray

    def to_pandas_dtype(self) -> _ForPandas:
        return _ForPandas()

    def __arrow_ext_scalar_class__(self) -> type[JsonScalar]:
        return JsonScalar


JSON = JsonType()
pa.register_extension_type(JSON)


def _check_keys(value: Any) -> None:
    """json.dumps would make text of them."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("the keys of its dicts should be strings")
        value = list(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        if isinstance(inner, dict | list | tuple):
            _check_keys(inner)


def encode(values: Sequence[Any]) -> pa.Array:
    """None is a null. Raises TypeError or ValueError for what JSON cannot hold."""
    texts = [None if value is None else json.dumps(value) for value in values]
    _check_keys(values)
    return JSON.wrap_array(pa.array(texts, pa.large_string()))


def as_written(field: pa.Field) -> pa.Field:
    """Marks a column that was read from JSON. If it is joined to one whose objects have other
    keys, it becomes JSON, and gains none."""
    return field.with_metadata({_WRITTEN_KEY: b""}) if pa.types.is_nested(field.type) else field


def is_as_written(field: pa.Field) -> bool:
    return _WRITTEN_KEY in (field.metadata or {})
