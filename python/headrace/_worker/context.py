"""One worker's use of a dataset: its seeds, its worker info, and its passes over a stream.

The fetch loop, in C, reads a session's attributes once and calls its methods.
"""

import dataclasses
import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from headrace._base import seeding
from headrace._base.digest import digest
from headrace._base.worker_info import Role, WorkerInfo, noting_reads, set_role, worker_info
from headrace._errors import DataError
from headrace._fields.collate import choose_collation, unchanged
from headrace._frameworks import datasets
from headrace._order.stream_positions import Mark, blank
from headrace._order.window import Window
from headrace._table.detect import FailedLoad, is_table, users_part
from headrace._worker.failure import Failure
from headrace._worker.own_generators import CopiedGenerators
from headrace._worker.passes import Pass
from headrace._worker.restarts import RestartChecks, WorkerHistory
from headrace._worker.seeded_transform import gather_for_rows
from headrace._worker.shortcuts import Access, find_access
from headrace._worker.snapshot import Snapshot

if TYPE_CHECKING:
    from headrace._worker.config import WorkerConfig

PROBE_SEED = 0x68656164_72616365
PROBE_ITEMS = 64


def _seed_datapipe(datapipe: Any, seed: int) -> None:
    import torch
    from torch.utils.data.graph_settings import apply_random_seed

    apply_random_seed(datapipe, torch.Generator().manual_seed(seed))


def tell_epoch(dataset: Any, epoch: int) -> None:
    """Some datasets keep their epoch in shared memory, where workers must not all set it."""
    told = getattr(dataset, "epoch", None)
    if hasattr(dataset, "set_epoch") and not (isinstance(told, int) and told == epoch):
        dataset.set_epoch(epoch)


def set_torch_info(info: Any) -> Any:
    """Set what torch's get_worker_info gives, and return what it was."""
    module: Any = sys.modules.get("torch.utils.data._utils.worker")
    if module is None:
        return None
    before, module._worker_info = module._worker_info, info
    return before


class WorkerContext:
    """What every session has. If it is scoped, enter and leave surround each batch; otherwise
    enter is called when the epoch changes."""

    failure: Failure | None = None  # to start, which then takes the place of each batch
    failed_load = FailedLoad
    seed_rows: Callable[[int], None] | None = None  # is given the seed of each batch's rows

    def __init__(self, config: "WorkerConfig", worker: int) -> None:
        self.config = config
        self.whole = config.dataset
        self._worker = worker
        self._asked: set[str] = set()
        self._history = WorkerHistory()
        self._datapipe_seed = config.datapipe_seed  # that it has been given, and not yet used

    def prepare(self, *, is_scoped: bool, may_seed: bool) -> None:
        """Choose how to fetch."""
        config = self.config
        whole = self.whole
        if config.defers_transform:
            whole = whole.with_transform(None)
        if is_table(whole) and whole._source.is_random:
            whole = whole._twin()
            self.seed_rows = whole._seed_rows
        access = Access(whole)
        if config.batched and not config.is_stream:
            access = find_access(whole, default_collation=config.collate_fn is None)
        self.dataset, self.getitems, self.subsets, gathers = access
        self.collate = choose_collation(
            config.collate_fn, batched=config.batched, as_tensors=config.as_tensors
        )
        self.gatherer, self.transform = config.gatherer, None
        if is_table(whole) and not config.takes_rows:
            self.getitems = functools.partial(whole._batch, config.output)
            self.collate, self.transform = unchanged, whole._finisher(config.output)
            if not config.seeds_transform:
                is_scoped = may_seed = False
        elif config.defers_transform:
            gather = functools.partial(whole._batch, config.output)
            self.getitems = functools.partial(gather_for_rows, gather)
            self.collate = operator.itemgetter(0) if config.batched else unchanged
        self.reseed: Callable[[int], None] | None = None
        if may_seed and config.seed is not None:
            self.reseed = seeding.seed
        cutting, self.length_of = config.window or Window()
        lane = config.rank * max(config.num_workers, 1) + self._worker
        self.manner = (config.batched, gathers, is_scoped, lane, cutting)

    def _shown(self, info: Any) -> Any:
        """What a stream asks about its worker tells whether it takes a share."""
        return noting_reads(info, self._asked) if info and self.config.is_stream else info

    def role(self, info: WorkerInfo | None) -> Role:
        rank, ranks = self.config.stream_ranks
        shares = ranks * max(self.config.num_workers, 1)
        return Role(info, rank + ranks * self._worker, shares, self._asked, self.config.as_tensors)

    def begin_stream(
        self, seed: int, lap: int, mark: bytes | None, iterator: int, memo: memoryview
    ) -> Pass:
        config = self.config

        def open_lap(lap: int) -> tuple[Iterator[Any], bytes | None]:
            wanted = seed if config.seed is None else seeding.derive(seed, lap)
            unused, self._datapipe_seed = self._datapipe_seed, None
            if config.datapipe_seed is not None and unused != wanted:
                _seed_datapipe(self.whole, wanted)
            begun, config.begun = config.begun, None
            return begun or (self.items_of(lap), None)

        loaded = config.loaded.setdefault(self._worker, [])
        return Pass(
            self.whole,
            Mark.unpack(mark) if mark else blank(lap),
            open_lap,
            self.tell_epoch,
            self._asked,
            RestartChecks(self._history, loaded, iterator, memo),
            saves_generators=config.seed is None and not isinstance(self, ThreadContext),
        )

    def items_of(self, lap: int) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.whole)
        return items

    def tell_epoch(self, epoch: int) -> None:
        """In the training process, the worker config says what the dataset has heard."""
        if epoch != self.config.dataset_epoch:
            self.config.dataset_epoch = epoch
            tell_epoch(self.whole, epoch)


