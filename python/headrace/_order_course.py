"""Our order for a map-style dataset. The C library does the work; this keeps its schedule fresh."""

import json
import operator
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core, _plans, _ranks, _seeding, _states
from headrace._course import Batches, Course, Start, State
from headrace._errors import warn
from headrace._rules import Blocks, Bucket, Rules

if TYPE_CHECKING:
    from headrace._engine import Crew


def _one_for_each_row(name: str, values: Any, rows: int, dtype: type) -> NDArray[Any]:
    if isinstance(values, str) or callable(values):
        raise TypeError(f"{name} should be an array for this dataset, but got {values!r}")
    array = np.asarray(values)
    if array.size and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} should be an array of {dtype.__name__}, but has {array.dtype}")
    if array.shape != (rows,):
        raise ValueError(
            f"{name} should have a value for each of {rows} rows, but has the shape {array.shape}"
        )
    return np.ascontiguousarray(array, dtype)


def _new_schedule(rules: Rules, seed: int, rows: int, shard: _ranks.Place | None) -> _core.Schedule:
    blocks = rules.shuffle if isinstance(rules.shuffle, Blocks) else None
    bucket = rules.bucket or Bucket(())
    lengths = weights = None
    if rules.bucket:
        lengths = _one_for_each_row("bucket's by", bucket.by, rows, np.int64).data
    if rules.weights is not None:
        weights = _one_for_each_row("weights", rules.weights, rows, np.float64).data
    rank, world_size = shard or (0, 0)
    return _core.Schedule(
        rows=rows,
        batch_size=min(rules.batch_size or 1, 2**31 - 1),
        seed=seed,
        shuffle=bool(rules.shuffle),
        drop=rules.last_batch == "drop",
        rollover=rules.last_batch == "rollover",
        rank=rank,
        world_size=world_size,
        per_epoch=rules.batches_per_epoch or 0,
        block_rows=blocks.size if blocks else 0,
        window_rows=blocks.window if blocks else 0,
        weights=weights,
        lengths=lengths,
        max_tokens=bucket.max_tokens or 0,
        bucket_rows=bucket.window or 0,
        bucket_noise=bucket.noise,
    )


class OrderCourse(Course):
    """`sampler` is a DistributedSampler that has become `shard`. Its epoch is followed."""

    seed: int

    def __init__(self, dataset: Sized, rules: Rules, drawn_seed: int, sampler: Any = None) -> None:
        if rules.shard and rules.is_random and rules.seed is None:
            raise ValueError("shard option with a random order needs seed=, since ranks must agree")
        self.dataset = dataset
        self.rules = rules
        self.is_batched = rules.is_batched
        self.seed = operator.index(drawn_seed if rules.seed is None else rules.seed)
        if rules.shard and rules.seed is None:
            self.seed = 0  # so that the ranks have one state
        self.sampler = sampler
        self._sampler_epoch = 0
        self._next_epoch: int | None = None  # if an iterator is open, and will not be taken up
        self._shape = self._current_shape()
        self._schedule = _new_schedule(rules, self.seed, *self._shape)

    def _current_shape(self) -> tuple[int, _ranks.Place | None]:
        return len(self.dataset), _ranks.resolve(self.rules.shard)

    def _refresh(self) -> _core.Schedule:
        """The dataset may have grown, or a process group may have formed."""
        if (shape := self._current_shape()) != self._shape:
            schedule = _new_schedule(self.rules, self.seed, *shape)
            epoch, _ = self._schedule.settle()
            if shape[0] == self._shape[0]:
                schedule.load(self._schedule.save(), False)
            else:
                schedule.set_epoch(epoch)
            self._shape, self._schedule = shape, schedule
        self._follow_sampler()
        return self._schedule

    def _follow_sampler(self) -> None:
        if self.sampler is not None and self.sampler.epoch != self._sampler_epoch:
            self._sampler_epoch = self.sampler.epoch
            self._schedule.set_epoch(self._sampler_epoch)

    def settle(self) -> Start:
        epoch, seed = self._refresh().settle()
        self._next_epoch = None if self.rules.shard else epoch + 1
        return Start(epoch, _seeding.derive(seed, epoch), seed=seed, shard=self._shape[1])

    def open(self, crew: "Crew", start: Start) -> Batches:
        return crew.run(_plans.of_order(self._schedule))

    def rows(self) -> Iterator[_plans.Rows]:
        """The next epoch, for a loader that is not ours."""
        self.settle()
        batches = self._schedule.batches()
        if warning := batches.warning():
            warn(warning)
        for seed, numbers in batches:
            rows = _plans.Rows(numbers)
            rows.seed = seed
            yield rows

    def length(self) -> int:
        return self._refresh().length()

    def set_epoch(self, epoch: int) -> None:
        self._refresh().set_epoch(epoch)
        self._next_epoch = None

    def save(self) -> State:
        self._follow_sampler()
        state: State = json.loads(self._schedule.save())
        return state

    def load(self, state: State, num_workers: int) -> None:
        text = _states.to_text(_states.of_kind("order", state))
        self._refresh().load(text, self.rules.seed is None)
        _, self.seed = self._schedule.settle()
        self._next_epoch = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_schedule": self._schedule.save()}

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members)
        self._schedule = _new_schedule(self.rules, self.seed, *self._shape)
        self._schedule.load(members["_schedule"], False)
        if self._next_epoch is not None:
            self._schedule.set_epoch(self._next_epoch)
