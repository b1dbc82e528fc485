"""The storage that `pack` makes. C plans and writes its rows; see include/headrace/tokens.h."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace import _core
from headrace._base import options as checks
from headrace._errors import DataError
from headrace._table import flat
from headrace._table.derived import Selected
from headrace._table.fields.field_choice import no_such_column
from headrace._table.map.deferred import Step
from headrace._table.map.stored_copy import StoredCopy
from headrace._table.packing import shift_mark
from headrace._table.packing.computed_storage import ComputedStorage
from headrace._table.packing.token_files import COLUMN, TokenFiles, scanned_by
from headrace._table.storage import Storage
from headrace._table.values import arrays

MAX_LENGTH = 1 << 24
WHOLE, SHIFT, SHUFFLE, FLATTEN = 1, 2, 4, 8  # enum hr_pack_flags

_POSITIONS = "position_ids"
_MASK = "attention_mask"  # with one, a model ignores the positions and attends across documents


class Options(NamedTuple):
    length: int
    column: str
    flags: int
    pad: int
    seed: int


def checked(
    length: int, column: str, pad: int, seed: int | None, *, split: bool, shift: bool, flatten: bool
) -> Options:
    for name, value in ("split", split), ("shift", shift), ("flatten", flatten):
        if not isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} should be True or False, but got {name}={value!r}")
    return Options(
        checks.whole_number("length", length, 1, MAX_LENGTH),
        column,
        int(WHOLE * (not split) + SHIFT * shift + SHUFFLE * (seed is not None) + FLATTEN * flatten),
        checks.whole_number("pad", pad, -(2**63), 2**63 - 1),
        0 if seed is None else checks.whole_number("seed", seed, 0, 2**64 - 1),
    )


def other_columns(schema: pa.Schema, column: str) -> dict[str, pa.DataType]:
    """The columns that are packed like the tokens, and the types of their elements.

    Raises if the tokens or the labels cannot be packed.
    """
    if not isinstance(column, str) or column not in schema.names:
        raise no_such_column(schema, column)
    if column in (_MASK, _POSITIONS):
        raise ValueError(f"column should name the tokens, but got column={column!r}")
    elements = {field.name: flat.element_of(field.type) for field in schema}
    found = {name: kind for name, kind in elements.items() if kind is not None}
    has_labels = "labels" in schema.names and arrays.is_list(schema.field("labels").type)
    for name in [column, "labels"] if has_labels else [column]:
        if not pa.types.is_integer(found.get(name, pa.null())):
            kind = schema.field(name).type
            raise DataError(f"pack needs lists of integers, but column {name!r} holds {kind}")
    left_out = {column, COLUMN, _POSITIONS, _MASK}
    return {name: kind for name, kind in found.items() if name not in left_out}


def _has_restart(positions: pa.Array) -> bool:
    """Whether a list has a 0 directly after a higher number."""
    values = pc.list_flatten(positions).to_numpy(zero_copy_only=False)
    restarts = np.flatnonzero((values[1:] == 0) & (values[:-1] > 0)) + 1
    ends = pc.list_value_length(positions).fill_null(0).to_numpy().cumsum()
    return not np.isin(restarts, ends).all()


def _evidence_in(schema: pa.Schema) -> list[str]:
    """The columns that are left out, but show whether each row is one whole document."""
    names = (name for name in (_MASK, _POSITIONS) if name in schema.names)
    return [name for name in names if flat.element_of(schema.field(name).type) is not None]


def _without_evidence(chunk: pa.RecordBatch) -> pa.RecordBatch:
    names = _evidence_in(chunk.schema)
    if _MASK in names and pc.min(pc.list_flatten(chunk[_MASK])).as_py() == 0:
        raise DataError(
            f"column {_MASK!r} has zeros, so the documents have been padded, and pack would treat "
            "their padding as tokens; tokenise them without padding"
        )
    if _POSITIONS in names and _has_restart(chunk[_POSITIONS]):
        raise DataError(
            f"column {_POSITIONS!r} restarts within a row, so the table is already packed; pack "
            "its documents instead, or select the other columns to treat each row as one document"
        )
    return chunk.drop_columns(names)


def is_at_hand(storage: Storage, column: str) -> bool:
    """Whether it can be packed without a copy. If not, packing waits for the table's first use."""
    return storage.resident([column, *other_columns(storage.schema, column)]) is not None


