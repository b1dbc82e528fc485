"""One worker's pass over an iterable dataset: leaving marks, and getting back to one.

Neither a dataset's state nor a replay is trusted. A pass starts a little before its mark, makes
the batches that were delivered from there again, and compares their items with those that came.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from headrace import _core
from headrace._base import seeding
from headrace._errors import ResumeError
from headrace._frameworks import datasets
from headrace._order.item_digests import LEAST_ITEMS, are_same_rows, outline, read_summaries
from headrace._order.stream_positions import Mark, Place
from headrace._worker import pickling
from headrace._worker.restarts import RestartChecks

NEEDS_STATE = "An iterable dataset is resumed if it has state_dict() and load_state_dict()."
# To copy the global generators takes longer than a small batch. While nobody draws from them,
# places are this many items apart.
WIDE_SPACING = 32


def has_state(dataset: Any) -> bool:
    return hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")


def needs_replay(mark: Mark, dataset: Any) -> bool:
    """Whether the lap must be read again from its start, for want of the dataset's own state."""
    place = mark.place
    has_moved = place.items > 0 or (mark.batches > 0 and not has_state(dataset))
    is_usable = place.dataset is not None and not datasets.has_partial_state(dataset)
    return has_moved and not (is_usable or place.is_over)


class _Passed(NamedTuple):
    """A place, with the items and batches that this pass had had there."""

    place: Place
    opening: Place | None
    taken: int = 0
    made: int = 0


