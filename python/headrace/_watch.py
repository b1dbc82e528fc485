"""What a sampler holds: snapshots of its attributes, and how they differ from its first ones."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Sampler

from headrace import _frozen
from headrace._frozen import UNFIT, Frozen
from headrace._order_course import OrderCourse

MOST_DEPTH = 4
ITEMS_PER_ROW = 8  # an attribute with more holds data, and not an order
LEAST_ROOM = 1 << 16
OWN_STATE = "state_dict()"


class Held(NamedTuple):
    thing: Any
    frozen: Frozen


Snapshot = dict[str, Held]  # by the way to the attribute; "" is the sampler, if it is a container
Saved = dict[str, Any]  # as in a state: a number; or a text's key, and whether it goes in place


def parts_of(sampler: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The sampler and those that it wraps, outermost first, each with the way to it."""
    yield path, sampler
    for name, value in getattr(sampler, "__dict__", {}).items() if depth < MOST_DEPTH else ():
        is_holder = type(value).__name__ == "_DatasetSamplerWrapper"  # Lightning's
        if is_holder or isinstance(value, Sampler) or name.endswith("sampler"):
            yield from parts_of(value, f"{path}{name}.", depth + 1)
        elif type(value) in (list, tuple, dict):
            members = value.values() if isinstance(value, dict) else value
            if isinstance(next(iter(members), None), Sampler):
                for i, member in enumerate(members):
                    yield from parts_of(member, f"{path}{name}.{i}.", depth + 1)


def is_epoch(name: str) -> bool:
    return name.rpartition(".")[2].lstrip("_") == "epoch"


def _is_always_saved(name: str, frozen: Frozen) -> bool:
    """It may begin otherwise in another process."""
    return _frozen.is_generator(frozen) or is_epoch(name) or name.endswith(OWN_STATE)


def _own_state_of(part: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """How a sampler saves and loads itself, if it does."""
    if isinstance(course := getattr(part, "__dict__", {}).get("course"), OrderCourse):
        return course.save_next, functools.partial(course.load, num_workers=0)
    if hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
        return part.state_dict, part.load_state_dict
    return None


def key_of(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


class Watch:
    """Knows a sampler as it was when the loader was made, and so will be in another process."""

    def __init__(self, sampler: Any, dataset: Any, rows: int) -> None:
        self.sampler = sampler
        self._dataset = dataset
        self._room = LEAST_ROOM + ITEMS_PER_ROW * rows
        self._packed: dict[str, tuple[Frozen, str, str]] = {}  # the latest, for each use
        self.remade: set[str] = set()  # containers that each pass makes anew
        self.origin = {name: held for name, held in self.take().items() if held.frozen is not UNFIT}

    def _hold(self, thing: Any) -> Held:
        return Held(thing, _frozen.freeze(thing, self._room))

    def take(self) -> Snapshot:
        snapshot = {"": self._hold(self.sampler)}
        for path, part in parts_of(self.sampler):
            if own := _own_state_of(part):
                with contextlib.suppress(Exception):  # it may have none before its first pass
                    snapshot[path + OWN_STATE] = Held(None, self._hold(own[0]()).frozen)
            for name, value in getattr(part, "__dict__", {}).items():
                if value is not self._dataset and name not in ("dataset", "data_source"):
                    snapshot[path + name] = self._hold(value)
        return snapshot

    def restore(self, wanted: Snapshot) -> None:
        now, parts = self.take(), dict(parts_of(self.sampler))
        # A sampler's own state comes first. Loading it may set it up to skip, which is then undone.
        for path, part in parts.items():
            frozen = wanted.get(path + OWN_STATE, Held(None, UNFIT)).frozen
            has_changed = frozen not in (UNFIT, now.get(path + OWN_STATE, Held(None, UNFIT)).frozen)
            if has_changed and (own := _own_state_of(part)):
                own[1](_frozen.thaw(frozen))
                now = self.take()
        for name in now | wanted:
            cut = name.rfind(".") + 1
            members = getattr(parts.get(name[:cut]), "__dict__", {})
            if name.endswith(OWN_STATE):
                continue
            if name not in wanted:
                if now[name].frozen is not UNFIT:
                    members.pop(name[cut:], None)
                continue
            thing, frozen = wanted[name]
            held = now[name] if name in now and now[name].thing is thing else self._hold(thing)
            if frozen not in (UNFIT, held.frozen):
                thing = _frozen.thaw(frozen, thing)
            if name:
                members[name[cut:]] = thing

    def note_remade(self, before: Snapshot, after: Snapshot) -> None:
        """One that was not there at first cannot be made from its predecessor."""
        self.remade |= {
            name
            for name, (thing, frozen) in after.items()
            if not (_frozen.is_scalar(frozen) or _frozen.is_generator(frozen))
            and (name not in self.origin or _frozen.is_empty(self.origin[name].frozen))
            and (name not in before or before[name].thing is not thing)
        }

    def changes(self, snapshot: Snapshot, base: Snapshot) -> dict[str, tuple[Frozen, bool]]:
        """What it takes to get from the base to the snapshot, and which of it goes in place."""
        is_opening = base is self.origin
        return {
            name: (frozen, name in base and base[name].thing is thing)
            for name, (thing, frozen) in snapshot.items()
            if frozen is not UNFIT
            and not (name in self.remade and not _frozen.is_scalar(frozen))
            and (
                name not in base
                or base[name].frozen != frozen
                or (is_opening and _is_always_saved(name, frozen))
            )
        }

    def _pack(self, use: str, frozen: Frozen) -> tuple[str, str]:
        known = self._packed.get(use)
        if known is None or not (known[0] is frozen or known[0] == frozen):
            text = _frozen.pack(frozen)
            known = self._packed[use] = frozen, key_of(text), text
        return known[1:]

    def save(
        self, use: str, changes: dict[str, tuple[Frozen, bool]], texts: dict[str, str]
    ) -> Saved:
        saved: Saved = {}
        for name, (frozen, in_place) in changes.items():
            if type(frozen) is int or isinstance(frozen, np.integer):
                saved[name] = int(frozen)
            else:
                key, texts[key] = self._pack(f"{use} {name}", frozen)
                saved[name] = [key, in_place]
        return saved

    def origin_key(self, name: str) -> str | None:
        """The same on two ranks, if this container or generator began alike on both."""
        frozen = self.origin.get(name, Held(None, None)).frozen
        return None if _frozen.is_scalar(frozen) else self._pack(f"origin {name}", frozen)[0]

    def load(self, saved: Saved, texts: dict[str, str], base: Snapshot) -> None:
        wanted = base | {name: held for name, held in self.take().items() if held.frozen is UNFIT}
        for name, value in saved.items():
            if isinstance(value, int):
                wanted[name] = Held(value, value)
            else:
                thing = base[name].thing if value[1] and name in base else None
                wanted[name] = Held(thing, _frozen.unpack(texts[value[0]]))
        self.restore(wanted)
