"""One worker's pass over an iterable dataset, and the marks from which another can go on."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace import _wire
from headrace._digest import digest
from headrace._info import Sharing

NEEDS_STATE = "An iterable dataset is resumed if it has state_dict() and load_state_dict()."


def has_state(dataset: Any) -> bool:
    return hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")


def tell_lap(dataset: Any, lap: int) -> None:
    """Some datasets keep their epoch in shared memory, where workers must not all set it."""
    epoch = getattr(dataset, "epoch", None)
    if hasattr(dataset, "set_epoch") and not (isinstance(epoch, int) and epoch == lap):
        dataset.set_epoch(lap)


class Mark(NamedTuple):
    """The last place at which the worker held no sample, and the batches that it made since."""

    lap: int
    items: int = 0
    is_over: bool = False  # the lap has no more
    dataset: bytes | None = None  # its own state at that place, pickled
    batches: int = 0
    firsts: tuple[bytes, ...] = ()  # digests of the lap's first items
    tells_laps: bool = False  # to the dataset's set_epoch

    def pack(self) -> bytes:
        return pickle.dumps(tuple(self))

    @classmethod
    def unpack(cls, packed: bytes) -> "Mark":
        return cls(*pickle.loads(packed))

    def needs_replay(self, dataset: Any) -> bool:
        """Whether the lap must be read again for want of the dataset's own state."""
        has_moved = self.items > 0 or (self.batches > 0 and not has_state(dataset))
        return has_moved and self.dataset is None and not self.is_over


class Pass:
    """The fetch loop reads `start` and calls the methods. `open_lap` gives a lap's items."""

    def __init__(
        self, dataset: Any, mark: Mark, open_lap: Callable[[int], Iterator[Any]], sharing: Sharing
    ) -> None:
        self._dataset = dataset
        self._open_lap = open_lap
        self._sharing = sharing
        self._mark = mark
        self._lap = mark.lap
        self._firsts: tuple[bytes, ...] = ()
        self._has_state = has_state(dataset)
        self._doubt = None if self._has_state else NEEDS_STATE
        if mark.tells_laps and not mark.is_over:
            tell_lap(dataset, mark.lap)
        if mark.dataset is not None and not mark.is_over:
            dataset.load_state_dict(_wire.loads(mark.dataset))
        taken, stale = (0, mark.items) if mark.needs_replay(dataset) else (mark.items, 0)
        self.start = (mark.lap, taken, stale, mark.batches, mark.is_over)

    def is_at(self, mark: bytes) -> bool:
        return Mark.unpack(mark) == self._mark

    def begin_lap(self, lap: int) -> Iterator[Any]:
        if self._mark.tells_laps and lap != self._lap:
            tell_lap(self._dataset, lap)
        self._lap, self._firsts = lap, ()
        items = self._open_lap(lap)
        is_loaded = self._mark.dataset is not None and lap == self._mark.lap
        if is_loaded and getattr(self._dataset, "_starting_state_dict", None):
            return itertools.chain(itertools.islice(items, 1), self._forget_state(), items)
        return items

    def _forget_state(self) -> Iterator[Any]:
        """Hugging Face's datasets would begin every later pass at the place that was loaded."""
        self._dataset._starting_state_dict = None
        yield from ()

    def note(self, sample: Any) -> None:
        if not self._sharing.is_used:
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
        if holds_samples or (self._has_state and self._sharing.overruns and not is_over):
            self._mark = self._mark._replace(batches=self._mark.batches + 1, firsts=self._firsts)
        else:
            state = self._dataset_state() if self._has_state else None
            tells_laps = self._mark.tells_laps
            self._mark = Mark(self._lap, items, bool(is_over), state, 0, self._firsts, tells_laps)
        return self._mark.pack(), self._doubt
