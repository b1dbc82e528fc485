"""A leaf is a column, or a member of a struct, that gets one field. Fields compile against it."""

import datetime
import functools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.codes import Codes
from headrace._fields.field import Compiled, Finisher
from headrace._fields.values import Json
from headrace._table import arrays, objects, sparse
from headrace._table.codes import encoding
from headrace._table.storage import Path, Storage

DECODE = 2  # in enum hr_field_flags

NOT_ONE_TYPE = "it holds JSON values of more than one type; use map to make a column of one type"


class Leaf(NamedTuple):
    path: Path
    kind: pa.DataType  # of the values inside any lists
    is_dictionary: bool
    layers: tuple[pa.DataType, ...]  # from its own type inwards

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_json(self) -> bool:
        return objects.holds_json(self.layers)


def _time_type(kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if pa.types.is_date32(kind) else "M8[ms]")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    is_span = pa.types.is_duration(kind) or pa.types.is_time(kind)
    return np.dtype(f"m8[{kind.unit}]") if is_span else None


def number_type(kind: pa.DataType) -> str | None:
    """The name of the values' default type in a batch, if they are numbers."""
    if pa.types.is_decimal(kind):
        return "float64" if kind.scale else "int64"
    if _time_type(kind):
        return f"int{kind.bit_width}"
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()).name if is_plain else None


def holds_plain_numbers(kind: pa.DataType) -> bool:
    stored = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return not _time_type(stored) and bool(number_type(stored) or pa.types.is_null(stored))


def _ticks(value: Any, kind: pa.DataType) -> int:
    """A time as a count of the column's units."""
    try:
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return int(pa.scalar(value, kind).value)
        stored = np.array(value, _time_type(kind))
        given = (
            stored if isinstance(value, int | np.integer) else np.array(value, stored.dtype.char)
        )
        if not np.isnat(given) and stored.astype(given.dtype) != given:
            raise OverflowError  # NumPy wraps around silently
        return int(stored.astype(np.int64))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise DataError(f"cannot pad or fill {kind} with {value!r}") from None


def _shape_tensors(kind: pa.FixedShapeTensorType, inner: Finisher | None, flat: Any) -> Any:
    shaped = (inner(flat) if inner else flat).reshape((*flat.shape[:-1], *kind.shape))
    if kind.permutation is None:
        return shaped
    outer = flat.ndim - 1
    axes = (*range(outer), *(outer + axis for axis in kind.permutation))
    return shaped.transpose(axes) if isinstance(shaped, np.ndarray) else shaped.permute(axes)


class LeafColumn:
    """Implements the protocol `Column`."""

    def __init__(self, leaf: Leaf, storage: Storage, output: str) -> None:
        self._leaf, self._storage = leaf, storage
        self.name, self.output = leaf.name, output

    def sparse_width(self) -> int:
        if width := sparse.width_of(self._leaf.kind):
            return width
        raise DataError(f"it holds {self._leaf.layers[0]}, and no sparse rows")

    def _refuse_sparse_rows(self) -> None:
        if sparse.width_of(self._leaf.kind):
            raise DataError("it holds sparse rows, whose fields are Dense and Sparse")

    def as_text(self) -> dict[str, Any]:
        self._refuse_sparse_rows()
        if number_type(self._leaf.kind):
            raise DataError(f"it holds {self._leaf.kind}, and no JSON text")
        return {"flags": DECODE} if self._leaf.is_dictionary else {}

    def as_values(
        self, *, codes: Any = None, dtype: Any = None, fill: Any = None, padding: Any = None
    ) -> Compiled:
        self._refuse_sparse_rows()
        leaf, kind = self._leaf, self._leaf.kind
        if leaf.is_json:
            if codes or any(option is not None for option in (dtype, fill, padding)):
                raise DataError(NOT_ONE_TYPE)
            return Json()._compile(self)
        options: dict[str, Any] = {"flags": DECODE} if leaf.is_dictionary else {}
        name = "int64" if pa.types.is_null(kind) else number_type(kind)
        time_type, finisher = _time_type(kind), None
        if codes or (leaf.is_dictionary and codes is None):
            options, fill = encoding(self._storage, leaf.path, kind, codes or Codes())
            name, time_type = "int64", None
        if dtype is not None:
            name, time_type = dtypes.name_of(dtype), None
            options["type"] = dtypes.hr_type(name, self.output)
        elif time_type and self.output != "arrow":
            name, options["type"] = "int64", _core.TYPES["int64"]
            if self.output == "numpy":
                finisher = functools.partial(np.ndarray.view, dtype=time_type)
        for option, value in (("fill", fill), ("padding", padding)):
            if value is None:
                continue
            if name is None:
                raise DataError(f"it holds {kind}, and no numbers; make Codes of it")
            options[option] = dtypes.bytes_of(_ticks(value, kind) if time_type else value, name)
        tensor = self._tensor_type(is_padded=padding is not None)
        if tensor is not None and name and ("type" in options or not pa.types.is_null(kind)):
            finisher = functools.partial(_shape_tensors, tensor, finisher)
        return Compiled(options, finisher)

    def _tensor_type(self, *, is_padded: bool) -> pa.FixedShapeTensorType | None:
        """The type of the innermost lists, if they are tensors and are not the padded ones."""
        layers = self._leaf.layers
        lists = [at for at, kind in enumerate(layers) if arrays.is_list(kind)]
        kind = layers[lists[-1] - 1] if len(lists) > is_padded else None
        return kind if isinstance(kind, pa.FixedShapeTensorType) else None