class InlineContext(WorkerContext):
    """That of a loader without workers."""

    def __init__(self, config: "WorkerConfig") -> None:
        super().__init__(config, 0)
        has_share = config.is_stream and config.world_size > 1
        # A resumed stream sets the global generators back, which must not affect the program.
        is_private = config.is_resumed and config.seed is None
        self._generators = seeding.Aside() if is_private else None
        self.prepare(is_scoped=has_share or is_private or config.seed is not None, may_seed=True)

    def enter(self, _epoch: int) -> None:
        if self.manner[2]:
            self._outer_state = self.reseed and seeding.get_state()
            self._outer_role = set_role(self.role(worker_info()))
            if self._generators:
                self._generators.__enter__()

    def leave(self) -> None:
        set_role(self._outer_role)
        if self._generators:
            self._generators.__exit__()
        if self._outer_state:
            seeding.set_state(self._outer_state)


class _SharedPass(Iterator[Any]):
    """A pass over a dataset that is its own iterator, and so cannot make two at once."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items: Iterator[Any] | None = items
        self.is_overtaken = False

    def __next__(self) -> Any:
        if self._items is None:
            raise StopIteration
        if self.is_overtaken:
            self._items = None
            raise DataError(
                "the dataset is its own iterator, and a newer iterator of this loader has moved "
                "it; make __iter__ a generator, or turn persistent_workers off"
            )
        return next(self._items)


class BackgroundContext(WorkerContext):
    """What workers of every kind have in common."""

    def __init__(self, config: "WorkerConfig", worker: int, generation: int) -> None:
        super().__init__(config, worker)
        # A replacement must not repeat its predecessor's random numbers. But a stream may derive
        # its share of the rows from the seed, and rows matter more; and our order seeds each batch.
        is_same = generation == 0 or config.is_stream or config.seed is not None
        self._base_seed = (
            config.base_seed if is_same else seeding.derive(config.base_seed, generation)
        )
        rank, world_size = (
            config.stream_ranks if config.is_stream else (config.rank, config.world_size)
        )
        self._info = WorkerInfo(
            id=worker,
            num_workers=config.num_workers,
            rank=rank,
            world_size=world_size,
            seed=self._base_seed + worker,
            epoch=config.epoch,
        )
        self._shared_pass: _SharedPass | None = None

    def initialise(self, where: str) -> None:
        try:
            if self._datapipe_seed is not None:
                _seed_datapipe(self.whole, self._datapipe_seed)
            if self.config.worker_init_fn is not None:
                self.config.worker_init_fn(self._info.id)
        except Exception as error:
            self.failure = Failure(error, f"in {where} {self._info.id} while starting")

    def torch_info(self) -> Any:
        """What torch's get_worker_info is to give, if torch has been imported."""
        module = sys.modules.get("torch.utils.data._utils.worker")
        info = self._info
        members = {"id": info.id, "num_workers": info.num_workers, "seed": info.seed}
        return module and self._shown(module.WorkerInfo(**members, dataset=self.whole))

    def publish_info(self) -> None:
        set_role(self.role(self._shown(self._info)))

    def set_epoch(self, epoch: int) -> None:
        info, seed = self._info, self.config.seed
        if epoch != info.epoch:
            worker_seed = info.seed if seed is None else seeding.derive(seed, epoch) + info.id
            self._info = dataclasses.replace(info, epoch=epoch, seed=worker_seed)
            self.publish_info()

    def enter(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def items_of(self, lap: int) -> Iterator[Any]:
        self.set_epoch(lap)
        items: Iterator[Any] = iter(self.whole)
        if items is not self.whole:
            return items
        if self._shared_pass:
            self._shared_pass.is_overtaken = True
        self._shared_pass = _SharedPass(items)
        return self._shared_pass

    def _probe(self, keys: Any, *, is_batch: bool) -> Any:
        collate_fn = self.config.collate_fn if is_batch and self.config.batched else None
        if keys is None:
            size = (self.manner[-1].batch_size or PROBE_ITEMS) if is_batch else 1
            samples = list(itertools.islice(self.whole, size))
            return collate_fn(samples) if collate_fn and samples else samples
        if is_batch and not collate_fn:
            return None  # its samples have been tried one by one
        samples = self.getitems(keys) if self.getitems else [self.whole[key] for key in keys]
        return collate_fn(samples) if collate_fn else samples

    def digest(self, keys: Any, is_batch: bool) -> bytes:
        """Of a sample or a batch, under fixed seeds. A stream has no keys, and gives its first."""
        if self.failure:
            raise self.failure.exception()
        if self.seed_rows:
            self.seed_rows(PROBE_SEED)
        with seeding.Aside():
            seeding.seed(PROBE_SEED)
            return digest(self._probe(keys, is_batch=is_batch))


class ThreadContext(BackgroundContext):
    """Leaves alone what is global: the generators, and torch's worker info."""

    def __init__(self, config: "WorkerConfig", worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        config.threads[worker] = threading.get_ident()
        self.publish_info()
        self.initialise("DataLoader worker thread")
        self.prepare(is_scoped=False, may_seed=False)


class ProcessContext(BackgroundContext):
    """Has a process to itself."""

    def __init__(self, config: "WorkerConfig", worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        uses_torch = config.as_tensors or sys.modules.get("torch") is not None
        if uses_torch:
            import torch

            from headrace._fields import collate_torch

            torch.set_num_threads(1)
            torch.manual_seed(self._info.seed)  # for accelerators too
            collate_torch.keep_out_of_shared_memory()
        seeding.seed_as_torch_does(self._base_seed, worker)
        self.publish_info()
        self._copied = CopiedGenerators(
            None if config.is_stream or config.num_workers < 2 else users_part(self.whole)
        )
        self.initialise("DataLoader worker process")
        self._copied.forget_reseeded()
        self._dataset_epoch = config.dataset_epoch
        has_peers = config.is_persistent and config.num_workers > 1
        # The order of Hugging Face's streams follows from their epoch, which all workers share.
        if config.is_stream and has_peers and not datasets.is_stream(self.whole):
            self._snapshot = Snapshot(self.whole)
            self._history.has_changed = self._has_changed
        self.prepare(is_scoped=False, may_seed=True)

    def publish_info(self) -> None:
        set_role(self.role(self._shown(self._info)), whole_process=True)
        set_torch_info(self.torch_info())

    def tell_epoch(self, epoch: int) -> None:
        if epoch != self._dataset_epoch:
            self._dataset_epoch = epoch
            # If it draws from the global generators, every worker must draw the same.
            with seeding.Aside(seeding.derive(self.config.base_seed, epoch, 3)):
                tell_epoch(self.whole, epoch)

    def _has_changed(self, items: float) -> bool:
        """Other than by being told its epoch, or by counting the items of its lap."""
        values = self._snapshot.changes().values()
        return not all(type(v) is int and (v == self._info.epoch or v >= items) for v in values)

    def find_mistake(self) -> str:
        return self._copied.warning()
