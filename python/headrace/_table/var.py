"""The gene annotations of a table of cells. A table stores them as the bytes of an Arrow stream."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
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

_POSITION_DIGITS = 6  # Entrez ids have up to 9
_KEY, _ORIGIN = b"headrace.var", b"headrace.origin"

SAME_ORDER_ADVICE = (
    "set their var_names, or if they do have the same genes in the same order, read each with "
    "genes=list(table.var.index) of one of them"
)


def pack(frame: Any, origin: str | None = None) -> bytes:
    """Genes that have no names get an `origin`, such as their file. They match only their own."""
    table = pa.Table.from_pandas(frame, preserve_index=True)
    if origin is not None:
        digest = hashlib.sha256(origin.encode(errors="surrogateescape")).hexdigest()
        table = table.replace_schema_metadata(table.schema.metadata | {_ORIGIN: digest})
    return arrays.serialize(table)


def _origin_of(packed: bytes) -> bytes | None:
    origin: bytes | None = (pa.ipc.open_stream(packed).schema.metadata or {}).get(_ORIGIN)
    return origin


def unpack(packed: bytes) -> Any:
    return pa.ipc.open_stream(packed).read_pandas()


def as_metadata(packed: bytes | None) -> dict[bytes, bytes]:
    """The annotations as metadata for a file's schema."""
    return {_KEY: base64.b64encode(packed)} if packed else {}


def from_metadata(schema: pa.Schema) -> bytes | None:
    return base64.b64decode((schema.metadata or {}).get(_KEY, b"")) or None


def is_kept(before: pa.Schema, after: pa.Schema) -> bool:
    """Whether the annotations still apply. They do not if the matrix's width has changed."""
    kinds = (each.field(MATRIX).type for each in (before, after) if MATRIX in each.names)
    return len({sparse.width_of(sparse.type_for(kind)) for kind in kinds}) < 2


def _are_positions(values: Any) -> bool:
    """anndata counts genes from 0 when it is given no names, and R from 1. No Entrez id is 0."""
    if not all(str(each).isdigit() for each in values):
        return False
    names = list(map(str, values))
    return "0" in names or names == [str(number + 1) for number in range(len(names))]


def has_default_index(frame: Any) -> bool:
    """Whether its genes are called by their positions, perhaps those before a filter."""
    return _are_positions(frame.index)


def has_no_names(frame: Any) -> bool:
    """Whether nothing tells its genes apart, so that a frame of other genes could be equal."""
    if not has_default_index(frame) or name_column([frame]):
        return False
    columns = (column for _, column in frame.items() if not _are_positions(column))
    return all(len(set(map(str, column))) <= max(len(frame) // 2, 2) for column in columns)


def _are_numbered_differently(frames: Sequence[Any], column: str) -> bool:
    """Whether a gene has different numbers in two frames, and those could be positions."""
    numbers: dict[str, str] = {}
    for frame in frames:
        own = frame[column].dropna().drop_duplicates(keep=False)
        for number, name in zip(map(str, own.index), map(str, own), strict=True):
            if numbers.setdefault(name, number) != number:
                return all(len(str(n)) <= _POSITION_DIGITS for each in frames for n in each.index)
    return False


def name_column(frames: Sequence[Any]) -> str | None:
    """The column that names the genes of all frames, if the index of any only numbers them.

    Other numbers than the default may be Entrez ids. But beside a "feature_id", or if the frames
    disagree about them, they are what is left of the default after filtering.
    """
    shared = (name for name in NAME_COLUMNS if all(name in each for each in frames))
    column = next((c for c in shared if not any(_are_positions(each[c]) for each in frames)), None)
    if column is None or any(map(has_default_index, frames)):
        return column
    if not any(all(str(name).isdigit() for name in frame.index) for frame in frames):
        return None
    return (
        column if column == NAME_COLUMNS[0] or _are_numbered_differently(frames, column) else None
    )


def are_same(first: Any, second: Any) -> bool:
    """Whether two frames have the same genes in the same order."""
    if not first.index.equals(second.index):
        return False
    if column := name_column([first, second]):
        return list(map(str, first[column])) == list(map(str, second[column]))
    return not has_default_index(first) or bool(first.equals(second))


def check_same(tables: Mapping[str, bytes | None]) -> None:
    """Raises unless the tables have the same genes. The keys name the tables in the error."""
    found = [(name, packed) for name, packed in tables.items() if packed]
    for name, packed in found[1:]:
        first, ours = found[0]
        if packed == ours:
            continue
        if not are_same(unpack(ours), unpack(packed)):
            raise DataError(
                f"{name} has other genes than {first}, or in another order; "
                "read each with the same list of names in genes="
            )
        if _origin_of(ours) != _origin_of(packed):
            raise DataError(
                f"the genes of {first} and {name} are only numbered, which does not say how they "
                f"match; {SAME_ORDER_ADVICE}"
            )
