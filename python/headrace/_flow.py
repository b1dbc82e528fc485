"""The batches of a stream, lap after lap, and the position that their marks give."""

import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace import _plans
from headrace._errors import DataError, warn
from headrace._passes import Mark, tell_lap
from headrace._window import ROLL_OVER, Cutting

if TYPE_CHECKING:
    from headrace._engine import Crew

FIRST_ITEMS = 4  # that a worker takes digests of


class Position(NamedTuple):
    lap: int
    marks: tuple[bytes, ...] = ()  # for each worker, or none at all at the start of a lap
    turn: int = 0  # the worker that gives the next batch


class Progress:
    """A flow's position. It is apart from the flow, so that to keep it keeps no worker running."""

    def __init__(self, lanes: int) -> None:
        self.lap = 0
        self.noted: list[Any] = [b""] * lanes + [0]  # by the iterator: the marks, then the turn

    def position(self) -> Position:
        *marks, turn = self.noted
        return Position(self.lap, tuple(marks) if any(marks) else (), turn % len(marks))


def _are_copies(marks: list[bytes], least: int) -> bool:
    """Whether two workers began with the same items. Equal items say nothing: they may all be."""
    firsts = [Mark.unpack(mark).firsts for mark in marks if mark]
    pairs = itertools.pairwise(sorted(firsts))
    return any(a == b and len(a) >= least and len(set(a)) > 1 for a, b in pairs)


class Flow:
    """Ends with its lap, unless it is endless. `told` is the dataset, if it is to hear of laps."""

    def __init__(
        self,
        crew: "Crew",
        start: Position,
        seed: int,
        cutting: Cutting,
        *,
        is_endless: bool,
        told: Any,
    ) -> None:
        self.crew = crew
        self._seed = seed
        self._rolls_over = cutting.last_batch == ROLL_OVER
        self._is_endless = is_endless
        self._told = told
        self._lanes = max(crew.size, 1)
        # A lap that was taken up may have nothing left, and rows may take laps to fill a batch.
        self._most_empty_laps = 1 + (cutting.batch_size if self._rolls_over else 0)
        self.is_cut_off = False  # it has ended before its lap did: closed, or by a lost worker
        self._unchecked = FIRST_ITEMS * self._lanes + 1 if self._lanes > 1 else 0
        self.progress = Progress(self._lanes)
        self._begin(start)

    def _begin(self, start: Position) -> None:
        tell_lap(self._told, start.lap)
        blank = Mark(start.lap).pack()
        marks = start.marks or (blank if self._rolls_over else b"",) * self._lanes
        tells_laps = self._told is not None
        sent = [Mark.unpack(m or blank)._replace(tells_laps=tells_laps).pack() for m in marks]
        plan = _plans.of_stream(start.lap, self._seed, sent, start.turn)
        self.progress.lap, self.progress.noted = start.lap, [*marks, start.turn]
        self._batches = self.crew.run(plan, self.progress.noted)

    def turn_lap(self) -> None:
        self._batches.close()
        lap, marks, _ = self.progress.position()
        self._begin(Position(lap + 1, marks if self._rolls_over else ()))

    def _check_for_copies(self, *, is_last_chance: bool) -> None:
        self._unchecked = 0 if is_last_chance else self._unchecked - 1
        least = 0 if is_last_chance else FIRST_ITEMS
        if self._unchecked % self._lanes == 0 and _are_copies(self.progress.noted[:-1], least):
            self._unchecked = 0
            warn(
                f"Each of the {self._lanes} workers yields the same items, so every row of this "
                f"iterable dataset comes {self._lanes} times. In __iter__, take each worker's "
                "share with headrace.shard_iterable(items)."
            )

    def __next__(self) -> Any:
        if self._unchecked:  # beforehand, so that a warning which raises loses no batch
            self._check_for_copies(is_last_chance=False)
        for _ in range(self._most_empty_laps + 1):
            try:
                return next(self._batches)
            except StopIteration:
                if self._unchecked:
                    self._check_for_copies(is_last_chance=True)
                self.is_cut_off = not self._batches.is_complete()
                if self.is_cut_off or not self._is_endless:
                    raise
                self.turn_lap()
        raise DataError("batches_per_epoch cannot be met: the stream gives no batch")

    def peek(self) -> Any:
        return self._batches.peek()

    def close(self) -> None:
        self._batches.close()
