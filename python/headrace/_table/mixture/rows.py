"""A mixture as its workers see it: the rows of its sources in turn, which its order chooses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace import _core
from headrace._errors import DataError
from headrace._table import choosing
from headrace._table.base import RowSeeds
from headrace._table.chunk_cache import ChunkCache
from headrace._table.indexed_rows import IndexedRows
from headrace._table.mixture import agreement
from headrace._table.source import from_capsules, seeds_for
from headrace._table.storage import Positions, starts_of
from headrace._table.table import Table
from headrace._table.transforms import Transform, compose


class MixedSource:
    """Has the members of a TableSource that a loader uses.

    Args:
        windows: The shuffle windows of the sources that have one.
    """

    def __init__(self, tables: Mapping[str, Table], windows: Mapping[str, int]) -> None:
        self.tables, self.windows = tables, windows
        self.starts = starts_of([len(table) for table in tables.values()])
        self._sources = {name: table._source for name, table in tables.items()}
        self._first = next(iter(self._sources.values()))
        self.is_random = any(source.is_random for source in self._sources.values())
        self.resident = all(source.resident for source in self._sources.values())
        self._names = list(tables)
        self._gatherers: dict[tuple[str, int], _core.Gatherer] = {}
        self._caches: dict[str, ChunkCache] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return MixedSource, (self.tables, self.windows)

    def store(self) -> None:
        """A mixture's order stays within a few chunks of each source, so it needs no RowStore."""

    def for_shuffling(self) -> "MixedSource":
        return self

    def decoder(self, output: str) -> Callable[[Any], Any] | None:
        return self._first.decoder(output)

    def _gatherer_of(self, name: str, output: str, block_rows: int) -> _core.Gatherer:
        try:
            self._sources[name].describe_like(self._first, output)
            return self._sources[name].gatherer(output, block_rows)
        except DataError as error:
            raise DataError(f"source {name!r}: {error}") from error.__cause__

    def gatherer(self, output: str, block_rows: int = 0) -> _core.Gatherer:
        if (key := (output, block_rows)) not in self._gatherers:
            sources = self._sources.items()
            gatherer = _core.Gatherer(
                (tuple((name, self._gatherer_of(name, *key)) for name in self._names),),
                None,
                None,
                (),
                self._first.finishers(output),
                as_tensors=output == "torch",
                from_arrow=from_capsules if output == "arrow" else None,
            )
            agreement.check_finishers({name: each.finishers(output) for name, each in sources})
            self._gatherers[key] = gatherer
        return self._gatherers[key]

    def _chunks_for(self, name: str, rows: Positions, output: str) -> tuple[Any, ...]:
        if name not in self._caches:
            new = ChunkCache(self.tables[name]._storage, self.windows.get(name, 0))
            self._caches.setdefault(name, new)
        cache, gatherer = self._caches[name], self._sources[name].gatherer(output)
        return cache.chunks_for(cache.numbers_of(rows), gatherer.load)

    def batch(self, output: str, indices: Any, seeds: RowSeeds | None) -> Any:
        """Of any rows, without a plan to load their chunks."""
        rows = choosing.by_position(indices, int(self.starts[-1]))
        owners = self.starts.searchsorted(rows, "right") - 1
        chunks: list[Any] = []
        chunk_sources: list[int] = []
        for number in () if self.resident else np.unique(owners).tolist():
            if not self._sources[name := self._names[number]].resident:
                own = self._chunks_for(name, rows[owners == number] - self.starts[number], output)
                chunks += own
                chunk_sources += [number] * len(own)
        seed, draws = seeds_for(rows, seeds) if self.is_random else (0, b"")
        sources = np.array(chunk_sources, np.int64).tobytes()
        return self.gatherer(output).gather(rows.tobytes(), tuple(chunks), seed, draws, sources)


class MixedRows(IndexedRows):
    """Has the members of a Table that a loader uses."""

    _source: MixedSource

    def __init__(self, source: MixedSource, transform: Transform | None) -> None:
        self._source = source
        self._transform = transform
        self.schema = next(iter(source.tables.values())).schema  # of the first source

    def __len__(self) -> int:
        return int(self._source.starts[-1])

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def with_transform(self, function: Callable[[Any], Any] | None) -> "MixedRows":
        return MixedRows(self._source, function and compose(self._transform, function))

    def _twin(self) -> "MixedRows":
        return MixedRows(self._source, self._transform)
