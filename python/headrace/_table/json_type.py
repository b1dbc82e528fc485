"""The Arrow type of a column whose values fit no one type: JSON text, which comes parsed."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa


class JsonScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **_: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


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

    def __arrow_ext_scalar_class__(self) -> type[JsonScalar]:
        return JsonScalar


JSON = JsonType()
pa.register_extension_type(JSON)


def encode(values: Iterable[Any]) -> pa.Array:
    """None is a null. Raises TypeError or ValueError for what JSON cannot hold."""
    texts = [None if value is None else json.dumps(value) for value in values]
    return JSON.wrap_array(pa.array(texts, pa.large_string()))
