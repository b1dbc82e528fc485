"""The values that a sampler changes as it runs: finding out which, and setting them again.

A value counts as the sampler's own only if it was seen to change while the sampler's code ran.
Whatever else the sampler refers to belongs to the program, and is neither saved nor written.
"""

import collections
import contextlib
import functools
import itertools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, NamedTuple

from headrace import _frozen
from headrace._frozen import UNFIT, Frozen
from headrace._order_course import OrderCourse
from headrace._sampler_parts import is_stock_part, parts_of

ITEMS_PER_ROW = 8  # an attribute with more items holds data, and not an order
LEAST_ROOM = 1 << 16
MOST_KEYS = 64  # of a dict whose entries count as separate values
OWN_STATE = "state_dict()"


class Held(NamedTuple):
    thing: Any
    frozen: Frozen


Snapshot = dict[str, Held]  # by name, such as sampler.epoch or sampler.counts["a"]
Values = dict[str, tuple[Frozen, bool]]  # each with whether it is written in place


def _state_methods(part: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    if isinstance(course := getattr(part, "__dict__", {}).get("course"), OrderCourse):
        return course.save_next, functools.partial(course.load, num_workers=0)
    if hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
        return part.state_dict, part.load_state_dict
    return None


def _has_entries(value: Any) -> bool:
    is_small = isinstance(value, dict) and len(value) <= MOST_KEYS
    return is_small and all(type(key) in (str, int) for key in value)


def _name(prefix: str, key: str | int) -> str:
    return f"{prefix}{json.dumps(key)}]" if prefix.endswith("[") else f"{prefix}{key}"


def _is_reordered(before: Any, after: Any) -> bool:
    """Whether two frozen sequences hold the same items in another order."""
    if before == after or not (_frozen.is_sequence(before) and _frozen.is_sequence(after)):
        return False
    return collections.Counter(_frozen.items(before)) == collections.Counter(_frozen.items(after))


class SamplerValues:
    def __init__(self, sampler: Any, dataset: Any, rows: int) -> None:
        self.sampler = sampler
        self._dataset = dataset
        self._room = LEAST_ROOM + ITEMS_PER_ROW * rows
        self._own: dict[str, bool] = {}  # whether the sampler changes it in place
        self._remade: set[str] = set()  # containers that each pass makes from nothing
        self._opening = self.take()  # of the latest pass
        # Of its own values and its generators: what they were before it changed them.
        self.origins = {n: h for n, h in self._opening.items() if _frozen.is_generator(h.frozen)}

    def _holders(self) -> dict[str, dict[Any, Any]]:
        """The dicts that hold the values of the parts that are not stock, by their prefix."""
        holders = {}
        for path, part in parts_of(self.sampler):
            if not is_stock_part(part):
                holders[path] = members = getattr(part, "__dict__", {})
                holders |= {f"{path}{k}[": v for k, v in members.items() if _has_entries(v)}
        return holders

    def _locate(self, name: str) -> tuple[Any, dict[Any, Any], Any]:
        """The part, and the dict and key under which it has the value."""
        attribute, bracket, key = name.partition("[")
        cut = attribute.rfind(".") + 1
        part = dict(parts_of(self.sampler)).get(attribute[:cut])
        members: Any = getattr(part, "__dict__", {}) if name else {"": part}
        if bracket:
            return part, members.get(attribute[cut:], {}), json.loads(key[:-1])
        return part, members, attribute[cut:]

    def take(self) -> Snapshot:
        """A copy of every value that the sampler might change."""
        snapshot = {}
        for prefix, holder in self._holders().items():
            for key, value in holder.items():
                is_data = value is self._dataset or key in ("dataset", "data_source")
                if not (is_data or (_has_entries(value) and not prefix.endswith("["))):
                    frozen = _frozen.freeze_order(value, self._room)
                    snapshot[_name(prefix, key)] = Held(value, frozen)
        for path, part in parts_of(self.sampler):
            for key in ("generator", "epoch") if is_stock_part(part) else ():
                if (value := getattr(part, key, None)) is not None:
                    snapshot[path + key] = Held(value, _frozen.freeze(value))
            if methods := _state_methods(part):
                with contextlib.suppress(Exception):  # it may have none before its first pass
                    snapshot[path + OWN_STATE] = Held(None, _frozen.freeze(methods[0]()))
        return snapshot

    def _claim(self, name: str, before: Snapshot, *, in_place: bool) -> None:
        if name not in self._own and name in before:
            self.origins.setdefault(name, before[name])
        self._own[name] = in_place

    def _note_assignment(self, name: str, old: Any, new: Any) -> None:
        was_empty = old is None or (isinstance(old, list | dict | tuple) and not old)
        if isinstance(new, Sized) and not isinstance(new, str) and was_empty:
            self._remade.add(name)
        elif name not in self._remade:
            self._claim(name, self._opening, in_place=False)

    def _note_reordered(self, now: Snapshot, *, by_set_epoch: bool) -> None:
        for name in now.keys() & self._opening.keys() - self._own.keys() - self._remade:
            is_possible = not by_set_epoch or hasattr(self._locate(name)[0], "set_epoch")
            if is_possible and _is_reordered(self._opening[name].frozen, now[name].frozen):
                in_place = now[name].thing is self._opening[name].thing
                self._claim(name, self._opening, in_place=in_place)

    def note_origins(self, names: Iterable[str]) -> None:
        """Of values that a sampler like this one has changed, and this one has not yet."""
        now = self.take()
        self.origins = {name: now[name] for name in names if name in now} | self.origins

    def begin_pass(self) -> Snapshot:
        self._note_reordered(now := self.take(), by_set_epoch=True)
        self._opening = now
        return now

    def end_pass(self) -> None:
        """To copy its lists around each batch would be slow, so a late shuffle is found here."""
        self._note_reordered(self.take(), by_set_epoch=False)

    def note_changes(self, before: Snapshot) -> Snapshot:
        """The sampler's code, and no other, has run since that snapshot. Gives a new one."""
        after = self.take()
        for name, (thing, frozen) in after.items():
            old = before.get(name, Held(None, None))
            if old.thing is not thing:
                self._note_assignment(name, old.thing, thing)
            elif old.frozen != frozen:
                self._claim(name, self._opening, in_place=True)
        return after

    def noting_assignments(self, keys: Iterator[Any]) -> Iterator[Any]:
        """The same keys. Each is drawn between two looks at the sampler's attributes."""
        holders = self._holders().items()

        def draw(keys: Iterator[Any]) -> Any:
            copies = [holder.copy() for _, holder in holders]
            try:
                return next(keys)
            finally:
                for (prefix, new), old in zip(holders, copies, strict=True):
                    if len(new) > len(old) or any(map(operator.is_not, new.values(), old.values())):
                        for key in [key for key in new if new[key] is not old.get(key)]:
                            self._note_assignment(_name(prefix, key), old.get(key), new[key])

        return map(draw, itertools.repeat(keys)) if holders else keys

    def to_save(self, snapshot: Snapshot, since: Snapshot | None = None) -> Values:
        """The sampler's own values, its generators, its epoch and its state_dict()."""
        return {
            name: (frozen, self._own.get(name, True) or _frozen.is_generator(frozen))
            for name, (_, frozen) in snapshot.items()
            if frozen is not UNFIT
            and (since is None or name not in since or since[name].frozen != frozen)
            and (name in self._own or _frozen.is_generator(frozen) or self._is_declared(name))
        }

    def _is_declared(self, name: str) -> bool:
        return name.endswith(OWN_STATE) or self.is_epoch(name)

    def is_epoch(self, name: str) -> bool:
        """Whether this is the attribute that a part's set_epoch sets."""
        is_named = name.rpartition(".")[2] in ("epoch", "_epoch")
        return is_named and hasattr(self._locate(name)[0], "set_epoch")

    def _load_own_state(self, part: Any, frozen: Frozen) -> None:
        """The pass will be run from its start, so a number of items to skip is taken back. That is
        an attribute which loading sets, and which the part's own state does not show."""
        if (methods := _state_methods(part)) is None:
            return
        members = getattr(part, "__dict__", {})
        before = dict(members)
        methods[1](_frozen.thaw(frozen))
        loaded = _frozen.freeze(methods[0]())
        for key, new in list(members.items()):
            old = before.get(key, getattr(type(part), key, None))
            if type(new) is int and new and (old is None or (type(old) is int and old == 0)):
                members[key] = old
                if _frozen.freeze(methods[0]()) != loaded:
                    members[key] = new

    def write(self, values: Values, *, is_whole: bool) -> None:
        """With `is_whole`, an own value that is not among these has yet to change."""
        now = self.take()
        for name in self._own.keys() - values.keys() if is_whole else ():
            if name in self.origins and self.origins[name].frozen is not UNFIT:
                values = values | {name: (self.origins[name].frozen, self._own[name])}
            elif name not in self.origins:
                _, holder, key = self._locate(name)
                holder.pop(key, None)
        # The sampler's methods come first, since they may set other attributes too.
        for name, (frozen, _) in values.items():
            part, holder, key = self._locate(name)
            if name.endswith(OWN_STATE):
                self._load_own_state(part, frozen)
            elif self.is_epoch(name) and holder.get(key) != _frozen.thaw(frozen):
                part.set_epoch(_frozen.thaw(frozen))
        for name, (frozen, in_place) in values.items():
            _, holder, key = self._locate(name)
            if not name.endswith(OWN_STATE):
                holder[key] = _frozen.thaw(frozen, holder.get(key) if in_place else None)
            if not (self._is_declared(name) or _frozen.is_generator(frozen)):
                self._claim(name, now, in_place=in_place)

    @contextlib.contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Undoes what happens to the sampler meanwhile, unless the function is called."""
        before, is_kept = self.take(), []
        own, opening = dict(self._own), self._opening
        try:
            yield lambda: is_kept.append(True)
        finally:
            if not is_kept:
                self._undo(before)
                self._own, self._opening = own, opening

    def _undo(self, before: Snapshot) -> None:
        now = self.take()
        for name in (name for name in before if name.endswith(OWN_STATE)):
            if before[name].frozen not in (UNFIT, now.get(name, before[name]).frozen):
                self._load_own_state(self._locate(name)[0], before[name].frozen)
        for name in (name for name in self.take() | before if not name.endswith(OWN_STATE)):
            _, holder, key = self._locate(name)
            if name not in before:
                del holder[key]
                continue
            thing, frozen = before[name]
            holder[key] = thing
            if frozen not in (UNFIT, _frozen.freeze(thing)):
                _frozen.thaw(frozen, thing)
