"""The worker config: everything that a worker needs to know."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from headrace import _core
from headrace._base import cpython
from headrace._devices.current import ThreadDevices
from headrace._order.stream_options import Batching, BatchSizes
from headrace._worker.failure import Failure
from headrace._worker.seeded_transform import SeededTransform


@dataclass
class WorkerConfig:
    """How batches are made. All workers of a pool share it, and spawned workers get a pickle."""

    open_context: Callable[["WorkerConfig", int, str, int], object]
    dataset: Any
    batching: Batching | None  # only for a stream
    batched: bool
    collate_fn: Callable[[Any], Any] | None  # None for the default
    output: str  # "numpy", "torch" or "arrow"
    num_workers: int
    epoch: int
    base_seed: int
    seed: int | None  # our order seeds each batch from this; PyTorch's seeds each worker once
    rank: int
    world_size: int
    is_resumed: bool  # a stream continues from a position
    is_persistent: bool
    dataset_epoch: int  # the latest argument of the dataset's set_epoch, or -1
    loaded: dict[int, list[bytes]]  # by worker; see RestartChecks
    threads: dict[int, int] = field(default_factory=dict)  # each worker thread's id
    devices: ThreadDevices = field(default_factory=ThreadDevices.of_this_thread)  # for threads

    # Only DataLoader sets these.
    shares_by_rank: bool = True  # false if a framework divides a stream among the ranks
    worker_init_fn: Callable[[int], None] | None = None
    datapipe_seed: int | None = None
    compile_dataset: Callable[[Any], None] | None = None  # adjusts each worker's context
    # Without workers, iter(loader) starts a stream: its items, and the generators' earlier state.
    begun: tuple[Iterator[Any], bytes | None] | None = None

    # These are set only for a table.
    table: Any = None  # has the batches of the dataset, which is a table or wrappers around tables
    unwrapped: Any = None  # those wrappers, if they may change while the workers run
    is_mixture: bool = False  # that table has the rows of a mixture's sources
    gathers_table: bool = False  # C gathers the rows
    is_planned: bool = False  # and a plan provides them for every batch
    copies_stacks: bool = False  # that table's Stack fields are copied once, for faster shuffling
    preloading: Any = None  # what an iterator keeps of that table for the next one
    block_rows: int = 0  # that table is read in blocks of this size, if it can be
    seeds_transform: bool = False  # the table has a transform, and the user has given seed=
    defers_transform: bool = False  # the thread that takes the batch runs that transform

    @property
    def is_stream(self) -> bool:
        return self.batching is not None

    @property
    def stream_ranks(self) -> tuple[int, int]:
        return (self.rank, self.world_size) if self.shares_by_rank else (0, 1)

    @property
    def as_tensors(self) -> bool:
        return self.output == "torch"

    @property
    def takes_rows(self) -> bool:
        """Whether a table's batch is split into rows, for a collate_fn or for batch_size=None."""
        return not self.batched or self.collate_fn is not None

    @property
    def finisher(self) -> SeededTransform | None:
        if not self.defers_transform:
            return None
        return SeededTransform(self.table, self.collate_fn, self.batched, self.as_tensors)

    @property
    def gatherer(self) -> _core.Gatherer | None:
        if not self.gathers_table:
            return None
        source = self.table._source
        if not (self.is_planned or source.resident):
            store = source.store()
            return store and source.gatherer_of_rows(self.output, store.schema)  # type: ignore[no-any-return]
        source = source.for_shuffling() if self.copies_stacks else source
        return source.gatherer(self.output, self.block_rows)  # type: ignore[no-any-return]

    @property
    def unplanned(self) -> tuple[Any, ...] | None:
        """Where the gatherer finds rows without a plan: () for memory, or a file and positions."""
        if self.is_planned or not self.gathers_table:
            return None
        store = self.table._source.store()
        return (store.rows, store.positions) if store else ()

    def open(self, worker: int, kind: str, generation: int) -> object:
        """The engine calls this in the worker, to get a WorkerContext."""
        return self.open_context(self, worker, kind, generation)

    def stack_of(self, worker: int) -> str:
        frame = cpython.thread_frames().get(self.threads.get(worker, 0))
        return "\n" + "".join(traceback.format_stack(frame)) if frame else ""


class BrokenConfig:
    """Replaces a config that a worker could not unpickle, and also acts as its context."""

    fetch_options = (False, False, False, 0, BatchSizes())
    dataset = getitems = subsets = collate = reseed = length_of = gatherer = transform = None
    seed_rows = None

    def __init__(self, error: Exception, worker: int, *, is_stream: bool) -> None:
        self.is_stream = is_stream
        self.failure = Failure(error, f"in DataLoader worker process {worker} while starting")

    def open(self, *_: object) -> "BrokenConfig":
        return self

    def digest(self, *_: object) -> bytes:
        raise self.failure.exception()
