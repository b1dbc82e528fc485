"""One worker's pass over an iterable dataset, and the marks from which another can go on."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace import _wire
from headrace._digest import digest

NEEDS_STATE = "An iterable dataset is resumed if it has state_dict() and load_state_dict()."


class Mark(NamedTuple):
    """The last place at which the worker held no sample, and the batches that it made since."""

    lap: int
    items: int = 0
    is_over: bool = False  # the lap has no more
    dataset: bytes | None = None  # its own state at that place, pickled
    batches: int = 0
    firsts: tuple[bytes, ...] = ()  # digests of the lap's first items

    def pack(self) -> bytes:
        return pickle.dumps(tuple(self))

    @classmethod
    def unpack(cls, packed: bytes) -> "Mark":
        return cls(*pickle.loads(packed))

    @property
    def needs_replay(self) -> bool:
        return self.dataset is None and self.items > 0 and not self.is_over


class Pass:
    """The fetch loop reads `start` and calls the methods. `open_lap` gives a lap's items."""

    def __init__(self, dataset: Any, mark: Mark, open_lap: Callable[[int], Iterator[Any]]) -> None:
        self._dataset = dataset
        self._open_lap = open_lap
        self._mark = mark
        self._lap = mark.lap
        self._firsts: tuple[bytes, ...] = ()
        self._has_state = all(hasattr(dataset, name) for name in ("state_dict", "load_state_dict"))
        self._doubt = None if self._has_state else NEEDS_STATE
        if mark.dataset is not None and not mark.is_over:
            dataset.load_state_dict(_wire.loads(mark.dataset))
        taken, stale = (0, mark.items) if mark.needs_replay else (mark.items, 0)
        self.start = (mark.lap, taken, stale, mark.batches, mark.is_over)

    def begin_lap(self, lap: int) -> Iterator[Any]:
        self._lap, self._firsts = lap, ()
        return self._open_lap(lap)

    def note(self, sample: Any) -> None:
        with contextlib.suppress(Exception):
            self._firsts += (digest(sample)[:8],)

    def _dataset_state(self) -> bytes | None:
        """Its failing matters only to someone who needs to go on from here."""
        try:
            self._doubt = None
            return _wire.dumps(self._dataset.state_dict())
        except Exception as error:
            self._doubt = f"Its state_dict() failed with {type(error).__name__}: {error}"
            return None

    def mark(self, items: int, holds_samples: bool, is_over: bool) -> tuple[bytes, str | None]:
        """Of the place after the batch being made; and why it is no use after a death, if so."""
        if holds_samples:
            self._mark = self._mark._replace(batches=self._mark.batches + 1, firsts=self._firsts)
        else:
            state = self._dataset_state() if self._has_state else None
            self._mark = Mark(self._lap, items, bool(is_over), state, 0, self._firsts)
        return self._mark.pack(), self._doubt
