"""Tables of data that the program already has."""

from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import arrays, huggingface
from headrace._table.storage import Memory
from headrace._table.table import Table


def _members(rows: pa.StructArray, schema: pa.Schema) -> pa.RecordBatch:
    """Those of a null row are null. pyarrow's flatten would abort on some types."""
    batch = pa.record_batch([rows.field(i) for i in range(len(schema))], schema=schema)
    if not rows.null_count:
        return batch
    nulls = rows.is_null().to_numpy(zero_copy_only=False)
    return arrays.take(batch, pa.array(np.arange(len(rows)), mask=nulls))


def _as_pyarrow(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "__arrow_c_stream__"):
        column = pa.chunked_array(data)
    else:
        column = pa.chunked_array([pa.array(data)])
    if not pa.types.is_struct(column.type):
        return pa.table({"values": column})
    schema = pa.schema(field.with_nullable(True) for field in column.type)
    return pa.Table.from_batches((_members(chunk, schema) for chunk in column.chunks), schema)


def from_arrow(data: Any) -> Table:
    """A table of anything with ``__arrow_c_stream__`` or ``__arrow_c_array__``, without a copy.

    A Hugging Face ``Dataset`` will do too. An array of other than structs is the column "values".
    """
    if isinstance(data, Table):
        return data
    if (storage := huggingface.storage_of(data)) is not None:
        return Table(storage)
    if not any(hasattr(data, name) for name in ("__arrow_c_stream__", "__arrow_c_array__")):
        raise TypeError(
            "from_arrow needs an object with __arrow_c_stream__ or __arrow_c_array__, "
            f"but got a {type(data).__name__}; pyarrow.table(...) makes one of a dict"
        )
    try:
        return Table(Memory(_as_pyarrow(data)))
    except pa.ArrowException as error:
        raise DataError(f"cannot read the Arrow data: {error}") from error
