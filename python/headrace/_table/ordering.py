"""Chooses a table's shuffle window, and reads the columns that its order needs.

Everything here depends only on the data, so every rank gets the same result.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._fields.codes import Codes
from headrace._fields.field import Field
from headrace._order.options import OrderOptions
from headrace._order.row_values import PIECE_ROWS, Lengths, Weights, spans
from headrace._table import categories, pieces
from headrace._table.fields import lengths
from headrace._table.storage import Memory, Positions, Storage
from headrace._table.values import arrays

# A window is the chunks that decode to WINDOW_BYTES. Up to three windows are in memory at once.
WINDOW_BYTES = 64 << 20
# The first batch waits until each chunk of a window has been opened, and each row has been planned.
MAX_SMALL_CHUNKS = 256
MAX_SMALL_ROWS = 1 << 20

# Large chunks need more room. A window has at least this many, within the two limits.
WINDOW_CHUNKS = 8
MAX_WINDOW_BYTES = 512 << 20
MAX_WINDOW_ROWS = 1 << 22

# A storage that can read any rows is shuffled in small blocks instead of chunks. Cells are sorted
# by dataset, and these sizes put most datasets of an atlas in each window.
BLOCK_ROWS = 64
WINDOW_BLOCKS = 1024
MAX_BLOCKS_BYTES = 1 << 30
MAX_BLOCKS = 1 << 24  # per table; the plan stores a few numbers for each

# Rows that were shuffled when they were written are mixed by fewer and longer blocks, of which less
# is decoded in vain. annbatch advises a window of as many.
SHUFFLED_BLOCK_ROWS = 128
SHUFFLED_WINDOW_BLOCKS = 256


def _default_blocks(storage: Storage) -> tuple[int, int]:
    """The rows of a block, and the blocks of a window."""
    if storage.is_shuffled:
        return SHUFFLED_BLOCK_ROWS, SHUFFLED_WINDOW_BLOCKS
    return BLOCK_ROWS, WINDOW_BLOCKS


def chunk_starts(storage: Storage, block_rows: int = 0) -> Positions:
    """The first row of each chunk that a loader holds, followed by the number of rows."""
    if not storage.load_rows:
        return storage.starts
    step = max(block_rows or _default_blocks(storage)[0], -(-len(storage) // MAX_BLOCKS))
    return np.append(np.arange(0, len(storage), step), len(storage))


def window_rows(storage: Storage) -> int:
    """The default shuffle window. A saved state has its own, so this rule may change."""
    names = storage.schema.names
    size = max(storage.row_bytes(names), 1)
    if storage.load_rows:
        block, count = _default_blocks(storage)
        return block * max(1, min(count, int(MAX_BLOCKS_BYTES / size / block)))
    largest = int(np.diff(storage.starts).max(initial=1))
    rows = min(WINDOW_CHUNKS * largest, MAX_WINDOW_BYTES / size, MAX_WINDOW_ROWS)
    # A block of several chunks is decoded in order, so only a few can be asked for in any order.
    if 0 < storage.n_chunks == len(storage.blocks):
        chunks = min(WINDOW_BYTES / max(storage.chunk_bytes(names), 1), MAX_SMALL_CHUNKS)
        rows = max(rows, min(chunks * len(storage) / storage.n_chunks, MAX_SMALL_ROWS))
    return largest * max(1, int(rows / largest))


def _check_column(storage: Storage, name: str) -> None:
    if name not in storage.schema.names:
        raise ValueError(f"the table has no column {name!r}; it has {storage.schema.names}")


def _over_column(
    storage: Storage, name: str, measure: Callable[[pa.Array], pa.Array], step: int = 0
) -> Iterator[NDArray[Any]]:
    """Yields what `measure` gives for each row, in pieces.

    For some rows of a table in memory it measures all rows, since a value may be large to copy.
    """
    table, positions = pieces.in_memory(storage, [name]) or (None, None)
    batches = pieces.batches(storage if positions is None else Memory(table), [name], step)
    parts = (measure(batch.column(0)).to_numpy(zero_copy_only=False) for batch in batches)
    if positions is None:
        yield from parts
    elif pieces.is_sorted(positions):
        first = 0
        for part in parts:
            start, end = pieces.search(positions, [first, first + len(part)])
            yield part[positions[start:end] - first]
            first += len(part)
    else:
        values = np.concatenate(list(parts))
        yield from (values[positions[span]] for span in spans(len(positions)))


def _plain(column: pa.Array) -> pa.Array:
    if isinstance(column.type, pa.BaseExtensionType):
        return _plain(column.storage)
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    return column if column.type.num_fields else column.cast(arrays.without_views(column.type))


def _lengths(storage: Storage, name: str, field: Field | None) -> Lengths:
    def measure(column: pa.Array) -> pa.Array:
        column = _plain(column)
        if arrays.is_list(column.type):
            column = lengths.of_lists(column, field)
        elif column.type in (pa.string(), pa.large_string()):
            column = pc.utf8_length(column)
        elif column.type in (pa.binary(), pa.large_binary()):
            column = pc.binary_length(column)
        elif pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            return column.cast(pa.float64()).fill_null(0)
        elif not pa.types.is_integer(column.type):
            raise DataError(f"bucket's column {name!r} holds {column.type}, which gives no length")
        return column.cast(pa.int64()).fill_null(0)

    _check_column(storage, name)
    found = _over_column(storage, name, measure)
    padded = (part if part.dtype.kind == "f" else lengths.as_batched(part, field) for part in found)
    return Lengths.from_pieces(padded, len(storage))


def _balancing_weights(storage: Storage, name: str) -> Weights:
    kind = _plain(arrays.empty_batch(storage.schema_of([name])).column(0)).type
    if kind != categories.leaf_type(kind, ())[0] or pa.types.is_struct(kind):
        raise DataError(f"weights' column {name!r} holds {kind}, not classes")
    known = storage.categories((name,))

    def classify(column: pa.Array) -> pa.Array:
        return pc.add(pc.index_in(_plain(column), known).fill_null(-1), 1)

    # The array of the sums first holds each row's class, where 0 stands for a null.
    out, counts, done = np.empty(len(storage)), np.zeros(len(known) + 1, np.int64), 0
    # Each call of index_in hashes all categories again.
    for classes in _over_column(storage, name, classify, max(PIECE_ROWS, 2 * len(known))):
        found = np.bincount(classes)
        counts[: len(found)] += found
        out[done : done + len(classes)] = classes
        done += len(classes)
    shares = (1 / counts[out[span].astype(np.intp)] for span in spans(len(out)))
    return Weights.from_pieces(shares, out)


def _given_weights(storage: Storage, name: str) -> Weights:
    def checked() -> Iterator[NDArray[Any]]:
        first = 0
        for part in _over_column(storage, name, lambda column: _plain(column).cast(pa.float64())):
            if len(rows := first + np.flatnonzero(~(np.isfinite(part) & (part >= 0)))[:1]):
                value = storage.read_rows(rows, [name]).column(0)[0].as_py()
                raise DataError(
                    f"weights' column {name!r} has {'a null' if value is None else value} in row "
                    f"{rows[0]}, but a weight must be finite and not negative; replace it, or "
                    "filter the row out"
                )
            yield part
            first += len(part)

    weights = Weights.from_pieces(checked(), np.empty(len(storage)))
    if len(storage) and weights.cumulative[-1] == 0:
        raise DataError(f"weights' column {name!r} is 0 in every row, so no row can be drawn")
    return weights


def _weights(storage: Storage, name: str, field: Field | None) -> Weights:
    """Floats and decimals are weights, unless their field is Codes. Other values are classes."""
    _check_column(storage, name)
    kind = storage.schema.field(name).type
    is_fractional = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_fractional and not isinstance(field, Codes):
        return _given_weights(storage, name)
    return _balancing_weights(storage, name)


def with_arrays(
    order_options: OrderOptions, storage: Storage, fields: Mapping[str, Field]
) -> OrderOptions:
    """Replaces the column names in `bucket` and `weights` by the columns' values."""
    bucket, weights = order_options.bucket, order_options.weights
    if bucket and isinstance(bucket.by, str):
        by = _lengths(storage, bucket.by, fields.get(bucket.by))
        bucket = dataclasses.replace(bucket, by=by)
    if isinstance(weights, str):
        weights = _weights(storage, weights, fields.get(weights))
    return dataclasses.replace(order_options, bucket=bucket, weights=weights)
