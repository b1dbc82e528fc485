"""A mark: where one worker stands in its stream, and what another needs to get there."""

import base64
import functools
import pickle
import zlib
from typing import Any, NamedTuple

from headrace._worker import pickling


class Place(NamedTuple):
    """A point in a lap at which the worker held no item, and from which it can read again."""

    lap: int
    items: int = 0
    is_over: bool = False  # the lap has no more; only in a state of version 1
    dataset: bytes | None = None  # its own state, pickled
    generators: bytes | None = None  # the global ones, unless they follow from a seed
    sums: bytes = b""  # of the items before it


class Mark(NamedTuple):
    """A place, and the batches that were made since. To resume, those are made again."""

    place: Place
    batches: int = 0
    opening: Place | None = None  # of the place's lap
    items: int = 0  # that the lap had given after those batches, and their sums, if known
    sums: bytes = b""
    tells_laps: bool = False  # to the dataset's set_epoch
    asked: frozenset[str] = frozenset()  # what the dataset has asked about its worker
    summaries: bytes = b""  # of the worker's items

    def without_own_states(self) -> "Mark":
        return self.without_opening_state()._replace(place=self.place._replace(dataset=None))

    def without_opening_state(self) -> "Mark":
        return self._replace(opening=self.opening and self.opening._replace(dataset=None))

    def pack(self) -> bytes:
        return pickle.dumps((tuple(self.place), self.batches, tuple(self.opening or ()), *self[3:]))

    @classmethod
    def unpack(cls, packed: bytes) -> "Mark":
        place, batches, opening, *rest = pickle.loads(packed)
        return cls(Place(*place), batches, Place(*opening) if opening else None, *rest)


def blank(lap: int) -> Mark:
    return Mark(Place(lap))


@functools.lru_cache(maxsize=256)
def _generators_as_text(generators: bytes) -> str:
    return base64.b64encode(zlib.compress(generators, 1)).decode()


def _place_to_state(place: Place) -> list[Any]:
    generators = _generators_as_text(place.generators) if place.generators else None
    return [place.dataset is not None, generators, place.sums.hex()]


def _place_from_state(place: Place, saved: list[Any], own: Any) -> Place:
    has_state, generators, sums = saved
    generators = generators and zlib.decompress(base64.b64decode(generators))
    dataset = pickling.dumps(own) if has_state else None
    return place._replace(dataset=dataset, generators=generators, sums=bytes.fromhex(sums))


def to_state(marks: list[Mark]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The members of a loader's state; and the dataset's own states, which may be of any type."""
    openings = [mark.opening or Place(mark.place.lap) for mark in marks]
    members = {
        "lanes": [[*m.place[:3], m.batches, m.place.dataset is not None] for m in marks],
        "checks": [
            [_place_to_state(m.place), _place_to_state(opening), m.items, m.sums.hex()]
            for m, opening in zip(marks, openings, strict=True)
        ],
    }
    places = {"datasets": [mark.place for mark in marks], "openings": openings}
    own = {n: [p.dataset and pickling.loads(p.dataset) for p in each] for n, each in places.items()}
    return members, own


def from_state(state: dict[str, Any], own: dict[str, Any]) -> list[Mark]:
    marks = []
    for i, (lap, items, is_over, batches, has_state) in enumerate(state["lanes"]):
        unchecked: Any = [[has_state, None, ""], [False, None, ""], 0, ""]  # as in version 1
        saved, opening, checked, sums = state["checks"][i] if "checks" in state else unchecked
        place = _place_from_state(Place(lap, items, is_over), saved, own["datasets"][i])
        first = _place_from_state(Place(lap), opening, opening[0] and own["openings"][i])
        marks.append(Mark(place, batches, first, checked, bytes.fromhex(sums)))
    return marks
