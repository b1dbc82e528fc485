"""The gene annotations of a table of cells. A table stores them as the bytes of an Arrow stream."""

import base64
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._table import sparse
from headrace._table.values import arrays

MATRIX = "X"  # the column whose genes they are

# Where an index only numbers the genes, the first of these that var has gives their names.
NAME_COLUMNS = (
    *("feature_id", "var_id", "gene_id", "gene_ids", "ensembl_id"),
    *("feature_name", "gene_name", "gene_symbol", "gene_symbols", "symbol"),
)

_KEY = b"headrace.var"


def pack(frame: Any) -> bytes:
    return arrays.serialize(pa.Table.from_pandas(frame, preserve_index=True))


def unpack(packed: bytes) -> Any:
    return pa.ipc.open_stream(packed).read_pandas()


def as_metadata(packed: bytes | None) -> dict[bytes, bytes]:
    """The annotations as metadata for a file's schema."""
    return {_KEY: base64.b64encode(packed)} if packed else {}


def from_metadata(schema: pa.Schema) -> bytes | None:
    return base64.b64decode((schema.metadata or {}).get(_KEY, b"")) or None


def is_kept(before: pa.Schema, after: pa.Schema) -> bool:
    """Whether the annotations still apply. They do not if the matrix's width has changed."""
    widths = {sparse.width_of(s.field(MATRIX).type) for s in (before, after) if MATRIX in s.names}
    return len(widths) < 2


def has_default_index(frame: Any) -> bool:
    """Whether its genes are called 0, 1 and so on, as by anndata when it is given no names."""
    return all(str(name) == str(number) for number, name in enumerate(frame.index))


def name_column(frames: Sequence[Any]) -> str | None:
    """The column that names the genes of all frames, if the index of any only numbers them.

    Other numbers than the default may be Entrez ids. But beside a "feature_id", they are what is
    left of the default after filtering.
    """
    candidates: Sequence[str] = ()
    if any(map(has_default_index, frames)):
        candidates = NAME_COLUMNS
    elif any(all(str(name).isdigit() for name in frame.index) for frame in frames):
        candidates = NAME_COLUMNS[:1]
    return next((name for name in candidates if all(name in frame for frame in frames)), None)


def are_same(first: Any, second: Any) -> bool:
    """Whether two frames have the same genes in the same order."""
    if not first.index.equals(second.index):
        return False
    if column := name_column([first, second]):
        return list(map(str, first[column])) == list(map(str, second[column]))
    return not has_default_index(first) or bool(first.equals(second))


def check_same(packed: Sequence[bytes | None]) -> None:
    """Raises unless the tables have the same genes, so that they can be joined."""
    first = next(filter(None, packed), b"")
    for number, each in enumerate(packed):
        if each and each != first and not are_same(unpack(first), unpack(each)):
            raise DataError(
                f"table {number} has other genes than the first, or in another order; "
                "read each with the same list of names in genes="
            )
