"""What a pass over a sampler began with, recorded so that the pass can be made again.

That is its attributes and the global generators, at the two moments that precede its first batch:
iter(), unless that runs none of its code, and the first next().
"""

import contextlib
import marshal
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace import _frozen
from headrace._frozen import UNFIT, Frozen
from headrace._watch import Saved, Snapshot, Watch, parts_of

GLOBALS: dict[str, Any] = {
    "random": random._inst,
    "numpy": np.random.mtrand._rand,
    "torch": torch.default_generator,
}

Generators = dict[str, Frozen]  # global ones, by name
Marks = dict[str, int]  # their checksums
Changes = dict[str, tuple[Frozen, bool]]


def take_globals(names: Any) -> Generators:
    return {name: _frozen.freeze(GLOBALS[name]) for name in names}


def put_globals(generators: Generators) -> None:
    for name, frozen in generators.items():
        _frozen.thaw(frozen, GLOBALS[name])


def marks_of(generators: Generators) -> Marks:
    # In later versions of marshal, the bytes depend on reference counts.
    return {name: zlib.crc32(marshal.dumps(frozen, 2)) for name, frozen in generators.items()}


def is_known(sampler: Any) -> bool:
    """Made of PyTorch's own samplers and of plain sequences, which hold no surprises."""
    kinds = (type(part) for _, part in parts_of(sampler))
    modules = ("torch.utils.data.sampler", "torch.utils.data.distributed")
    plain = (list, tuple, range, np.ndarray, torch.Tensor)
    return all(kind.__module__ in modules or kind in plain for kind in kinds)


def globals_open_to(sampler: Any) -> tuple[str, ...]:
    """PyTorch's own samplers draw from torch's, for their first batch; others may do anything."""
    if not is_known(sampler):
        return tuple(GLOBALS)
    parts = (part for _, part in parts_of(sampler))
    return ("torch",) if any(getattr(part, "generator", 0) is None for part in parts) else ()


class Trail:
    """Records a pass. Given what was `saved` of one, it first sets each moment up as that was."""

    def __init__(
        self,
        watch: Watch,
        watched: tuple[str, ...],
        saved: Saved | None = None,
        texts: dict[str, str] | None = None,
    ) -> None:
        self.watch = watch
        self._watched = watched
        self._saved, self._texts = saved or {}, texts or {}
        self._base = watch.origin  # of the coming moment
        self._own: dict[str, Changes] = {}  # by moment
        self._drawn: dict[str, Generators] = {}  # by moment: those that it drew from
        self._idle: Generators = {}  # those that the first batch did not draw from: a later may
        self.seed: int | None = self._saved.get("seed")  # all that a stock shuffle draws
        self.private: Generators = {}  # what stands for the global ones, after a resume

    def _saved_globals(self, name: str) -> Generators:
        saved = self._saved.get(name, {})
        return {each: _frozen.unpack(self._texts[key]) for each, (key, _) in saved.items()}

    def set_up(self, moment: str) -> None:
        if moment in self._saved:
            self.watch.load(self._saved.pop(moment), self._texts, self._base)
            put_globals(self._saved_globals(f"{moment} globals"))
            put_globals(self._saved_globals("idle") if moment == "first" else {})

    def go_private(self) -> bool:
        """Keep what a replay has made of the global generators. Returns whether any is used."""
        now = take_globals(self._watched)
        self.private = now if self._may_draw() else {}
        has_moved = any(was != now[name] for name, was in self._idle.items())
        will_draw = len(self._watched) == 1 or "first globals" in self._saved
        return has_moved or will_draw or any(self._drawn.values())

    def _may_draw(self) -> bool:
        return "first" not in self._own or len(self._watched) > 1

    @contextlib.contextmanager
    def moment(self, moment: str) -> Iterator[None]:
        self.set_up(moment)
        watch = self.watch
        before, generators = watch.take(), take_globals(self._watched)
        yield
        after, now = watch.take(), take_globals(self._watched)
        watch.note_remade(before, after)
        self._own[moment] = watch.changes(before, self._base)
        if self._base is watch.origin:  # what is shuffled in place may have begun by chance
            self._own[moment] = self._shuffled(before, after) | self._own[moment]
        self._base = after
        self._drawn[moment] = {n: was for n, was in generators.items() if was != now[n]}
        if moment == "first" and len(self._watched) > 1:
            self._idle = {n: was for n, was in generators.items() if was == now[n]}

    def _shuffled(self, before: Snapshot, after: Snapshot) -> Changes:
        origin = self.watch.origin
        return {
            name: (frozen, origin[name].thing is thing)
            for name, (thing, frozen) in before.items()
            if name in origin.keys() & after.keys() - self.watch.remade
            and frozen not in (UNFIT, after[name].frozen)
        }

    def save(self, texts: dict[str, str]) -> Saved:
        own, drawn, idle = self._own, self._drawn, self._idle
        now = take_globals(self._watched) | self.private if self._may_draw() else {}
        if "first" not in own:
            own, idle = own | {"first": self.watch.changes(self.watch.take(), self._base)}, now
        groups = dict(own)
        if self.seed is None:  # which otherwise says all
            uses = {f"{moment} globals": drawn[moment] for moment in drawn} | {"idle": idle}
            for use, generators in uses.items():
                if generators:
                    groups[use] = {name: (frozen, True) for name, frozen in generators.items()}
        saved = {use: self.watch.save(use, changes, texts) for use, changes in groups.items()}
        return saved | {"seed": self.seed, "marks": marks_of(now)}
