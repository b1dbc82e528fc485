"""Makes one table of the tables behind PyTorch's Subset and ConcatDataset, which stay unchanged."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import choosing, flat, sparse, var
from headrace._table.base import RowSeeds
from headrace._table.derived import Selected, Taken, by_slice
from headrace._table.detect import is_subset, is_table, tables_in
from headrace._table.fields import agreement
from headrace._table.joined import Joined
from headrace._table.packing import shift_mark
from headrace._table.source import TableSource
from headrace._table.storage import Path, Positions, Storage
from headrace._table.table import Table

Indices = range | Positions


def _indices_of(subset: Any) -> Indices:
    """A copy of them. Raises TypeError or IndexError unless they are rows of its dataset."""
    given, rows = subset.indices, len(subset.dataset)
    if type(given) is range and given and min(given[0], given[-1]) >= 0:
        choosing.by_position([given[0], given[-1]], rows)
        return given
    return choosing.by_position(given, rows)


def _look_up(indices: Any, keys: Any) -> Any:
    if isinstance(indices, np.ndarray) or hasattr(indices, "detach"):
        return choosing.as_numpy(indices)[np.asarray(keys)]
    return [indices[key] for key in keys]


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return a is b or (type(a) is type(b) is range and a == b)


def _outline(dataset: Any) -> Any:
    """A table; [the outline of a Subset's dataset, its indices]; or [the list of the parts']."""
    if is_table(dataset):
        return dataset
    if is_subset(dataset):
        return [_outline(dataset.dataset), _indices_of(dataset)]
    if not np.array_equal(np.cumsum(list(map(len, dataset.datasets))), dataset.cumulative_sizes):
        raise IndexError("the lengths of its parts have changed")
    return [list(map(_outline, dataset.datasets))]


def _storage_of(outline: Any) -> Storage:
    match outline:
        case [parts]:
            return Joined(list(map(_storage_of, parts)))
        case [inner, range(start=start, stop=stop, step=step)]:
            return by_slice(_storage_of(inner), slice(start, stop if stop >= 0 else None, step))
        case [inner, positions]:
            return Taken(_storage_of(inner), positions)
    storage: Storage = outline._storage
    return storage


def _are_alike(tables: Sequence[Table]) -> bool:
    """Whether the rows of one table can be batched as those of any other."""
    first = tables[0]
    return all(
        set(each.schema.names) == set(first.schema.names)
        and agreement.is_same([each._fields, each._transform], [first._fields, first._transform])
        for each in tables
    )


def _check_joinable(tables: Sequence[Table]) -> None:
    """Columns of one type may still mean different things, which `concat` refuses too."""
    try:
        if any(map(sparse.is_matrix, tables[0].schema.types)):
            var.check_same({f"table {n}": each._var for n, each in enumerate(tables)})
        shift_mark.check_same({f"table {n}": each.schema for n, each in enumerate(tables)})
        flat.check_same([each.schema for each in tables])
    except DataError as error:
        raise DataError(f"in the ConcatDataset, {error}") from None


class _WithCategories(Selected):
    """A storage with the categories of a concatenation that it belongs to."""

    def __init__(self, base: Storage, whole: Storage) -> None:
        super().__init__(base, base.schema.names)
        self._whole = whole

    def categories(self, path: Path) -> pa.Array:
        is_alike = self.schema.field(path[0]).type == self._whole.schema.field(path[0]).type
        return (self._whole if is_alike else self._base).categories(path)


def _with_categories(dataset: Any, whole: Storage) -> Any:
    if isinstance(dataset, Table):
        return dataset._over(_WithCategories(dataset._storage, whole))
    duplicate = copy.copy(dataset)
    if is_subset(dataset):
        duplicate.dataset = _with_categories(dataset.dataset, whole)
    else:
        duplicate.datasets = [_with_categories(part, whole) for part in dataset.datasets]
    return duplicate


class Unwrapped:
    """The rows of a dataset of wrappers and tables, as they were when this was made.

    If the tables differ in their columns, fields or transforms, `table` is None. Then `dataset` is
    a copy of the wrappers in which each table batches its own rows, with the categories of all.
    """

    def __init__(self, dataset: Any, outline: Any) -> None:
        self._outline, tables = outline, tables_in(dataset)
        self.dataset: Any = None
        self.table: Table | None = None
        first = tables[0]
        if _are_alike(tables):
            self.table = Table(_storage_of(outline), first._fields, first._transform, first._var)
        else:
            self.dataset = _with_categories(dataset, Joined([each._storage for each in tables]))

    def following(self, dataset: Any, table: Table) -> Table:
        """A twin of `table` that looks at the outer Subsets of `dataset` again for each batch."""
        twin = table._twin()
        if is_subset(dataset):
            twin._source = _FollowingSource(table._source, dataset, self._outline)
        return twin


def unwrap(dataset: Any, earlier: Unwrapped | None = None) -> Unwrapped | None:
    """Returns `earlier` if it is still right, or None if only the wrappers' own code will do."""
    try:
        outline = _outline(dataset)
        if earlier and _is_same(outline, earlier._outline):
            return earlier
        found = Unwrapped(dataset, outline)
    except (TypeError, IndexError, ValueError):  # a DataError too: their columns conflict
        return None
    if found.table is None:
        return found
    _check_joinable(tables_in(dataset))
    return found if len(found.table) == len(dataset) else None


class _Unchunked(TableSource):
    def chunking(self, block_rows: int = 0) -> None:
        """Wrappers have the order of any other dataset, whatever lies behind them."""


def columns_behind(dataset: Any) -> TableSource | None:
    """For an order whose options name columns."""
    table = found.table if (found := unwrap(dataset)) else None
    return None if table is None else _Unchunked(table._storage, table._fields)


class _FollowingSource(TableSource):
    """As in PyTorch, new indices of a Subset take effect at the next batch that sees them."""

    def __init__(self, source: TableSource, dataset: Any, outline: Any) -> None:
        vars(self).update(vars(source))
        self._dataset, self._outline = dataset, outline
        self._chain: list[Indices] = []  # those of the outer Subsets, outermost first
        self._inner = dataset
        while is_subset(self._inner):
            outline, indices = outline
            self._chain.append(indices)
            self._inner = self._inner.dataset
        self._other: tuple[Any, Table] | None = None

    def _table_of(self, inner: Any) -> Table:
        if not (self._other and self._other[0] is inner):
            found = unwrap(inner) if not is_table(inner) and tables_in(inner) else None
            if not isinstance(table := found.table if found else inner, Table):
                raise DataError(
                    "a Subset of a table was given another kind of dataset in mid-epoch"
                )
            self._other = inner, table
        return self._other[1]

    def batch(self, output: str, indices: Any, seeds: RowSeeds | None) -> Any:
        inner, rows = self._dataset, list(map(operator.index, indices))
        before: Any = rows
        while is_subset(inner):
            inner, rows = inner.dataset, _look_up(inner.indices, rows)
        try:
            for each in self._chain:
                before = _look_up(each, before)
        except IndexError:
            before = None
        if inner is self._inner and np.array_equal(rows, before):
            return super().batch(output, indices, seeds)
        return self._table_of(inner)._source.batch(output, rows, seeds)
