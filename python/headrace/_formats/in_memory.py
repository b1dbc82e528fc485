"""Tables of data that the program already has."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._formats import huggingface
from headrace._formats.array_dicts import ArrayDict
from headrace._formats.file_columns import UNNAMED_INDEX
from headrace._table.storage import Memory
from headrace._table.table import Table
from headrace._table.values import arrays, python_values


def _members(rows: pa.StructArray, schema: pa.Schema) -> pa.RecordBatch:
    """Flattens structs, with nulls for a null row. pyarrow's `flatten` aborts on some types."""
    batch = pa.record_batch([rows.field(i) for i in range(len(schema))], schema=schema)
    if not rows.null_count:
        return batch
    nulls = rows.is_null().to_numpy(zero_copy_only=False)
    return arrays.take(batch, pa.array(np.arange(len(rows)), mask=nulls))


def _of_pandas(frame: Any) -> pa.Table:
    encoded = {n: python_values.of_series(column) for n, (_, column) in enumerate(frame.items())}
    plain = [number for number, column in encoded.items() if column is None]
    # By default, an index that has a name is left out if its values happen to be a range.
    is_named = any(name is not None for name in frame.index.names)
    rest = frame if len(plain) == len(encoded) else frame.iloc[:, plain]  # iloc copies
    table = pa.Table.from_pandas(rest, preserve_index=is_named)
    names, columns = table.schema.names, table.columns
    for number, column in encoded.items():
        if column is not None:
            names.insert(number, str(frame.columns[number]))
            columns.insert(number, column)
    return pa.table(columns, names=names)


def _as_pyarrow(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.DataFrame):
        return _of_pandas(data)
    if hasattr(data, "__arrow_c_stream__"):
        column = pa.chunked_array(data)
    else:
        column = pa.chunked_array([pa.array(data)])
    if not pa.types.is_struct(column.type):
        return pa.table({"values": column})
    schema = pa.schema(field.with_nullable(True) for field in column.type)
    return pa.Table.from_batches((_members(chunk, schema) for chunk in column.chunks), schema)


def _without_index(table: pa.Table) -> pa.Table:
    kept = [at for at, name in enumerate(table.schema.names) if not UNNAMED_INDEX.fullmatch(name)]
    return table if len(kept) == table.num_columns else table.select(kept)


def from_arrow(data: Any) -> Table:
    """A table of data in memory, which is not copied where its layout allows.

    Args:
        data: A dict of arrays, tensors or lists; a Hugging Face ``Dataset``; or anything with
            ``__arrow_c_stream__`` or ``__arrow_c_array__``, such as a DataFrame. An Arrow array of
            other than structs is the column "values".
    """
    if isinstance(data, Table):
        return data
    if (storage := huggingface.storage_of(data)) is not None:
        return Table(storage)
    if not any(hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__")):
        if isinstance(data, Mapping):
            return Table(ArrayDict(data))
        raise TypeError(
            "from_arrow needs a dict of arrays, as in {'x': array}, or an object with "
            f"__arrow_c_stream__ or __arrow_c_array__, but got the type {type(data).__name__}. "
            "For files or an AnnData, use a read function such as read_parquet or read_anndata"
        )
    try:
        table = _without_index(_as_pyarrow(data))
        if isinstance(schema := getattr(data, "schema", None), pa.Schema):
            table = huggingface.with_stored_images(table, schema)
        return Table(Memory(table))
    except pa.ArrowException as error:
        raise DataError(f"cannot read the Arrow data: {error}") from error
