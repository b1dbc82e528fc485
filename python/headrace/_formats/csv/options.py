"""The arguments of `read_csv` that say how to read its files, and their checks."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._base.options import one_of


def type_of(column: str, given: Any) -> pa.DataType:
    try:
        # Arrow's "float" has 32 bits, where Python's and NumPy's have 64.
        kind = "double" if isinstance(given, str) and given == "float" else given
        if not isinstance(kind, str | pa.DataType):
            kind = pa.from_numpy_dtype(np.dtype(kind))
        return pa.array([None], pa.string()).cast(kind).type
    except (TypeError, ValueError, pa.ArrowException):
        raise ValueError(f"types: column {column!r} cannot be read as {given!r}") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    columns: list[str] | None
    types: dict[str, pa.DataType]
    null_values: list[str]
    decimal: str | None
    header: bool | None
    names: list[str] | None
    skip_rows: int | None
    skip_footer: int | None
    empty_rows: str | None
    null_padding: bool
    encoding: str | None
    delimiter: str | None
    quote: str
    escape: str | None

    def __post_init__(self) -> None:
        for name in ("delimiter", "quote", "escape"):
            value = getattr(self, name)
            if not isinstance(value, str) and (value is not None or name == "quote"):
                raise TypeError(f"{name} should be a string, but is {value!r}")
            if value and (len(value.encode()) > 1 or value in "\r\n\0"):
                raise ValueError(f"{name} should be one ASCII character, but is {value!r}")
        if self.delimiter and self.delimiter in (self.quote, self.escape):
            raise ValueError(f"the delimiter {self.delimiter!r} cannot be the quote or escape too")
        for name in ("skip_rows", "skip_footer"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= 0):
                raise ValueError(f"{name} should be a count, but is {value!r}")
        one_of("decimal", self.decimal, (None, ".", ","))
        one_of("header", self.header, (None, True, False))  # not 0, which means True in pandas
        one_of("empty_rows", self.empty_rows, (None, "skip", "keep"))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding named {self.encoding!r}") from None
