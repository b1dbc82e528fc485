"""Flattened tables, which `pack(flatten=True)` marks in the metadata of its columns.

Their rows are lists without padding. A batch joins those lists into one row, and has the other
keys that transformers' DataCollatorWithFlattening gives for FlashAttention.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields.field import Field, Finisher
from headrace._fields.values import Values
from headrace._table.base import split_rows
from headrace._table.values import arrays

_MARK = {b"headrace.flatten": b"1"}
COLUMNS = ("input_ids", "labels", "position_ids")  # that `pack` makes
_BOUNDS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def marked(field: pa.Field) -> pa.Field:
    return field.with_metadata(_MARK)


def is_flat(schema: pa.Schema) -> bool:
    fields = (schema.field(name) for name in COLUMNS if schema.get_field_index(name) >= 0)
    return any(_MARK.items() <= (field.metadata or {}).items() for field in fields)


def check_same(schemas: Sequence[pa.Schema]) -> None:
    """In a flattened batch, the padding of another table's rows would pass for tokens."""
    are_flat = list(map(is_flat, schemas))
    if any(are_flat) and not all(are_flat):
        raise DataError(
            f"table {are_flat.index(True)} was packed with flatten=True, but table "
            f"{are_flat.index(False)} was not; pack them in the same way"
        )


def element_of(kind: pa.DataType) -> pa.DataType | None:
    """The type of the elements, for a list of numbers or bools."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    item = arrays.element_type(kind) if arrays.is_list(kind) else pa.null()
    is_number = pa.types.is_integer(item) or pa.types.is_floating(item) or item == pa.bool_()
    return item if is_number else None


class _Joined:
    """The elements of all lists of a column, as one row.

    The gatherer slices a column's elements into rows. Every slice of this is the whole.
    """

    def __init__(self, elements: Any) -> None:
        self.row = elements[None]

    def __getitem__(self, _: slice) -> "_Joined":
        return self


def _with_bounds(batch: dict[str, Any]) -> dict[str, Any]:
    positions: Any = batch.get("position_ids")
    if not hasattr(positions, "shape") or len(positions) != 1:
        return batch
    is_tensor = not isinstance(positions, np.ndarray)
    plain = np.ascontiguousarray(positions.numpy() if is_tensor else positions, np.int64)
    data, longest = _core.sequence_bounds(plain.data)
    bounds = np.frombuffer(data, np.int32)
    bounds = sys.modules["torch"].from_numpy(bounds) if is_tensor else bounds
    return batch | dict(zip(_BOUNDS, (bounds, bounds, longest, longest), strict=True))


def _finish(batch: dict[str, Any]) -> dict[str, Any]:
    for name, column in batch.items():
        if type(column) is list:
            batch[name] = next((each.row for each in column if type(each) is _Joined), column)
    return _with_bounds(batch)


def _is_joined(column: pa.Field, field: Field | None) -> bool:
    is_ragged = isinstance(column.type, pa.ListType | pa.LargeListType)
    return is_ragged and element_of(column.type) is not None and isinstance(field, Values | None)


def finishers(schema: pa.Schema, fields: Mapping[str, Field]) -> dict[str | None, Finisher]:
    """What a gatherer needs to flatten its batches; nothing if the table is not flattened."""
    if not is_flat(schema):
        return {}
    joined = [column.name for column in schema if _is_joined(column, fields.get(column.name))]
    return {**dict.fromkeys(joined, _Joined), None: _finish}


class Row(dict[str, Any]):
    """A row of a flattened table. PyTorch's default_collate joins these into one."""


def _collate(rows: Sequence[Row], *, collate_fn_map: Any) -> dict[str, Any]:
    torch, batch = sys.modules["torch"], {}
    shapes = [next((np.shape(row[n]) for n in COLUMNS if n in row), None) for row in rows]
    for name in rows[0]:
        values = [row[name] for row in rows]
        if [getattr(each, "shape", ()) for each in values] == shapes:
            batch[name] = torch.cat([torch.as_tensor(each, device="cpu") for each in values])[None]
        else:
            batch[name] = _torch_collation().collate(values, collate_fn_map=collate_fn_map)
    return _with_bounds(batch)


def _torch_collation() -> Any:
    return sys.modules.get("torch.utils.data._utils.collate")


def as_row(batch: Any) -> Any:
    """The one row of a flattened batch, which may have been transformed."""
    if not isinstance(batch, Mapping):
        return split_rows(batch, 1)[0]
    if stock := _torch_collation():
        stock.default_collate_fn_map[Row] = _collate  # PyTorch's documented way to extend it
    return Row(split_rows({n: value for n, value in batch.items() if n not in _BOUNDS}, 1)[0])
