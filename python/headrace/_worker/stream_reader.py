"""One worker's reading of a stream: reporting its position, and returning to a position.

We trust neither the dataset's state nor a replay. The reader starts a little before its position,
makes the delivered batches again from there, and compares their items with the original ones.
"""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace import _core, _frameworks
from headrace._base import pickler, seeding
from headrace._errors import ResumeError
from headrace._order.item_digests import MIN_ITEMS, are_same_rows, outline, read_summaries
from headrace._order.stream_positions import NEEDS_STATE, RestartPoint, WorkerPosition, has_state
from headrace._worker.restarts import RestartChecks

# Copying the global generators takes longer than a small batch does. While nothing draws from
# them, restart points are this many items apart.
WIDE_SPACING = 32


class _Reached(NamedTuple):
    """A restart point, with the number of items taken and batches made before it."""

    point: RestartPoint
    pass_start: RestartPoint | None
    taken: int = 0
    made: int = 0


@dataclass(eq=False, repr=False)
class StreamReader:
    """The fetch loop in C calls the public methods."""

    dataset: Any
    position: WorkerPosition
    # Returns a pass's items; and the global generators at its start, if it was started earlier.
    open_pass: Callable[[int], tuple[Iterator[Any], bytes | None]]
    set_epoch: Callable[[int], None]  # does nothing if the dataset has that epoch
    asked: set[str]  # what the dataset has asked about its worker so far
    restarts: RestartChecks
    saves_generators: bool  # the dataset may draw from global generators that no seed determines

    def __post_init__(self) -> None:
        dataset, position = self.dataset, self.position
        self._spacing = MIN_ITEMS  # items between restart points
        self._uses_state = has_state(dataset) and not _frameworks.has_partial_state(dataset)
        self._obstacle = None if has_state(dataset) else NEEDS_STATE
        self._pass_number = position.point.pass_number
        self._pass_start = position.pass_start
        if position.sets_epochs and not position.point.is_over:
            self.set_epoch(self._pass_number)
        self._attempts = self._points_to_try()
        self._initial_state: bytes | None = None  # the dataset's state before the first attempt
        self._failure: Exception | None = None

    def _points_to_try(self) -> list[RestartPoint]:
        """Where to read from, cheapest first. A state from before a pass may be a stale one."""
        point = self.position.point
        start = self.position.pass_start or RestartPoint(self._pass_number)
        if point.is_over:
            return [point._replace(dataset_state=None)]
        points = [start._replace(dataset_state=None)]
        if self._uses_state and point.items and point.dataset_state is not None:
            points.insert(0, point)
        if self._uses_state and start.dataset_state is not None:
            points.append(start)
        return points

    def _dataset_state(self) -> bytes | None:
        return pickler.dumps(self.dataset.state_dict()) if self._uses_state else None

    def start(self) -> tuple[_core.Digests, int, int, int, int, bool]:
        """Start the next attempt. Returns the digests, the pass number, the items that count as
        read, the items and then the batches to skip, and whether the pass is over."""
        position, point = self.position, self._attempts.pop(0)
        state = point.dataset_state or self._initial_state
        if self._attempts and self._initial_state is None:
            with contextlib.suppress(Exception):
                self._initial_state = self._dataset_state()
        try:
            if state is not None:
                self.dataset.load_state_dict(pickle.loads(state))
        except Exception as error:
            if not position.sums:
                raise
            self._failure = error
            if point.dataset_state and self._attempts:
                return self.start()
        self._resumed: RestartPoint | None = point if position.batches or point.items else None
        self._is_loaded = state is not None
        self._pass_number, self._pass_start = point.pass_number, position.pass_start
        self._older = self._newer = _Reached(position.point, position.pass_start)
        self._digests = _core.Digests(outline, point.sums)
        is_fresh = not (position.batches or position.point.items or point.is_over)
        self.restarts.begin(
            self.dataset, self._digests, is_fresh=is_fresh, is_loaded=point.items > 0
        )
        skipped = position.point.items, position.batches
        return self._digests, point.pass_number, point.items, *skipped, point.is_over

    def verify(self, items: int) -> bool:
        """Compare the items on reaching the position. False means: make another attempt."""
        position, digests = self.position, self._digests
        summaries = read_summaries(digests.summaries())
        if not position.sums or (
            items == position.items and are_same_rows(position.sums, digests.sums(), summaries)
        ):
            return True
        if self._attempts:
            return False
        means = "from its state_dict(), and " if self._uses_state else ""
        raise ResumeError(
            f"the stream cannot be resumed: when it is read again {means}from its start, it does "
            "not give the items that it gave before, so rows would be lost or repeated. Its order "
            "must follow from a seed or from its state, and a saved state must be this rank's own. "
            "To shuffle it, use shuffle=headrace.Blocks(1, n) and seed="
        ) from self._failure

    def is_at(self, position: bytes) -> bool:
        other = WorkerPosition.unpack(position)
        return other._replace(pass_start=None) == self.position._replace(pass_start=None)

    def _new_point(self, items: int) -> RestartPoint:
        """An error in state_dict() is reported only if a worker has to restart from here."""
        state = None
        try:
            state = self._dataset_state()
            self._obstacle = None if has_state(self.dataset) else NEEDS_STATE
        except Exception as error:
            self._obstacle = f"Its state_dict() failed with {type(error).__name__}: {error}"
        has_use = self.saves_generators and (state is not None or not items)
        generators = seeding.pack_state() if has_use else None
        sums = self._digests.sums()
        return RestartPoint(self._pass_number, items, False, state, generators, sums)

    def begin_pass(self, number: int) -> Iterator[Any]:
        if self.position.sets_epochs and number != self._pass_number:
            self.set_epoch(number)
        resumed, self._resumed = self._resumed if number == self._pass_number else None, None
        self._pass_number = number
        if resumed is None:
            self._pass_start = self._new_point(0)
        elif resumed.generators:
            seeding.set_packed_state(resumed.generators)
        items, generators = self.open_pass(number)
        if generators and self._pass_start:
            self._pass_start = self._pass_start._replace(generators=generators)
        is_loaded, self._is_loaded = self._is_loaded, False
        if is_loaded and _frameworks.hf_stream_class():
            return itertools.chain(itertools.islice(items, 1), self._forget_state(), items)
        return items

    def _forget_state(self) -> Iterator[Any]:
        _frameworks.forget_loaded_state(self.dataset)
        yield from ()

    def note_item(self) -> None:
        """Called for each of the first few items."""
        self.restarts.note_item(self._digests, self._dataset_state)

    def end_pass(self) -> None:
        self.restarts.end_pass(self._digests)

    def begin_window(self, items: int, taken: int, made: int) -> None:
        """Called before each window of items, when the worker holds none."""
        if not items and self._pass_start:
            self._older = self._newer = _Reached(self._pass_start, self._pass_start, taken, made)
        elif not made:  # the position's own point, whose state may have been lost with it
            self._older = self._newer = self._newer._replace(taken=taken)
        elif taken - self._newer.taken >= self._spacing:
            self._older = self._newer
            self._newer = _Reached(point := self._new_point(items), self._pass_start, taken, made)
            is_idle = point.generators and point.generators == self._older.point.generators
            self._spacing = WIDE_SPACING if is_idle else MIN_ITEMS

    def report_position(self, items: int, taken: int, made: int) -> tuple[bytes, str | None]:
        """The position after the current batch, and any reason why a new worker cannot use it.

        Even the end of a pass is reached by reading, so that every copy of the dataset runs the
        code at the end of its __iter__.
        """
        sums = self._digests.sums()
        has_enough = taken - self._newer.taken >= MIN_ITEMS
        point, start, _, made_there = self._newer if has_enough else self._older
        rest = self.position.sets_epochs, frozenset(self.asked), self._digests.summaries()
        self.position = WorkerPosition(point, made - made_there, start, items, sums, *rest)
        return self.position.pack(), self._obstacle
