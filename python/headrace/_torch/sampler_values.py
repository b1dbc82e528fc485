"""The values that a sampler changes as it runs: finding out which, and setting them again.

A value counts as the sampler's own only if it was seen to change while the sampler's code ran.
Whatever else the sampler refers to belongs to the program, and is neither saved nor written.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from headrace._order.indexed import IndexedOrder
from headrace._order.stream_positions import has_state
from headrace._torch.sampler_parts import is_stock_part, parts_of
from headrace._torch.serialisation import (
    GENERATORS,
    Serialised,
    deserialise,
    is_empty,
    is_generator,
    may_be_order,
    serialise,
)

OWN_STATE = "state_dict()"
MAX_SETTINGS = 64  # a larger dict counts as data

Snapshot = dict[str, Serialised]  # by the path of an attribute, such as sampler.epoch
Values = dict[str, tuple[Serialised, bool]]  # each with whether it is written in place


def _state_methods(part: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    if isinstance(order := getattr(part, "__dict__", {}).get("batch_order"), IndexedOrder):
        return order.save_next, functools.partial(order.load, num_workers=0)
    return (part.state_dict, part.load_state_dict) if has_state(part) else None


def _load_own_state(part: Any, state: Any) -> None:
    """Load the state, but undo any count of items to skip, since we run the pass from its start.
    Such a count is an attribute that loading sets, and that state_dict() does not show."""
    if (methods := _state_methods(part)) is None:
        return
    members = getattr(part, "__dict__", {})
    before = dict(members)
    methods[1](state)
    loaded = serialise(methods[0]())
    for key, new in list(members.items()):
        old = before.get(key, getattr(type(part), key, None))
        if type(new) is int and isinstance(old, int | None) and not old:
            members[key] = old
            members[key] = old if serialise(methods[0]()) == loaded else new


def _holders(sampler: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each part, with its path and attributes. A dict of settings may hold a counter beside the
    program's values, so it counts as a part whose entries are looked at one by one."""
    for path, part in parts_of(sampler):
        yield path, part, (members := getattr(part, "__dict__", {}))
        for name, value in members.items():
            is_small = type(value) is dict and len(value) <= MAX_SETTINGS
            is_named = is_small and all(type(key) is str and "." not in key for key in value)
            if is_named and not may_be_order(value):
                yield f"{path}{name}.", value, value


class SamplerValues:
    def __init__(self, sampler: Any, dataset: Any) -> None:
        self.sampler = sampler
        self._dataset = dataset
        self._own: dict[str, bool] = {}  # whether the sampler changes it in place
        self._initial = self.take()

    def _locate(self, name: str) -> tuple[Any, dict[str, Any], str]:
        """The part, and the dict and key under which it has the value. "" is the sampler itself."""
        path, dot, key = name.rpartition(".")
        found = (each[1:] for each in _holders(self.sampler) if each[0] == path + dot)
        part, holder = next(found, (None, {}))
        return part, holder if name else {"": part}, key

    def take(self) -> Snapshot:
        """A copy of every value that the sampler might change."""
        snapshot = {}
        for path, part, holder in _holders(self.sampler):
            for key, value in holder.items():
                is_fixed = is_stock_part(part) and key not in ("generator", "epoch")
                is_fixed |= holder is part and not isinstance(value, int | float)
                is_data = value is self._dataset or key in ("dataset", "data_source")
                if not (is_fixed or is_data) and may_be_order(value):
                    with contextlib.suppress(TypeError, RecursionError):
                        snapshot[path + key] = serialise(value)
            if methods := _state_methods(part):
                with contextlib.suppress(Exception):  # it may have none before its first pass
                    snapshot[path + OWN_STATE] = serialise(methods[0]())
        return snapshot

    def tracking_assignments(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap the function, to record which of the sampler's attributes it assigns."""
        parts = _holders(self.sampler)
        holders = [(path, holder) for path, part, holder in parts if not is_stock_part(part)]

        def call(argument: Any) -> Any:
            copies = [holder.copy() for _, holder in holders]
            try:
                return function(argument)
            finally:
                for (path, new), old in zip(holders, copies, strict=True):
                    if len(new) > len(old) or any(map(operator.is_not, new.values(), old.values())):
                        assigned = (key for key in new if new[key] is not old.get(key))
                        self._own |= {path + key: False for key in assigned}

        return call if holders else function

    def note_changes(self, before: Snapshot) -> Snapshot:
        """Record the changes, and return a new snapshot. Only the sampler may have run since."""
        after = self.take()
        changed = (name for name in after.keys() & before.keys() if after[name] != before[name])
        self._own = dict.fromkeys(changed, True) | self._own
        return after

    def _is_epoch(self, name: str) -> bool:
        """Whether this is the attribute that a part's set_epoch sets."""
        is_named = name.rpartition(".")[2] in ("epoch", "_epoch")
        return is_named and hasattr(self._locate(name)[0], "set_epoch")

    def _is_saved(self, name: str, saved: Serialised) -> bool:
        if is_generator(saved) or name.endswith(OWN_STATE) or self._is_epoch(name):
            return True
        # A list that was not there at first, and that a pass assigns, is rebuilt by each pass.
        is_remade = not self._own.get(name) and is_empty(self._initial.get(name))
        return name in self._own and not (is_remade and isinstance(saved, tuple))

    def to_save(self, snapshot: Snapshot, since: Snapshot | None = None) -> Values:
        """The sampler's own values, its generators, its epoch and its state_dict()."""
        return {
            name: (saved, self._own.get(name, True) or is_generator(saved))
            for name, saved in snapshot.items()
            if self._is_saved(name, saved) and (since or {}).get(name, ()) != saved
        }

    def restore(self, before: Snapshot) -> None:
        """Undo the changes since that snapshot. Only the sampler's code may have run since."""
        self.note_changes(before)
        self.write(self.to_save(before))

    def write(self, values: Values, *, is_whole: bool = True) -> None:
        """With `is_whole`, the sampler's other own values are reset to their initial state."""
        for name in self._own.keys() - values.keys() if is_whole else ():
            _, holder, key = self._locate(name)
            if name in self._initial:
                values = values | {name: (self._initial[name], self._own[name])}
            elif isinstance(holder.get(key), (int, float, *GENERATORS)):
                del holder[key]
        # The sampler's methods come first, since they may set other attributes too.
        for name, (saved, _) in values.items():
            part, holder, key = self._locate(name)
            if key == OWN_STATE:
                _load_own_state(part, deserialise(saved))
            elif self._is_epoch(name) and holder.get(key) != saved:
                part.set_epoch(saved)
        for name, (saved, in_place) in values.items():
            _, holder, key = self._locate(name)
            if key != OWN_STATE:
                holder[key] = deserialise(saved, holder.get(key) if in_place else None)
            if not (key == OWN_STATE or self._is_epoch(name) or is_generator(saved)):
                self._own[name] = in_place
