"""All that a worker needs to know."""

import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from headrace import _core
from headrace._order.window import Cutting, Window
from headrace._worker.context import InlineContext, ProcessContext, ThreadContext, WorkerContext
from headrace._worker.failure import Failure
from headrace._worker.in_process import InProcessWorker
from headrace._worker.seeded_transform import SeededTransform

if TYPE_CHECKING:
    from headrace._table.source import TableSource


@dataclass
class WorkerConfig:
    """How batches are made. One serves a whole pool, and is pickled for workers that spawn."""

    dataset: Any
    window: Window | None  # of a stream
    batched: bool
    collate_fn: Callable[[Any], Any] | None  # None for the default
    output: str  # "numpy", "torch" or "arrow"
    num_workers: int
    epoch: int
    base_seed: int
    seed: int | None  # of our order, which seeds each batch; PyTorch's seeds each worker once
    rank: int
    world_size: int
    shares_by_rank: bool = True  # or else a framework shares a stream out among the ranks
    worker_init_fn: Callable[[int], None] | None = None
    datapipe_seed: int | None = None
    # Without workers, iter(loader) begins a stream: its items, and the generators before that.
    begun: tuple[Iterator[Any], bytes | None] | None = None
    is_resumed: bool = False  # a stream, from a position
    is_persistent: bool = False
    dataset_epoch: int = -1  # that the dataset was last told by set_epoch
    loaded: dict[int, list[bytes]] = field(default_factory=dict)  # by worker; see RestartChecks
    gathers_table: bool = False  # in C, from rows that C has planned
    copies_stacks: bool = False  # of such a table, once for all of its shuffled batches
    block_rows: int = 0  # in which such a table is to be read, if it can
    seeds_transform: bool = False  # the table has one, and the user has given seed=
    defers_transform: bool = False  # to the thread that takes the batch
    threads: dict[int, int] = field(default_factory=dict)  # of each worker, if they are threads

    @property
    def is_stream(self) -> bool:
        return self.window is not None

    @property
    def stream_ranks(self) -> tuple[int, int]:
        return (self.rank, self.world_size) if self.shares_by_rank else (0, 1)

    @property
    def as_tensors(self) -> bool:
        return self.output == "torch"

    @property
    def takes_rows(self) -> bool:
        """Whether a table's batch is taken apart, for a collate_fn or to deliver single rows."""
        return not self.batched or self.collate_fn is not None

    @property
    def finisher(self) -> SeededTransform | None:
        return SeededTransform(self) if self.defers_transform else None

    @property
    def gatherer(self) -> _core.Gatherer | None:
        if not self.gathers_table:
            return None
        table_source: TableSource = self.dataset._source
        table_source = table_source.for_shuffling() if self.copies_stacks else table_source
        return table_source.gatherer(self.output, self.block_rows)

    def open(self, worker: int, kind: str, generation: int) -> WorkerContext:
        """Called by the engine, in the worker."""
        if self.num_workers == 0:
            return InlineContext(self)
        session = {"process": ProcessContext, "thread": ThreadContext, "inline": InProcessWorker}[
            kind
        ]
        return session(self, worker, generation)

    def stack_of(self, worker: int) -> str:
        frame = sys._current_frames().get(self.threads.get(worker, 0))
        return "\n" + "".join(traceback.format_stack(frame)) if frame else ""


class Broken:
    """Stands in for a worker config that a worker could not unpickle, and for its session."""

    manner = (False, False, False, 0, Cutting())
    dataset = getitems = subsets = collate = reseed = length_of = gatherer = transform = None
    seed_rows = None

    def __init__(self, error: Exception, worker: int, *, is_stream: bool) -> None:
        self.is_stream = is_stream
        self.failure = Failure(error, f"in DataLoader worker process {worker} while starting")

    def open(self, *_: object) -> "Broken":
        return self

    def digest(self, *_: object) -> bytes:
        raise self.failure.exception()
