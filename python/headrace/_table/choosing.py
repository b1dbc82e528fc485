"""Converts the ways in which users choose rows into row positions."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace import _core
from headrace._base import options
from headrace._errors import DataError
from headrace._order.row_values import is_sliced_first, spans
from headrace._table import pieces
from headrace._table.pieces import KeptPositions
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


def _by_expression(storage: Storage, expression: pc.Expression) -> Iterator[Positions]:
    plain = pa.schema(field.with_type(arrays.without_views(field.type)) for field in storage.schema)
    names, first = _columns_in(expression, plain), 0
    schema = pa.schema(map(plain.field, names))
    for batch in pieces.batches(storage, names):
        rows = pa.array(np.arange(first, first + len(batch)))
        columns = map(arrays.cast, batch.columns, schema.types)
        table = pa.table([*columns, rows], names=[*names, "\0row"])
        yield np.sort(table.filter(expression).column(-1).to_numpy(), kind="stable")
        first += len(batch)


def _by_mask(rows: int, condition: Any) -> Iterator[Positions]:
    def check(mask: Any, shape: tuple[int, ...]) -> None:
        if mask.size and mask.dtype != bool:
            raise TypeError(
                f"filter needs bools, an expression or a function, not {condition!r:.60}"
            )
        if shape != (rows,):
            raise ValueError(f"the mask has the shape {shape}, but the table has {rows} rows")

    mask = condition
    if not is_sliced_first(mask) or len(mask) == 0:
        mask = as_numpy(mask, null=False)
        check(mask, mask.shape)
    for span in spans(len(mask)):
        piece = as_numpy(mask[span], null=False)
        check(piece, (len(mask), *piece.shape[1:]))
        yield np.flatnonzero(piece) + span.start


def _joined(parts: Iterable[Positions], rows: int) -> KeptPositions:
    """A bytearray grows in place, where np.concatenate would need the memory twice."""
    kind, joined = pieces.position_type(rows), bytearray()
    for part in parts:
        joined += part.astype(kind).data
    return np.frombuffer(joined, kind)


def by_condition(storage: Storage, condition: Any) -> KeptPositions:
    if isinstance(condition, pc.Expression):
        return _joined(_by_expression(storage, condition), len(storage))
    return _joined(_by_mask(len(storage), condition), len(storage))


def _part_of_each_row(rows: int, starts: Positions, seed: int) -> Any:
    """A part has the rows that are in its range of a permutation."""
    largest = int(np.diff(starts).argmax())
    owners = np.empty(rows, np.min_scalar_type(len(starts)))
    for span in spans(rows):
        owners[span] = largest
    for part, (first, end) in enumerate(itertools.pairwise(starts.tolist())):
        for span in spans(end - first) if part != largest else ():
            shuffled = _core.permutation(rows, seed, first + span.start, first + span.stop)
            owners[np.frombuffer(shuffled, np.int64)] = part
    return owners


def at_random(rows: int, shares: Sequence[float], seed: int) -> list[KeptPositions]:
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
    starts = np.minimum([0, *ends[:-1].tolist(), rows], rows)
    owners = _part_of_each_row(rows, starts, seed)
    parts: list[Any] = [np.empty(size, pieces.position_type(rows)) for size in np.diff(starts)]
    filled = [0] * len(parts)
    for span in spans(rows):
        by_part = np.argsort(owners[span], kind="stable") + span.start
        for part, own in enumerate(np.split(by_part, np.bincount(owners[span]).cumsum()[:-1])):
            parts[part][filled[part] : filled[part] + len(own)] = own
            filled[part] += len(own)
    return parts
