"""What Hugging Face's datasets says of its columns."""

from typing import Any

import pyarrow as pa

from headrace._table import choosing
from headrace._table.derived import Taken
from headrace._table.storage import Memory, Storage


def storage_of(data: Any) -> Storage | None:
    """None unless it is a Dataset."""
    if not isinstance(getattr(getattr(data, "__dict__", {}).get("_data"), "table", None), pa.Table):
        return None
    whole = Memory(data._data.table)
    if data._indices is None:
        return whole
    return Taken(whole, choosing.by_position(data._indices.column(0), len(whole)))
