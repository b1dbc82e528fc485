"""The position of one worker in a stream, and how a saved state holds it.

A pass is one run through the dataset's __iter__. In saved states, "lap" is the number of a pass,
"lanes" holds the workers' positions, and "openings" holds the dataset's states when a pass started.
"""

import base64
import functools
import pickle
import zlib
from typing import Any, NamedTuple, Self

from headrace import _frameworks
from headrace._base import pickler
from headrace._order import states
from headrace._order.states import State

NEEDS_STATE = "An iterable dataset is resumed if it has state_dict() and load_state_dict()."


def has_state(dataset: Any) -> bool:
    return hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict")


class RestartPoint(NamedTuple):
    """A point in a pass at which the worker held no item, so it can start reading there."""

    pass_number: int
    items: int = 0
    is_over: bool = False  # the pass has no more items; only version 1 of the state has this
    dataset_state: bytes | None = None  # pickled
    generators: bytes | None = None  # the global generators, unless a seed determines them
    sums: bytes = b""  # the digests of the items before this point


class WorkerPosition(NamedTuple):
    """A restart point and the number of batches since then. Resuming makes those batches again."""

    point: RestartPoint
    batches: int = 0
    pass_start: RestartPoint | None = None
    items: int = 0  # the items that the pass had given after those batches
    sums: bytes = b""  # the digests of those items, if they are known
    sets_epochs: bool = False  # each pass number goes to the dataset's set_epoch
    asked: frozenset[str] = frozenset()  # see Role.asked
    summaries: bytes = b""  # see item_digests.SUMMARY

    def without_start_state(self) -> Self:
        start = self.pass_start
        return self._replace(pass_start=start and start._replace(dataset_state=None))

    def needs_replay(self, dataset: Any) -> bool:
        """Whether the pass must be read again from its start, because no state can restore it."""
        point = self.point
        has_moved = point.items > 0 or (self.batches > 0 and not has_state(dataset))
        is_usable = point.dataset_state is not None and not _frameworks.has_partial_state(dataset)
        return has_moved and not (is_usable or point.is_over)

    def pack(self) -> bytes:
        start = tuple(self.pass_start or ())
        return pickle.dumps((tuple(self.point), self.batches, start, *self[3:]))

    @classmethod
    def unpack(cls, packed: bytes | None, pass_number: int = 0) -> Self:
        """An empty value means the start of that pass."""
        if not packed:
            return cls(RestartPoint(pass_number))
        point, batches, start, *rest = pickle.loads(packed)
        return cls(RestartPoint(*point), batches, RestartPoint(*start) if start else None, *rest)


@functools.lru_cache(maxsize=256)
def _generators_as_text(generators: bytes) -> str:
    return base64.b64encode(zlib.compress(generators, 1)).decode()


def _save_point(point: RestartPoint) -> list[Any]:
    generators = _generators_as_text(point.generators) if point.generators else None
    return [point.dataset_state is not None, generators, point.sums.hex()]


def _load_point(point: RestartPoint, saved: list[Any], dataset_state: Any) -> RestartPoint:
    has_dataset_state, generators, sums = saved
    return point._replace(
        dataset_state=pickler.dumps(dataset_state) if has_dataset_state else None,
        generators=generators and zlib.decompress(base64.b64decode(generators)),
        sums=bytes.fromhex(sums),
    )


def to_state(members: State, positions: list[WorkerPosition]) -> State:
    """A stream's state, with these members and the workers' positions."""
    state: State = members | {"lanes": [], "checks": [], "datasets": [], "openings": []}
    for point, batches, pass_start, items, sums, *_ in positions:
        start = pass_start or RestartPoint(point.pass_number)
        state["lanes"].append([*point[:3], batches, point.dataset_state is not None])
        state["checks"].append([_save_point(point), _save_point(start), items, sums.hex()])
        state["datasets"].append(point.dataset_state and pickle.loads(point.dataset_state))
        state["openings"].append(start.dataset_state and pickle.loads(start.dataset_state))
    return states.wrap("stream", state)


def from_state(given: Any) -> tuple[State, list[WorkerPosition]]:
    """The checked state, and the workers' positions in it."""
    state, positions = states.unwrap("stream", given), []
    for name in ("datasets", "openings") if "checks" in state else ("datasets",):
        if not (isinstance(state.get(name), list) and len(state[name]) == len(state["lanes"])):
            raise states.damaged("it lacks the dataset's own states")
    for i, (number, items, is_over, batches, has_own) in enumerate(state["lanes"]):
        version_1: Any = [[has_own, None, ""], [False, None, ""], 0, ""]
        saved, saved_start, checked, sums = state["checks"][i] if "checks" in state else version_1
        point = _load_point(RestartPoint(number, items, is_over), saved, state["datasets"][i])
        start_state = saved_start[0] and state["openings"][i]
        start = _load_point(RestartPoint(number), saved_start, start_state)
        positions.append(WorkerPosition(point, batches, start, checked, bytes.fromhex(sums)))
    return state, positions


def without_dataset_states(given: State) -> State:
    """A state with the same position, which is reached by reading the stream again."""
    state, positions = from_state(given)
    positions = [each._replace(point=each.point._replace(dataset_state=None)) for each in positions]
    return to_state(state, [each.without_start_state() for each in positions])
