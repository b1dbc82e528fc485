"""Our order for a map-style dataset. The C library computes it, from a schedule kept here."""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Sized
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base import seeding
from headrace._errors import DataError, warn
from headrace._order import plans, ranks, states
from headrace._order.base import Batches, BatchOrder, Start, Workers
from headrace._order.options import Blocks, Bucket, OrderOptions
from headrace._order.row_values import Lengths, Weights
from headrace._order.states import State

Shape = tuple[int, ranks.Ranks | None]  # the number of rows, and the shard
Chunking = tuple[NDArray[np.int64], int]  # the first row of each block, and the rows of a window


class TableSource(Protocol):
    """What an order needs to know about a table."""

    def with_arrays(self, options: OrderOptions, /) -> OrderOptions:
        """The options, with the values of each column that they name."""

    def chunking(self, block_rows: int, /) -> Chunking | None:
        """None if all rows are in memory."""


class IndexedOrder(BatchOrder):
    """If a DistributedSampler was turned into shard=, the order follows that `sampler`'s epoch."""

    seed: int
    plans_rows = True
    _kind = "order"  # of its states

    def __init__(
        self,
        dataset: Sized,
        table: TableSource | None,
        options: OrderOptions,
        drawn_seed: int,
        sampler: Any = None,
    ) -> None:
        if options.shard and options.is_random and options.seed is None:
            raise ValueError("shard option with a random order needs seed=, since ranks must agree")
        self.block_rows = options.shuffle.size if isinstance(options.shuffle, Blocks) else 0
        self.window_rows = options.shuffle.window if isinstance(options.shuffle, Blocks) else 0
        self.dataset = dataset
        self.options = options = options if table is None else table.with_arrays(options)
        self._chunking = None if table is None else table.chunking(self.block_rows)
        self.is_batched, self.is_random = options.is_batched, options.is_random
        self.seed = operator.index(drawn_seed if options.seed is None else options.seed)
        if options.shard and options.seed is None:
            self.seed = 0  # so that all ranks have the same state
        self.sampler = sampler
        self._sampler_epoch = 0
        self._values: tuple[int, Lengths | None, Weights | None] | None = None
        self._shape = self._current_shape()
        self._schedule = self._new_schedule(self._shape, self._chunking)

    def _row_values(self, rows: int) -> tuple[Lengths | None, Weights | None]:
        """All schedules of these rows share them."""
        if self._values is None or self._values[0] != rows:
            bucket, weights = self.options.bucket, self.options.weights
            self._values = (
                rows,
                Lengths.of(bucket.by, rows) if bucket else None,
                None if weights is None else Weights.of(weights, rows),
            )
        return self._values[1:]

    def _new_schedule(self, shape: Shape, chunking: Chunking | None) -> _core.Schedule:
        options, (rows, shard) = self.options, shape
        starts, table_window = chunking or (None, 0)
        window, block_starts = self.window_rows, None
        if starts is not None and options.is_random:  # a chunk is read whole, so it is the block
            block_starts, window = np.ascontiguousarray(starts, np.int64), window or table_window
        bucket = options.bucket or Bucket(())
        bucket_rows = (window or table_window) if options.bucket and chunking else 0
        lengths, weights = self._row_values(rows)
        rank, world_size = shard or (0, 0)
        return _core.Schedule(
            rows=rows,
            batch_size=min(options.batch_size or 1, 2**31 - 1),
            seed=self.seed,
            shuffle=options.is_random,
            drop=options.last_batch == "drop",
            rollover=options.last_batch == "rollover",
            rank=rank,
            world_size=world_size,
            per_epoch=options.batches_per_epoch or 0,
            block_rows=self.block_rows if block_starts is None else 0,
            window_rows=window,
            cumulative=weights.cumulative.data if weights else None,
            lengths=lengths.whole.data if lengths else None,
            length_unit=(lengths.longest, lengths.has_fraction) if lengths else (0, False),
            max_tokens=bucket.max_tokens or 0,
            bucket_rows=bucket.window or bucket_rows,
            bucket_noise=bucket.noise,
            block_starts=None if block_starts is None else block_starts.data,
            mixture=self._mixture(),
        )

    def _mixture(self) -> tuple[Any, ...] | None:
        return None

    def _current_shape(self) -> Shape:
        return len(self.dataset), ranks.resolve(self.options.shard)

    def _reshaped(self, shape: Shape) -> _core.Schedule:
        """The dataset may have grown, or a process group may have been created."""
        if shape == self._shape:
            return self._schedule
        schedule, text = self._new_schedule(shape, self._chunking), self._schedule.save_next()
        if shape[0] == self._shape[0]:
            schedule.load(text, False)
        else:
            schedule.set_epoch(json.loads(text)["epoch"])
        return schedule

    def _follow_sampler(self) -> None:
        is_followed = self.sampler is not None and not self.is_managed
        if is_followed and self.sampler.epoch != self._sampler_epoch:
            self._sampler_epoch = self.sampler.epoch
            self.choose_epoch(self._sampler_epoch)

    def decide_start(self) -> Start:
        self._follow_sampler()
        shape = self._current_shape()  # an iterator that is already open keeps the old shape
        if shape[0] != self._shape[0] and (state := self.save_next()).get("batches"):
            change = (
                f"The dataset's length has changed from {self._shape[0]} to {shape[0]} since the "
                "state was loaded"
            )
            if not self.is_managed:  # in a framework's loop, an unusable state never stops the run
                raise DataError(
                    f"{change}, so its epoch cannot be continued. Change the dataset after that "
                    f"epoch, or call set_epoch({state['epoch'] + 1}) to leave out the rest of it"
                )
            warn(f"{change}, so the epoch starts again.")
        self._shape, self._schedule = shape, self._reshaped(shape)
        epoch, seed = self._schedule.decide_start()
        return Start(epoch, seeding.derive(seed, epoch), seed=seed, shard=self._shape[1])

    def open(self, workers: Workers, start: Start) -> Batches:
        return workers.run(plans.of_order(self._schedule))

    def rows(self) -> Iterator[plans.Rows]:
        """The batches of the next epoch, for use as another loader's sampler."""
        self.decide_start()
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

    def set_epoch(self, epoch: int, *, propagate: bool = True) -> None:
        if self.sampler is not None:
            self.sampler.epoch = self._sampler_epoch = epoch
        self._schedule.set_epoch(epoch)

    def pass_ended_epoch(self) -> bool:
        if self._ended_epoch is not None:
            self._follow_sampler()
        return super().pass_ended_epoch()

    def save_lazily(self) -> Callable[[], State]:
        self._follow_sampler()
        text = self._schedule.save()
        if len(self.dataset) != self._shape[0] and not json.loads(text).get("batches"):
            text = self._reshaped(self._current_shape()).save()
        return functools.partial(json.loads, text)

    def save_next(self) -> State:
        """The state at which the next iterator would start."""
        state: State = json.loads(self._schedule.save_next())
        return state

    def load(self, state: State, num_workers: int) -> None:
        """The state's window replaces a table's default one, for later epochs too."""
        state = states.unwrap(self._kind, state)
        self._follow_sampler()
        shape, chunking = self._current_shape(), self._chunking
        if chunking and (window := states.window_of(state)) and window != chunking[1]:
            chunking = chunking[0], window
            schedule = self._new_schedule(shape, chunking)
        else:
            schedule = self._reshaped(shape)
        schedule.load(states.to_json(state), self.options.seed is None)
        self._chunking = chunking
        self._shape, self._schedule, (_, self.seed) = shape, schedule, schedule.decide_start()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_values": None, "_schedule": self._schedule.save_next()}

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members, _values=None)
        self._schedule = self._new_schedule(self._shape, self._chunking)
        self._schedule.load(members["_schedule"], False)
