"""Names a mixture's source in the exceptions that the user's functions raise for it."""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa

from headrace._table.derived import Selected
from headrace._table.storage import Positions, Storage
from headrace._table.table import Table


@contextlib.contextmanager
def errors(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        vars(error).setdefault("__notes__", []).append(f"Raised for the source {source!r}.")
        raise


class _Named(Selected):
    def __init__(self, base: Storage, source: str) -> None:
        super().__init__(base, base.schema.names)
        self._source = source

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        with errors(self._source):
            return super().read(number, names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        with errors(self._source):
            return super().read_rows(wanted, names)


def table(source: str, given: Table) -> Table:
    """A table with the same batches. Without a map, its errors name a file or the source."""
    if not given._storage.has_map:
        return given
    return Table(_Named(given._storage, source), given._fields)
