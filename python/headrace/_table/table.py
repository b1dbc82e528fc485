"""The `Table` class, and `concat`."""

import functools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace._errors import DataError
from headrace._fields.field import Field
from headrace._table import choosing, flat, reprs, var
from headrace._table.derived import Extended, Selected, Taken, by_slice
from headrace._table.fields import agreement, field_choice
from headrace._table.indexed_rows import IndexedRows
from headrace._table.joined import Joined
from headrace._table.map.deferred import Columns, FromStep, Step
from headrace._table.map.filter_function import FilterFunction, mask_of
from headrace._table.map.flat_map_function import FlatMap, FlatMapFunction, Summary
from headrace._table.map.flat_mapped import FlatMapped
from headrace._table.map.map_function import MapFunction, Parallel
from headrace._table.map.mapped import Mapped, sample_of
from headrace._table.packing import packed, shift_mark, token_files
from headrace._table.source import TableSource
from headrace._table.storage import Storage
from headrace._table.temporary import sharing
from headrace._table.temporary.chunk_file import is_starting_process
from headrace._table.transforms import Transform, compose, given
from headrace._table.values import arrays, user_data


class Table(IndexedRows):
    """Rows of Arrow data. A loader batches them as dicts of columns, with no Python per row.

    A table is immutable and lazy: its methods return new tables, and read only what they need. Its
    pickle refers to its files. It is also an ordinary map-style dataset and an Arrow stream.
    """

    __module__ = "headrace"

    # From `map` on, a table is deferred: it has only a step, until one of the others is needed.
    _step: Step | None = None
    _length: int | None = None  # if it is known without that step's result
    _storage = FromStep[Storage]()
    _fields = FromStep[dict[str, Any]]()
    _transform = FromStep[Transform | None]()
    _var = FromStep[bytes | None]()
    _source = FromStep[TableSource]()

    def __init__(
        self,
        _storage: Storage,
        _fields: Mapping[str, Any] | None = None,
        _transform: Transform | None = None,
        _var: bytes | None = None,
    ) -> None:
        if not isinstance(_storage, Storage):
            raise TypeError("a Table comes from headrace.from_arrow, or one of the read functions")
        self._storage = _storage
        self._fields = dict(_fields or {})
        self._transform = _transform
        self._var = _var
        self._source = TableSource(_storage, self._fields)
        self._length = len(_storage)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._step and self._step.value is None:
            return _from_steps, (self._step.in_order(), self._length)
        if is_starting_process():
            sharing.share_file(self._storage)
        return Table, (self._storage, self._fields, self._transform, self._var)

    def __repr__(self) -> str:
        if text := token_files.repr_before_scan(self._step):
            return text
        return reprs.of_table(len(self), self.schema, self._fields, self._transform)

    def __len__(self) -> int:
        return len(self._storage) if self._length is None else self._length

    @property
    def schema(self) -> pa.Schema:
        """The columns as they are stored, before fields are applied."""
        return self._storage.schema

    @property
    def var(self) -> Any:
        """For cells, a pandas DataFrame of the genes, one per column of "X"; otherwise None."""
        return self._var and var.unpack(self._var)

    @overload
    def __getitem__(self, index: slice) -> "Table": ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...
    def __getitem__(self, index: slice | SupportsIndex) -> Any:
        """One row as a dict, with the fields and the transform applied; for a slice, a table."""
        if isinstance(index, slice):
            if self._step:
                length = self._length and len(range(self._length)[index])
                return _defer(length, Table.__getitem__, self, index)
            return self._over(by_slice(self._storage, index))
        if isinstance(index, str | list) or (isinstance(index, np.ndarray) and index.ndim):
            raise TypeError(
                f"a table's index is a position or a slice, not {index!r:.60}; see take and select"
            )
        return self.__getitems__([operator.index(index)])[0]

    def __iter__(self) -> Iterator[Any]:
        """Python's default would treat an IndexError from a user's function as the end."""
        return (self[position] for position in range(len(self)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        chunks = self._storage.chunks(self.schema.names)
        reader = pa.RecordBatchReader.from_batches(self.schema, chunks)
        return reader.__arrow_c_stream__(requested_schema)

    def categories(self, name: str) -> Any:
        """The values that a column's codes stand for; for a struct's member, "column.member".

        The result is indexed by code: a list, or a dict if the codes do not suit a list. It is the
        same for every subset of this table's rows.
        """
        return field_choice.categories(self._storage, self._fields, name)

    def select(self, names: Iterable[str]) -> "Table":
        """Keeps only these columns, in this order. The others are not read."""
        chosen = [names] if isinstance(names, str) else list(names)
        if not chosen:
            raise ValueError("select needs the name of at least one column")
        if self._step:
            return _defer(self._length, Table.select, self, chosen)
        stored = field_choice.columns_for(self.schema, self._fields, chosen)
        return self._over(Selected(self._storage, stored), chosen)

    def take(self, positions: Any) -> "Table":
        """The rows at those positions, in that order."""
        if self._step:
            copy = np.array(choosing.as_numpy(positions))
            return _defer(copy.size, Table.take, self, copy)
        return self._over(Taken(self._storage, choosing.by_position(positions, len(self))))

    def filter(self, condition: Any, *, parallel: Parallel = None) -> "Table":
        """The rows for which a mask, a ``pyarrow.compute`` expression or a function is true.

        A function gets record batches, and returns a bool for each row. It sees each row once, in
        order, when the table is first used. ``parallel`` is as for ``map``.
        """
        if callable(condition):
            function = FilterFunction(condition, parallel)
            mask = Step(_mask_by, self._step or self, function, is_costly=True)
            return _defer(None, _filtered, self, mask)
        if parallel is not None:
            raise ValueError("parallel is only for a filter that is a function")
        if self._step and isinstance(condition, pc.Expression):
            return _defer(None, _filtered, self, Step(_mask, self._step, condition, is_costly=True))
        if self._step and (copy := np.array(choosing.as_numpy(condition, null=False))).ndim:
            return _defer(int(np.count_nonzero(copy)), Table.filter, self, copy)
        return self._over(Taken(self._storage, choosing.by_condition(self._storage, condition)))

    def split(self, shares: Sequence[float], seed: int = 0) -> list["Table"]:
        """Random parts with those fractions of the rows, or those counts, each in order."""
        if self._length is None:
            parts = Step(Table.split, self._step, list(shares), seed)
            return [_defer(None, operator.getitem, parts, n) for n in range(len(shares))]
        chosen = choosing.at_random(self._length, shares, seed)
        if self._step:
            return [_defer(len(part), _taken, self, part) for part in chosen]
        return [_taken(self, part) for part in chosen]

    def with_columns(self, /, **columns: Any) -> "Table":
        """Adds or replaces columns, from arrays or lists that have one value per row."""
        added = Columns()
        for name, values in columns.items():
            added[name] = arrays.combined(user_data.named_column(name, values))
        return self._extended(added) if added else self

    def _extended(self, added: Columns) -> "Table":
        for name, column in added.items():
            if self._length not in (None, len(column)):
                raise DataError(f"{name!r} has {len(column)} values for {len(self)} rows")
        if self._step:
            return _defer(self._length, Table._extended, self, added)
        return self._over(Extended(self._storage, dict(added)))

    def map(
        self, function: Callable[[pa.RecordBatch], Any], *, parallel: Parallel = None
    ) -> "Table":
        """Adds the columns that the function returns, as a dict, for each record batch.

        The function must return one value per row. When the table is first used, it is called on
        the first rows, to find the types. After that it is called whenever rows are read. Use
        ``cache`` to keep the results.

        Args:
            parallel: By default, one call runs at a time. If the calls do not depend on each other,
                "threads" runs one on each CPU. Use it if the function is thread-safe and releases
                the GIL. With "processes", ``cache`` runs a copy of the function on each CPU.
        """
        mapping = MapFunction(function, parallel)
        sample = Step(_sample, self._step or self, mapping, is_costly=True)
        return _defer(self._length, _mapped, self, mapping, sample)

    def flat_map(
        self, function: Callable[[pa.RecordBatch], Any], *, parallel: Parallel = None
    ) -> "Table":
        """The rows that the function returns for each record batch: fewer, as many or more.

        The function returns a record batch or a dict of columns, and the new table has only those
        columns. It sees each row once, when the table is first used. Large results are kept in a
        temporary file. Use ``cache`` to keep them for later runs. ``parallel`` is as for ``map``.
        """
        flat_map = FlatMap(FlatMapFunction(function, parallel))
        summary = Step(_summary, self._step or self, flat_map, is_costly=True)
        return _defer(None, _flat_mapped, self, flat_map, summary)

    def pack(
        self,
        length: int,
        *,
        column: str = "input_ids",
        split: bool = True,
        shift: bool = False,
        pad: int = 0,
        seed: int | None = None,
        flatten: bool = False,
    ) -> "Table":
        """Packs documents into rows of int64 "input_ids", "labels" and "position_ids".

        Positions restart with each document and each row, and labels are -100 on padding. Other
        lists of numbers, such as labels or a loss mask, are packed alike. The remaining columns and
        all fields are left out. A transformers model needs ``use_cache=False`` to keep the
        documents apart.

        Args:
            length: The tokens in a row.
            column: The lists of tokens.
            split: Whether documents are joined, and cut every ``length`` tokens. Otherwise rows
                hold whole documents, by best fit, and only a longer document is cut.
            shift: Whether a label is the next token, as in Megatron. A column such as "loss_mask"
                then moves with the labels. Otherwise a label is the token itself, as in
                transformers, and -100 at each position 0.
            pad: The token that fills a row.
            seed: Shuffles the documents before they are packed.
            flatten: Whether a batch is one row without padding, with FlashAttention's keys.
        """
        how = packed.checked(length, column, pad, seed, split=split, shift=shift, flatten=flatten)
        if files := packed.files_in_order(self._step, how):
            return Table(packed.Packed(files, how))
        if not self._step and packed.is_at_hand(self._storage, column):
            return Table(packed.Packed(self._storage, how), _transform=self._transform)
        count = Step(_count_packed, self._step or self, how, is_costly=True)
        return _defer(None, _packed, self, how, count)

    def with_fields(self, /, **fields: Field | None) -> "Table":
        """Sets how columns are batched. None restores a column's default."""
        if self._step:
            return _defer(self._length, _with_fields, self, fields)
        chosen = field_choice.changed(self.schema, self._fields, fields, self._var)
        return Table(self._storage, chosen, self._transform, self._var)

    def with_transform(self, function: Callable[[Any], Any] | None) -> "Table":
        """Adds a function that is applied to each finished batch, after any earlier ones.

        None removes all transforms. In a loader, the function gets that loader's output type.
        Elsewhere it gets tensors if torch has been imported, and otherwise NumPy arrays.
        """
        function = given(function)
        if self._step:
            return _defer(self._length, Table.with_transform, self, function)
        twin = self._twin()
        twin._transform = None if function is None else compose(self._transform, function)
        return twin

    def cache(self, path: str | os.PathLike[str], *, key: Any = None) -> "Table":
        """The same table, mapped from an Arrow file that is written unless it is up to date.

        ``key`` is whatever else the rows depend on, such as the version of a file that a ``map``
        function reads.
        """
        from headrace._table.cache.cached import cached

        substitutes = {_mapped: functools.partial(_mapped, by_call=True)}
        storage, table = cached(self._step or Step(Table._twin, self), substitutes, path, key)
        return Table(storage, table._fields, table._transform, table._var)

    def _over(self, storage: Storage, selected: Sequence[str] | None = None) -> "Table":
        fields = field_choice.kept(storage.schema, self._fields, selected)
        genes = self._var if var.is_kept(self.schema, storage.schema) else None
        return Table(storage, fields, self._transform, genes)

    def _twin(self) -> "Table":
        """A copy that shares the gatherers and the chunks that have been read."""
        twin = Table(self._storage, self._fields, self._transform, self._var)
        twin._source = self._source
        return twin


def _from_steps(steps: Sequence[Step], length: int | None) -> Table:
    """The table that the last step makes. A pickle lists them all, so that it is not deep."""
    table = Table.__new__(Table)
    table._step, table._length = steps[-1], length
    return table


def _defer(length: int | None, function: Callable[..., Table], *arguments: Any) -> Table:
    """The table that the function returns. The call waits if it needs a step that has not run."""
    step = Step(function, *((x._step or x) if isinstance(x, Table) else x for x in arguments))
    if all(each.value is not None for each in step.inputs):
        step.result()
    return _from_steps([step], length)


def _sample(table: Table, function: MapFunction) -> pa.RecordBatch:
    return sample_of(table._storage, function)


def _mapped(
    table: Table, function: MapFunction, sample: pa.RecordBatch, *, by_call: bool = False
) -> Table:
    return table._over(Mapped(table._storage, function, sample, by_call=by_call))


def _summary(table: Table, flat_map: FlatMap) -> pa.RecordBatch:
    return flat_map.run(table._storage)[1].as_batch()


def _flat_mapped(table: Table, flat_map: FlatMap, summary: pa.RecordBatch) -> Table:
    return table._over(FlatMapped(table._storage, flat_map, Summary.from_batch(summary)))


def _count_packed(table: Table, how: packed.Options) -> pa.RecordBatch:
    return packed.count_rows(table._storage, how)


def _packed(table: Table, how: packed.Options, count: pa.RecordBatch) -> Table:
    return Table(packed.with_count(table._storage, how, count), _transform=table._transform)


def _taken(table: Table, positions: Any) -> Table:
    return table._over(Taken(table._storage, positions))


def _mask_by(table: Table, function: FilterFunction) -> pa.RecordBatch:
    return mask_of(table._storage, function)


def _mask(table: Table, expression: pc.Expression) -> pa.RecordBatch:
    mask = np.zeros(len(table), bool)
    mask[choosing.by_condition(table._storage, expression)] = True
    return pa.record_batch({"mask": mask})


def _filtered(table: Table, mask: pa.RecordBatch) -> Table:
    return table.filter(mask.column(0))


def _with_fields(table: Table, fields: Mapping[str, Field | None]) -> Table:
    return table.with_fields(**fields)


def _joined(*parts: Table) -> Table:
    var.check_same({f"table {number}": part._var for number, part in enumerate(parts)})
    shift_mark.check_same({f"table {number}": part.schema for number, part in enumerate(parts)})
    flat.check_same([part.schema for part in parts])
    storage, first = Joined([part._storage for part in parts]), parts[0]
    agreement.check_transforms([part._transform for part in parts])
    fields = agreement.joined_fields(first.schema, [part._fields for part in parts])
    return Table(first._storage, fields, first._transform, first._var)._over(storage)


def concat(tables: Iterable[Table]) -> Table:
    """The rows of each in turn, with the fields and the transform of the first.

    Raises:
        DataError: Their columns conflict, or a later table has another field or transform.
    """
    if isinstance(tables, Table):  # `list` would read all of its rows
        raise TypeError("concat needs a list of tables, but got one table")
    if not (parts := list(tables)):
        raise TypeError("concat needs one or more tables")
    for number, part in enumerate(parts):
        if not isinstance(part, Table):
            raise TypeError(
                f"concat needs a list of tables, but item {number} has the type "
                f"{type(part).__name__}; make a table with from_arrow or a read function"
            )
    if not any(part._step for part in parts):
        return _joined(*parts)
    is_known = all(part._length is not None for part in parts)
    return _defer(sum(map(len, parts)) if is_known else None, _joined, *parts)
