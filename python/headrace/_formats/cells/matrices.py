"""Cells as a storage: their annotations in memory, and matrices whose rows are read as needed."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._io.files import Range
from headrace._table import categories, sparse, var
from headrace._table.derived import Selected
from headrace._table.storage import Path, Positions, Resident, Storage, bytes_per_row
from headrace._table.table import Table
from headrace._table.values import arrays
from headrace._table.values.arrays import assemble, columns_of

MAX_SHARED_CATEGORIES = 1 << 14


class Selection(NamedTuple):
    """The Python form of hr_selection."""

    rows: Positions
    columns: Positions | None
    width: int


class Matrix(abc.ABC):
    """A column with a row for each cell. Any thread may use it. Its pickle refers to its files."""

    kind: pa.DataType
    load_rows: int
    is_remote = False

    @abc.abstractmethod
    def read(self, rows: Positions) -> pa.Array:
        """Reads one or more increasing rows."""

    def take(self, wanted: Positions) -> pa.Array:
        """Reads any rows. It does so in pieces, because unselected genes may need memory too."""
        if not len(wanted):
            return pa.nulls(0, self.kind)
        is_rising = np.all(wanted[1:] > wanted[:-1])  # as in a load, which should make few calls
        rows, inverse = (
            (np.ascontiguousarray(wanted), None)
            if is_rising
            else np.unique(wanted, return_inverse=True)
        )
        pieces = list(map(self.read, np.array_split(rows, max(len(rows) // self.load_rows, 1))))
        found = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
        return found if inverse is None else found.take(inverse)

    def remote_ranges(self, rows: Positions) -> list[Range]:
        """The bytes that a read of these increasing rows would fetch."""
        return []

    @abc.abstractmethod
    def row_bytes(self) -> float:
        """An estimate that depends only on the data."""

    @abc.abstractmethod
    def sources(self) -> list[Any]: ...


class Chunked(Matrix):
    """A matrix that may be stored in compressed chunks, each of which is inflated whole."""

    name: str
    shape: tuple[int, int]
    is_dense = False
    decoded_rows = 1  # how many rows the average compressed chunk has

    @abc.abstractmethod
    def chunk_starts(self) -> Positions:
        """The first row that begins in each compressed chunk."""

    @abc.abstractmethod
    def inflated_bytes(self) -> int: ...


class WithZeros(Matrix):
    """The sparse rows of another matrix as lists of a fixed size. Embeddings are held so."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self.kind = pa.list_(matrix.kind.value_type[1].type, sparse.width_of(matrix.kind))
        self.load_rows, self.is_remote = matrix.load_rows, matrix.is_remote

    def read(self, rows: Positions) -> pa.Array:
        lists, width = self._matrix.read(rows), self.kind.list_size
        indices, values = (member.to_numpy() for member in lists.flatten().flatten())
        lengths = np.diff(lists.offsets.to_numpy())
        if (lengths != width).any() or (indices.reshape(-1, width) != np.arange(width)).any():
            entries, values = values, np.zeros(len(rows) * width, values.dtype)
            np.add.at(values, np.repeat(np.arange(len(rows)) * width, lengths) + indices, entries)
        return pa.FixedSizeListArray.from_arrays(values, type=self.kind)

    def remote_ranges(self, rows: Positions) -> list[Range]:
        return self._matrix.remote_ranges(rows)

    def row_bytes(self) -> float:
        return float(self.kind.list_size * self.kind.value_type.byte_width)

    def sources(self) -> list[Any]:
        return self._matrix.sources()


class Cells(Storage):
    """`rows` has the row of the matrices for each cell; by default, cell i has row i."""

    def __init__(
        self,
        matrices: Mapping[str, Matrix],
        obs: pa.RecordBatch,
        rows: Positions | None = None,
        *,
        is_shuffled: bool = False,
    ) -> None:
        load_rows = min((each.load_rows for each in matrices.values()), default=max(len(obs), 1))
        starts = np.append(np.arange(0, len(obs), load_rows), len(obs))
        schema = pa.schema([*((name, each.kind) for name, each in matrices.items()), *obs.schema])
        super().__init__(schema, starts, load_rows=load_rows)
        self._matrices = dict(matrices)
        self._obs = obs
        self._rows = rows
        self._is_shuffled = is_shuffled

    @property
    def is_shuffled(self) -> bool:
        return self._is_shuffled

    def _of_obs(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._matrices]

    def _matrices_in(self, names: Iterable[str]) -> dict[str, Matrix]:
        return {name: self._matrices[name] for name in names if name in self._matrices}

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self._read(self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        batch = self._read(wanted, names)
        return pa.record_batch(list(map(_compacted, batch.columns)), schema=batch.schema)

    def read_all(self, names: Sequence[str]) -> pa.RecordBatch:
        return self._read(np.arange(len(self)), names)

    def _read(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        annotations = columns_of(arrays.take(self._obs.select(self._of_obs(names)), wanted))
        rows = wanted if self._rows is None else self._rows[wanted]
        matrices = {name: each.take(rows) for name, each in self._matrices_in(names).items()}
        return assemble(self.schema_of(names), annotations, matrices)

    @property
    def is_remote(self) -> bool:
        return any(each.is_remote for each in self._matrices.values())

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        rows = np.unique(rows if self._rows is None else self._rows[rows])
        remote = (each for each in self._matrices_in(names).values() if each.is_remote)
        return [found for each in remote for found in each.remote_ranges(rows)] if len(rows) else []

    def row_bytes(self, names: Sequence[str]) -> float:
        size = sum(bytes_per_row(self._obs.column(name)) for name in self._of_obs(names))
        return size + sum(each.row_bytes() for each in self._matrices_in(names).values())

    def sources(self) -> list[Any]:
        matrices = [[each.sources(), str(each.kind)] for each in self._matrices.values()]
        return [matrices, self._obs, self._rows]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return None if self._matrices_in(names) else (pa.table(self._obs.select(names)), None)

    def _find_categories(self, path: Path) -> pa.Array:
        if path[0] in self._matrices:
            raise DataError("a matrix has no categories")
        column = self._obs.column(path[0])
        return categories.scan([column], column.type, path[1:])


class _WithGenes(Selected):
    """A cache stores var, and so depends on it."""

    def __init__(self, base: Storage, packed: bytes) -> None:
        super().__init__(base, base.schema.names)
        self._packed = packed

    def sources(self) -> list[Any]:
        return [self._base, self._packed]


def as_table(cells: Storage, genes: Any, origin: str | None) -> Table:
    """`origin` is as for `var.pack`. A cache does not depend on it, since it may be random."""
    packed = var.pack(genes)
    marked = packed if origin is None else var.pack(genes, origin)
    return Table(_WithGenes(cells, packed), _var=marked)


def _compacted(column: pa.Array) -> pa.Array:
    """Drops the unused values of a large dictionary. One of barcodes is as long as the atlas."""
    if not pa.types.is_dictionary(column.type) or len(column.dictionary) <= MAX_SHARED_CATEGORIES:
        return column
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        used.indices.cast(column.type.index_type), column.dictionary.take(used.dictionary)
    )
