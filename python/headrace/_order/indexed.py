"""Our order for a map-style dataset. The C library does the work; this keeps its schedule fresh."""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Sized
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base import seeding
from headrace._errors import warn
from headrace._order import plans, ranks, states
from headrace._order.base import Batches, BatchOrder, Start, State
from headrace._order.options import Blocks, Bucket, OrderOptions
from headrace._table.detect import Chunking, is_table

if TYPE_CHECKING:
    from headrace._worker.engine import WorkerGroup


def _one_for_each_row(name: str, values: Any, rows: int, dtype: type) -> NDArray[Any]:
    if isinstance(values, str) or callable(values):
        raise TypeError(f"{name} should be an array for this dataset, but got {values!r}")
    try:
        array = np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
    except ValueError as error:
        raise TypeError(f"{name} should be an array of numbers: {error}") from None
    if array.size and not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"{name} should be an array of {dtype.__name__}, but has {array.dtype}")
    if array.shape != (rows,):
        raise ValueError(
            f"{name} should have a value for each of {rows} rows, but has the shape {array.shape}"
        )
    return np.ascontiguousarray(array, dtype)


def _new_schedule(
    order_options: OrderOptions,
    chunking: Chunking | None,
    seed: int,
    rows: int,
    shard: ranks.Place | None,
) -> _core.Schedule:
    block_rows = window_rows = 0
    if isinstance(order_options.shuffle, Blocks):
        block_rows, window_rows = order_options.shuffle.size, order_options.shuffle.window
    block_starts = None
    if chunking and order_options.is_random:  # a chunk is read whole, so it is the block
        block_rows, window_rows = 0, window_rows or chunking.window_rows
        block_starts = np.ascontiguousarray(chunking.block_starts, np.int64).data
    bucket = order_options.bucket or Bucket(())
    lengths = weights = None
    if order_options.bucket:
        lengths = _one_for_each_row("bucket's by", bucket.by, rows, np.int64).data
    if order_options.weights is not None:
        weights = _one_for_each_row("weights", order_options.weights, rows, np.float64).data
    rank, world_size = shard or (0, 0)
    return _core.Schedule(
        rows=rows,
        batch_size=min(order_options.batch_size or 1, 2**31 - 1),
        seed=seed,
        shuffle=order_options.is_random,
        drop=order_options.last_batch == "drop",
        rollover=order_options.last_batch == "rollover",
        rank=rank,
        world_size=world_size,
        per_epoch=order_options.batches_per_epoch or 0,
        block_rows=block_rows,
        window_rows=window_rows,
        weights=weights,
        lengths=lengths,
        max_tokens=bucket.max_tokens or 0,
        bucket_rows=bucket.window
        or (order_options.bucket and chunking and (window_rows or chunking.window_rows))
        or 0,
        bucket_noise=bucket.noise,
        block_starts=block_starts,
    )


class IndexedOrder(BatchOrder):
    """`sampler` is a DistributedSampler that has become `shard`. Its epoch is followed."""

    seed: int
    plans_rows = True

    def __init__(
        self, dataset: Sized, order_options: OrderOptions, drawn_seed: int, sampler: Any = None
    ) -> None:
        if order_options.shard and order_options.is_random and order_options.seed is None:
            raise ValueError("shard option with a random order needs seed=, since ranks must agree")
        self._chunking = None
        self.block_rows = (
            order_options.shuffle.size if isinstance(order_options.shuffle, Blocks) else 0
        )
        if is_table(dataset):
            table_source = dataset._source
            order_options, self._chunking = (
                table_source.with_arrays(order_options),
                table_source.chunking(self.block_rows),
            )
        self.dataset = dataset
        self.order_options = order_options
        self.is_batched, self.is_random = order_options.is_batched, order_options.is_random
        self.seed = operator.index(drawn_seed if order_options.seed is None else order_options.seed)
        if order_options.shard and order_options.seed is None:
            self.seed = 0  # so that the ranks have one state
        self.sampler = sampler
        self._sampler_epoch = 0
        self._shape = self._current_shape()
        self._schedule = _new_schedule(order_options, self._chunking, self.seed, *self._shape)

    def _current_shape(self) -> tuple[int, ranks.Place | None]:
        return len(self.dataset), ranks.resolve(self.order_options.shard)

    def _reshaped(self, shape: tuple[int, ranks.Place | None]) -> _core.Schedule:
        """The dataset may have grown, or a process group may have formed."""
        if shape == self._shape:
            return self._schedule
        schedule, text = (
            _new_schedule(self.order_options, self._chunking, self.seed, *shape),
            self._schedule.save_next(),
        )
        if shape[0] == self._shape[0]:
            schedule.load(text, False)
        else:
            schedule.set_epoch(json.loads(text)["epoch"])
        return schedule

    def _refresh(self) -> _core.Schedule:
        """Only for a new iterator: one that is open goes on in the old shape."""
        self._follow_sampler()
        shape = self._current_shape()
        if shape[0] != self._shape[0] and self.save_next().get("batches"):
            warn(
                f"The dataset's length has gone from {self._shape[0]} to {shape[0]} since the "
                "state was loaded, so its epoch begins again."
            )
        self._shape, self._schedule = shape, self._reshaped(shape)
        return self._schedule

    def _follow_sampler(self) -> None:
        is_followed = self.sampler is not None and not self.is_managed
        if is_followed and self.sampler.epoch != self._sampler_epoch:
            self._sampler_epoch = self.sampler.epoch
            self._schedule.set_epoch(self._sampler_epoch)

    def settle(self) -> Start:
        epoch, seed = self._refresh().settle()
        return Start(epoch, seeding.derive(seed, epoch), seed=seed, shard=self._shape[1])

    def open(self, worker_group: "WorkerGroup", start: Start) -> Batches:
        return worker_group.run(plans.of_order(self._schedule))

    def rows(self) -> Iterator[plans.Rows]:
        """The next epoch, for a loader that is not ours."""
        self.settle()
        batches = self._schedule.batches()
        if warning := batches.warning():
            warn(warning)
        for seeds, numbers in batches:
            rows = plans.Rows(numbers)
            rows.seeds = seeds
            yield rows

    def length(self) -> int:
        self._follow_sampler()
        return self._reshaped(self._current_shape()).length()

    def delivered(self) -> int:
        return int(self.save().get("batches", 0))

    def set_epoch(self, epoch: int, *, tells: bool = True) -> None:
        if self.sampler is not None:
            self.sampler.epoch = self._sampler_epoch = epoch
        self._schedule.set_epoch(epoch)

    def bookmark(self) -> Callable[[], State]:
        self._follow_sampler()
        text = self._schedule.save()
        if len(self.dataset) != self._shape[0] and not json.loads(text).get("batches"):
            text = self._reshaped(self._current_shape()).save()
        return functools.partial(json.loads, text)

    def save_next(self) -> State:
        """Where the next iterator would begin."""
        state: State = json.loads(self._schedule.save_next())
        return state

    def load(self, state: State, num_workers: int) -> None:
        text = states.to_text(states.of_kind("order", state))
        self._follow_sampler()
        schedule = self._reshaped(shape := self._current_shape())
        schedule.load(text, self.order_options.seed is None)
        self._shape, self._schedule, (_, self.seed) = shape, schedule, schedule.settle()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_schedule": self._schedule.save_next()}

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members)
        self._schedule = _new_schedule(self.order_options, self._chunking, self.seed, *self._shape)
        self._schedule.load(members["_schedule"], False)
