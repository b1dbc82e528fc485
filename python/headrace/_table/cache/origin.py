"""Makes the table that a cache stands for, and its fingerprint, with no map call if possible."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from headrace._errors import DataError, warn
from headrace._table.cache.file_format import Header, Results
from headrace._table.cache.fingerprint import Fingerprints, fingerprint
from headrace._table.fields import leaves
from headrace._table.map.deferred import Step
from headrace._table.map.flat_map_function import FlatMap
from headrace._table.map.map_function import MapFunction
from headrace._table.map.mapped import Mapped
from headrace._table.map.reading import maps_in
from headrace._table.storage import Path, Storage, all_sources


class Origin(NamedTuple):
    storage: Storage
    header: Header
    is_continuable: bool  # the last fingerprint stands for the functions' variables as they are now
    var: bytes | None = None
    is_subset: bool = False
    coded: Sequence[Path] = ()  # columns of a subset whose categories are found from their values

    @property
    def maps(self) -> list[Mapped]:
        return maps_in(self.storage)

    def continues(self, draft: Header) -> bool:
        return self.is_continuable and draft.fingerprints[-1:] == self.header.fingerprints[-1:]


StoreBeside = Callable[[int, Origin], pa.Table]  # it gets the number of the flat_map


def _own_function(argument: Any) -> Any:
    """The user's function, if a step's argument has one, and otherwise the argument."""
    argument = argument.function if isinstance(argument, FlatMap) else argument
    return argument.function if isinstance(argument, MapFunction) else argument


def _coded(table: Any) -> list[Path]:
    return [
        leaf.path
        for leaf in leaves.all_leaves(table.schema)
        if (codes := leaves.field_of(leaf, table._fields)._codes)
        and codes.categories is None
        and not leaf.is_dictionary
    ]


class _WouldRunError(Exception):
    pass


class Recipe:
    """A table's steps, for one call of `cache`. It leaves the steps as they are.

    Args:
        substitutes: Functions to call in place of those that the steps have.
        key: What else the rows depend on. It stands for what cannot be examined.
    """

    def __init__(self, step: Step, substitutes: Mapping[Any, Any], path: str, key: Any) -> None:
        if key is not None and (unknown := fingerprint(key)[1]):
            raise TypeError(
                f"key must be a value such as a string or a number, but has {unknown[0]}"
            )
        self._steps, self._substitutes, self._path = step.in_order(), substitutes, path
        self._key = key
        self._origin: Origin | None = None
        self._recalled: Header | None = None  # that the origin was made from
        self.table: Any = None  # that the origin stands for
        arguments = [each for step in self._steps for each in step.arguments]
        self._flat_maps = list(dict.fromkeys(x for x in arguments if isinstance(x, FlatMap)))
        self.n_flat_maps = len(self._flat_maps)
        self._functions = [
            _own_function(each) for each in arguments if isinstance(each, MapFunction | FlatMap)
        ]
        for each in [*arguments, *(flat_map.function for flat_map in self._flat_maps)]:
            if isinstance(each, MapFunction):  # no call would check them if the file is found
                each.variables.check()
        # A call may change a function's variables, and a run that finds the cache makes no call.
        self._fingerprints = Fingerprints()
        self._before = list(map(self._fingerprints.of, self._functions))

    def _if_changed(self) -> Fingerprints | None:
        now = Fingerprints()
        return None if list(map(now.of, self._functions)) == self._before else now

    def run(self, headers: Sequence[Header], store: StoreBeside | None = None) -> Origin:
        """Computes the results of costly steps, or takes them from earlier files' headers.

        Calls that changed a function's variables are made again, because later calls may need that.
        """
        if self._origin is None or self._recalled:
            known = [*headers, self._recalled] if self._recalled else headers
            stored = {k: v for h in known if len(h.fingerprints) == 1 for k, v in h.results.items()}
            own = {
                each: FlatMap(each.function, functools.partial(self._store, store, number))
                for number, each in enumerate(self._flat_maps)
                if store and not each.has_run
            }
            self._origin, self._recalled = self._make(stored, own, may_run=True), None
        return self._origin

    def recall(self, header: Header) -> Origin | None:
        """Like `run`, but returns None instead of computing a result."""
        if self._origin is None:
            with contextlib.suppress(_WouldRunError):
                self._origin, self._recalled = self._make(header.results, {}, may_run=False), header
        return self._origin

    def _store(self, store: StoreBeside, number: int, storage: Storage) -> pa.Table:
        header = self._header(Fingerprints(), storage, [])
        return store(number, Origin(storage, header, bool(header.fingerprints)))

    def _make(self, stored: Results, own: Mapping[FlatMap, FlatMap], *, may_run: bool) -> Origin:
        values: dict[Step, Any] = {}
        costly, has_run = [], False
        for step in self._steps:
            arguments = step.arguments_from(values)
            arguments = [own.get(x, x) if isinstance(x, FlatMap) else x for x in arguments]
            if not step.is_costly:
                values[step] = self._substitutes.get(step.function, step.function)(*arguments)
                continue
            table, other = arguments
            inputs = [step.function.__name__, table._storage, _own_function(other), self._key]
            value = stored.get(self._fingerprints.of(inputs) or "", step.value)
            if value is None or (may_run and isinstance(other, FlatMap)):  # its rows are needed too
                if not may_run:
                    raise _WouldRunError
                value, has_run = step.function(*arguments), True
            values[step] = value
            costly.append((inputs, value))
        self.table = table = values[self._steps[-1]]
        sources = list(all_sources(table._storage))
        self._refuse_own_source(sources)
        header = self._header(self._fingerprints, table._storage, costly)
        is_continuable = bool(header.fingerprints)
        if not header.fingerprints:
            self._warn_of_unknown()
        elif has_run and (now := self._if_changed()):
            # Another run may call `cache` after the function has loaded its model, for example.
            later = self._header(now, table._storage, costly)
            is_continuable = bool(later.fingerprints)
            header = Header(
                header.fingerprints + later.fingerprints, header.results | later.results
            )
        is_subset = any(isinstance(each, Storage) and each.is_subset for each in sources)
        coded = _coded(table) if is_subset else []
        return Origin(table._storage, header, is_continuable, table._var, is_subset, coded)

    def _header(
        self, fingerprints: Fingerprints, storage: Storage, costly: list[tuple[Any, Any]]
    ) -> Header:
        """It is empty if changes cannot be detected."""
        digest = fingerprints.of(storage if self._key is None else [storage, self._key])
        if not digest or (fingerprints.unknown and self._key is None):
            return Header([], {})
        return Header([digest], {str(fingerprints.of(inputs)): value for inputs, value in costly})

    def _refuse_own_source(self, sources: list[Any]) -> None:
        files = (each for each in sources if isinstance(each, str) and os.path.isabs(each))
        if self._path in map(os.path.realpath, files):
            raise DataError(
                f"{self._path} is a source of this table, so it cannot be its cache; "
                "use another path"
            )

    def _warn_of_unknown(self) -> None:
        advice = "pass key= with a value that changes whenever it changes"
        if self._fingerprints.is_too_deep:
            advice = "stop the function from referring to it, and pass key= instead"
        warn(
            f"{self._path} is rewritten each time, because changes cannot be detected in "
            f"{min(self._fingerprints.unknown)}; {advice}"
        )
