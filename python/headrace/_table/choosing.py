"""Converts the ways in which users choose rows into row positions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace import _core
from headrace._base import options
from headrace._errors import DataError
from headrace._table.storage import Positions, Storage
from headrace._table.values import arrays, json_type, user_data


def as_numpy(values: Any, *, null: Any = None) -> Any:
    if hasattr(values, "detach"):
        return values.numpy(force=True)
    if not any(hasattr(values, name) for name in ("__arrow_c_array__", "__arrow_c_stream__")):
        return np.asarray(values)
    column = user_data.as_one_array(values)
    if column.null_count and null is None:
        raise DataError("positions should have no nulls")
    return (column.fill_null(null) if column.null_count else column).to_numpy(zero_copy_only=False)


def by_position(values: Any, rows: int) -> Positions:
    """Checks positions against the number of rows. Negative positions count from the end."""
    given = as_numpy(values)
    if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
        raise TypeError(f"positions should be a sequence of integers, but got {values!r:.60}")
    if given.size and not -rows <= int(given.min()) <= int(given.max()) < rows:
        worst = given.max() if int(given.max()) >= rows else given.min()
        raise IndexError(f"position {worst} is not in a table of {rows} rows")
    positions: Positions = given.astype(np.int64)
    positions[positions < 0] += rows
    return positions


def _filter_error(expression: pc.Expression, schema: pa.Schema, names: Sequence[str]) -> str | None:
    try:
        pa.Table.from_batches([], pa.schema(map(schema.field, names))).filter(expression)
    except pa.ArrowException as error:
        return str(error).splitlines()[0]
    return None


def _columns_in(expression: pc.Expression, schema: pa.Schema) -> list[str]:
    """The columns that an expression uses. pyarrow does not say, so this tries leaving out each."""
    text = str(expression)
    mentioned = [name for name in schema.names if name in text]
    # An expression may refer to columns by number.
    if "FieldPath(" in text or _filter_error(expression, schema, mentioned):
        if reason := _filter_error(expression, schema, schema.names):
            for name in mentioned:
                if schema.field(name).type == json_type.JSON:
                    reason = f"column {name!r}: {json_type.ADVICE}, to make a column to filter by"
            raise DataError(f"cannot filter by {expression}: {reason}")
        return list(schema.names)
    needed = [n for n in mentioned if _filter_error(expression, schema, list({*mentioned} - {n}))]
    return needed or schema.names[:1]


def _by_expression(storage: Storage, expression: pc.Expression) -> Positions:
    plain = pa.schema(field.with_type(arrays.without_views(field.type)) for field in storage.schema)
    names, found = _columns_in(expression, plain), [np.zeros(0, np.int64)]
    schema = pa.schema(map(plain.field, names))
    for number in range(storage.n_chunks):
        rows = pa.array(storage.rows_of(number))
        columns = map(arrays.cast, storage.read(number, names).columns, schema.types)
        table = pa.table([*columns, rows], names=[*names, "\0row"])
        found.append(np.sort(table.filter(expression).column(-1).to_numpy()))
    return np.concatenate(found)


def by_condition(storage: Storage, condition: Any) -> Positions:
    if isinstance(condition, pc.Expression):
        return _by_expression(storage, condition)
    mask = as_numpy(condition, null=False)
    if mask.size and mask.dtype != bool:
        raise TypeError(f"filter needs bools, an expression or a function, not {condition!r:.60}")
    if mask.shape != (len(storage),):
        raise ValueError(
            f"the mask has the shape {mask.shape}, but the table has {len(storage)} rows"
        )
    return np.flatnonzero(mask)


def at_random(rows: int, shares: Sequence[float], seed: int) -> list[Positions]:
    """Splits the rows at random, by fractions or by counts. Each part keeps the table's order."""
    options.whole_number("seed", seed, 0, 2**64 - 1)
    sizes = np.asarray(shares)
    are_counts = sizes.dtype.kind in "iu" and sizes.sum() == rows
    if (
        sizes.ndim != 1
        or sizes.dtype.kind not in "iuf"
        or (sizes < 0).any()
        or not (are_counts or math.isclose(sizes.sum(), 1))
    ):
        raise ValueError(f"shares should add up to 1, or to the {rows} rows, but got {shares!r}")
    ends = np.cumsum(sizes) if are_counts else np.round(np.cumsum(sizes) * rows).astype(np.int64)
    shuffled = np.frombuffer(_core.permutation(rows, seed), np.int64)
    return [np.sort(part) for part in np.split(shuffled, ends[:-1])]
