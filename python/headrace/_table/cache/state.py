"""Finds out whether a map's results may depend on its earlier calls.

A draft is continued by a function that has not made those calls. That is exact only if they left
the function's variables, and the global random generators, as they were.
"""

import time
from collections.abc import Callable, Generator, Iterable, Sequence

import pyarrow as pa

from headrace import _core
from headrace._base import seeding
from headrace._base.digest import digest
from headrace._table.cache.fingerprint import fingerprint
from headrace._table.map.mapped import Mapped

FREE_SECONDS = 1.0  # the checks may take this long, and then a share of the time
SHARE = 0.05
HELD_BYTES = _core.memory_budget(256 << 20)  # of results that wait for a check

Piece = list[pa.Array]  # the columns of a batch


class _State:
    def __init__(self, functions: Sequence[Callable[..., object]]) -> None:
        self._functions = list(functions)
        self._variables = fingerprint(self._functions)[0]
        self._generators: bytes | None = None

    def has_changed(self) -> bool:
        """The first call may draw, as it does if it makes a model, but a later one may not."""
        before, self._generators = self._generators, digest(seeding.get_state())
        has_drawn = before not in (None, self._generators)
        return has_drawn or fingerprint(self._functions)[0] != self._variables


def checked(
    pieces: Iterable[Piece], maps: Sequence[Mapped], on_change: Callable[[], None]
) -> Generator[Piece, None, None]:
    """Yields the pieces, and calls `on_change` before the first that may depend on earlier calls.

    A function with `parallel` is not checked, because that option says that its calls are
    independent. A check of a large model is slow, so pieces may wait for the next one.
    """
    pieces, held = iter(pieces), list[Piece]()
    if functions := [each.function.function for each in maps if not each.function.parallel]:
        state, start, spent, size = _State(functions), time.monotonic(), 0.0, 0
        for piece in pieces:
            held.append(piece)
            size += sum(column.get_total_buffer_size() for column in piece)
            if size < HELD_BYTES and spent > FREE_SECONDS + SHARE * (time.monotonic() - start):
                continue
            before = time.thread_time()
            if state.has_changed():
                on_change()
                break
            spent += time.thread_time() - before
            yield from held
            held, size = [], 0
        else:
            if held and state.has_changed():
                on_change()
    yield from held
    held.clear()
    yield from pieces