def files_in_order(step: Step | None, options: Options) -> TokenFiles | None:
    """If the step is the scan of `read_tokens`, and these options need none, its files."""
    return None if options.flags & (WHOLE | SHUFFLE) else scanned_by(step)


def count_rows(documents: Storage, options: Options) -> pa.RecordBatch:
    """Packs them, for `with_count`. A cache stores the result, so that later runs read nothing."""
    made = documents._memo["packed", options] = Packed(documents, options)
    return pa.record_batch({"rows": [len(made)]})


def with_count(documents: Storage, options: Options, count: pa.RecordBatch) -> "Packed":
    made: Packed | None = documents._memo.pop(("packed", options), None)
    return Packed(documents, options, count["rows"][0].as_py()) if made is None else made


class Packed(ComputedStorage):
    """The documents of a storage, or of token files that have not been scanned.

    Args:
        rows: Their number, if it is known. The documents are then read only when rows are.
    """

    def __init__(
        self, documents: Storage | TokenFiles, options: Options, rows: int | None = None
    ) -> None:
        self._copy = StoredCopy("pack", "call cache before pack")
        stored = pa.schema({COLUMN: pa.list_(pa.int64())})
        if isinstance(documents, Storage):  # tables that pack the same documents share their copy
            self._copy = documents._memo.setdefault(("to pack", options.column), self._copy)
            stored = documents.schema
        others = other_columns(stored, options.column)
        self._documents, self._options, self._others = documents, options, list(others)
        table = None
        if rows is None:
            table, rows = self._pack()
        made = dict.fromkeys(flat.COLUMNS, pa.int64())
        schema = pa.schema(
            flat.marked(pa.field(name, pa.large_list(kind)))
            if options.flags & FLATTEN
            else pa.field(name, pa.list_(kind, options.length))
            for name, kind in (made | others | made).items()
        )
        schema = shift_mark.marked(schema, shift=bool(options.flags & SHIFT))
        super().__init__(schema, rows, options.length, table)

    def _exported(self) -> tuple[object, Any]:
        """The documents' capsule, and the positions of those to pack."""
        documents = self._documents
        if isinstance(documents, TokenFiles):
            return documents.opened, None
        names, evidence = [self._options.column, *self._others], _evidence_in(documents.schema)
        if (resident := documents.resident(names)) is None:
            copy = self._copy.table(Selected(documents, names + evidence), _without_evidence)
            return copy.__arrow_c_stream__(), None
        for chunk in documents.chunks(evidence) if evidence else ():
            _without_evidence(chunk)
        table, positions = resident
        if positions is None:
            return table.__arrow_c_stream__(), None
        return table.__arrow_c_stream__(), np.ascontiguousarray(positions, np.int64).data

    def _pack(self) -> tuple[object, int]:
        length, column, flags, pad, seed = self._options
        others = tuple(name.encode() for name in self._others)
        data, positions = self._exported()
        made = _core.pack_table(data, positions, column.encode(), others, flags, length, pad, seed)
        return made[:2]

    def _compute(self) -> object:
        table, rows = self._pack()
        if rows != len(self):
            raise DataError(
                f"the documents had to be read again, and now fill {rows} rows instead of "
                f"{len(self)}; if a map gives other results each time, call cache before pack"
            )
        return table

    def sources(self) -> list[Any]:
        documents = self._documents
        own = documents if isinstance(documents, Storage) else documents.sources()
        return [own, *self._options]