class Pass:
    """The fetch loop calls the methods.

    Args:
        open_lap: Gives a lap's items; and the global generators before that, if it was earlier.
        tell_lap: Calls the dataset's set_epoch, unless it has heard of that lap.
        asked: What the dataset has asked about its worker so far.
        saves_generators: The dataset may draw from global generators that no seed determines.
    """

    def __init__(
        self,
        dataset: Any,
        mark: Mark,
        open_lap: Callable[[int], tuple[Iterator[Any], bytes | None]],
        tell_lap: Callable[[int], None],
        asked: set[str],
        restarts: RestartChecks,
        *,
        saves_generators: bool,
    ) -> None:
        self._dataset = dataset
        self._mark = mark
        self._open_lap = open_lap
        self._tell_lap = tell_lap
        self._asked = asked
        self._restarts = restarts
        self._saves_generators = saves_generators
        self._spacing = LEAST_ITEMS  # of places
        self._uses_state = has_state(dataset) and not datasets.has_partial_state(dataset)
        self._doubt = None if has_state(dataset) else NEEDS_STATE
        self._lap = mark.place.lap
        self._opening = mark.opening
        if mark.tells_laps and not mark.place.is_over:
            tell_lap(self._lap)
        self._attempts = self._places_to_try()
        self._untouched: bytes | None = None  # the dataset's state before the first attempt
        self._failure: Exception | None = None

    def _places_to_try(self) -> list[Place]:
        """Where to read from, cheapest first. A state from before a lap may be the last lap's."""
        place, opening = self._mark.place, self._mark.opening or Place(self._lap)
        if place.is_over:
            return [place._replace(dataset=None)]
        places = [opening._replace(dataset=None)]
        if self._uses_state and place.items and place.dataset is not None:
            places.insert(0, place)
        if self._uses_state and opening.dataset is not None:
            places.append(opening)
        return places

    def _dataset_state(self) -> bytes | None:
        return pickling.dumps(self._dataset.state_dict()) if self._uses_state else None

    def start(self) -> tuple[_core.Digests, int, int, int, int, bool]:
        """Make the next attempt. Gives the lap, the items that count as read, the items and then
        the batches to pass over, and whether the lap is over."""
        mark, place = self._mark, self._attempts.pop(0)
        state = place.dataset or self._untouched
        if self._attempts and self._untouched is None:
            with contextlib.suppress(Exception):
                self._untouched = self._dataset_state()
        try:
            if state is not None:
                self._dataset.load_state_dict(pickling.loads(state))
        except Exception as error:
            if not mark.sums:
                raise
            self._failure = error
            if place.dataset and self._attempts:
                return self.start()
        self._resumed: Place | None = place if mark.batches or place.items else None
        self._is_loaded = state is not None
        self._lap, self._opening = place.lap, mark.opening
        self._older = self._newer = _Passed(mark.place, mark.opening)
        self._digests = _core.Digests(outline, place.sums)
        is_fresh = not (mark.batches or mark.place.items or place.is_over)
        self._restarts.begin(self._digests, is_fresh=is_fresh, is_loaded=place.items > 0)
        return self._digests, place.lap, place.items, mark.place.items, mark.batches, place.is_over

    def verify(self, items: int) -> bool:
        """At the mark. False if there is another attempt to make."""
        mark, digests = self._mark, self._digests
        summaries = read_summaries(digests.summaries())
        if not mark.sums or (
            items == mark.items and are_same_rows(mark.sums, digests.sums(), summaries)
        ):
            return True
        if self._attempts:
            return False
        means = (
            "from its state_dict(), and from its start" if self._uses_state else "from its start"
        )
        raise ResumeError(
            f"the stream cannot be resumed: read again {means}, it does not give the items that it "
            "gave before, so rows would be lost or repeated. Its order must follow from a seed or "
            "from its state, and a saved state must be this rank's own. To shuffle it, use "
            "shuffle=headrace.Blocks(1, n) and seed="
        ) from self._failure

    def is_at(self, mark: bytes) -> bool:
        return Mark.unpack(mark)._replace(opening=None) == self._mark._replace(opening=None)

    def _place(self, items: int) -> Place:
        """Its state's failing matters only to someone who needs to go on from here."""
        state = None
        try:
            state = self._dataset_state()
            self._doubt = None if has_state(self._dataset) else NEEDS_STATE
        except Exception as error:
            self._doubt = f"Its state_dict() failed with {type(error).__name__}: {error}"
        has_use = self._saves_generators and (state is not None or not items)
        generators = seeding.pack_state() if has_use else None
        return Place(self._lap, items, False, state, generators, self._digests.sums())

    def begin_lap(self, lap: int) -> Iterator[Any]:
        if self._mark.tells_laps and lap != self._lap:
            self._tell_lap(lap)
        resumed, self._resumed = self._resumed if lap == self._lap else None, None
        self._lap = lap
        if resumed is None:
            self._opening = self._place(0)
        elif resumed.generators:
            seeding.set_packed_state(resumed.generators)
        items, generators = self._open_lap(lap)
        if generators and self._opening:
            self._opening = self._opening._replace(generators=generators)
        is_loaded, self._is_loaded = self._is_loaded, False
        if is_loaded and datasets.stream_class():
            return itertools.chain(itertools.islice(items, 1), self._forget_state(), items)
        return items

    def _forget_state(self) -> Iterator[Any]:
        datasets.forget_loaded_state(self._dataset)
        yield from ()

    def note_item(self) -> None:
        """Of each of the first few."""
        self._restarts.note_item(self._digests, self._dataset_state)

    def end_lap(self) -> None:
        self._restarts.end_lap(self._digests)

    def begin_window(self, items: int, taken: int, made: int) -> None:
        """The worker holds no item."""
        if not items and self._opening:
            self._older = self._newer = _Passed(self._opening, self._opening, taken, made)
        elif not made:  # the mark's own place, whose state may have been lost with it
            self._older = self._newer = self._newer._replace(taken=taken)
        elif taken - self._newer.taken >= self._spacing:
            self._older = self._newer
            self._newer = _Passed(place := self._place(items), self._opening, taken, made)
            is_idle = place.generators and place.generators == self._older.place.generators
            self._spacing = WIDE_SPACING if is_idle else LEAST_ITEMS

    def mark(self, items: int, taken: int, made: int) -> tuple[bytes, str | None]:
        """Of the place after the batch being made; and why it is no use after a death, if so.

        Even a lap's last batch is reached by reading, so that every copy of the dataset runs the
        code at its end.
        """
        sums = self._digests.sums()
        has_enough = taken - self._newer.taken >= LEAST_ITEMS
        place, opening, _, made_there = self._newer if has_enough else self._older
        tells_laps, asked = self._mark.tells_laps, frozenset(self._asked)
        summaries = self._digests.summaries()
        self._mark = Mark(
            place, made - made_there, opening, items, sums, tells_laps, asked, summaries
        )
        return self._mark.pack(), self._doubt
