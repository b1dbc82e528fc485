"""One worker's use of a dataset: its seeds, its worker info, and its passes over a stream.

The fetch loop, in C, reads a session's attributes once and calls its methods.
"""

import contextlib
import dataclasses
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from headrace import _collate_numpy, _seeding, _wire
from headrace._errors import DataError
from headrace._failure import Failure
from headrace._info import WorkerInfo, set_worker_info
from headrace._shortcuts import Access, find_access

if TYPE_CHECKING:
    from headrace._recipe import Recipe

PROBE_SEED = 0x68656164_72616365


def _unchanged(sample: Any) -> Any:
    return sample


def _default_collation(recipe: "Recipe") -> Any:
    if not recipe.as_tensors:
        return _collate_numpy.make_collator() if recipe.batched else _unchanged
    from torch.utils.data import default_convert

    from headrace import _collate_torch

    return _collate_torch.make_collator() if recipe.batched else default_convert


def _seed_datapipe(datapipe: Any, seed: int) -> None:
    import torch
    from torch.utils.data.graph_settings import apply_random_seed

    apply_random_seed(datapipe, torch.Generator().manual_seed(seed))


class Session:
    """The session of a loader without workers, and the base of the others."""

    failure: Failure | None = None  # to start, which then takes the place of each batch
    save_state: Callable[[], bytes | None] | None = None

    def __init__(self, recipe: "Recipe") -> None:
        self.recipe = recipe
        self.whole = recipe.dataset
        self.prepare(is_scoped=recipe.seeds_each_batch)

    def prepare(self, *, is_scoped: bool) -> None:
        """Choose how to fetch. With `is_scoped`, enter and leave surround each batch."""
        recipe = self.recipe
        access = Access(self.whole)
        if recipe.batched and not recipe.is_stream:
            access = find_access(self.whole, default_collation=recipe.collate_fn is None)
        self.dataset, self.getitems, self.subsets, gathers = access
        self.collate = (
            _default_collation(recipe) if recipe.collate_fn is None else recipe.collate_fn
        )
        self.manner = (recipe.batch_size, recipe.batched, recipe.drop_last, gathers, is_scoped)

    def set_epoch(self, epoch: int) -> None:
        """Only a worker has anyone to tell."""

    def enter(self, seed: int, _epoch: int) -> None:
        self._outer_state = _seeding.get_state()
        _seeding.seed(seed)

    def leave(self) -> None:
        _seeding.set_state(self._outer_state)

    def begin_stream(self, _seed: int, _state: bytes | None) -> Iterator[Any]:
        begun, self.recipe.begun = self.recipe.begun, None
        return iter(self.whole) if begun is None else begun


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


class WorkerSession(Session):
    """What workers of every kind have in common."""

    def __init__(self, recipe: "Recipe", worker: int, generation: int) -> None:
        self.recipe = recipe
        self.whole = recipe.dataset
        # A replacement must not repeat its predecessor's random numbers. But a stream may derive
        # its share of the rows from the seed, and rows matter more.
        is_first = generation == 0 or recipe.is_stream
        self._base_seed = (
            recipe.base_seed if is_first else _seeding.derive(recipe.base_seed, generation)
        )
        self._info = WorkerInfo(
            id=worker,
            num_workers=recipe.num_workers,
            rank=recipe.rank,
            world_size=recipe.world_size,
            seed=self._base_seed + worker,
            epoch=recipe.epoch,
        )
        self._datapipe_seed = recipe.datapipe_seed
        self._shared_pass: _SharedPass | None = None

    def initialise(self, where: str) -> None:
        try:
            if self._datapipe_seed is not None:
                _seed_datapipe(self.whole, self._datapipe_seed)
            if self.recipe.worker_init_fn is not None:
                self.recipe.worker_init_fn(self._info.id)
        except Exception as error:
            self.failure = Failure(error, f"in {where} {self._info.id} while starting")

    def torch_info(self) -> Any:
        """What torch's get_worker_info is to give, if torch has been imported."""
        module = sys.modules.get("torch.utils.data._utils.worker")
        info = self._info
        return module and module.WorkerInfo(
            id=info.id, num_workers=info.num_workers, seed=info.seed, dataset=self.whole
        )

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._info.epoch:
            self._info = dataclasses.replace(self._info, epoch=epoch)
            self.publish_info()

    def publish_info(self) -> None:
        set_worker_info(self._info)

    def begin_stream(self, seed: int, state: bytes | None) -> Iterator[Any]:
        if self._datapipe_seed not in (None, seed):
            self._datapipe_seed = seed
            _seed_datapipe(self.whole, seed)
        if state is not None:
            self.whole.load_state_dict(_wire.loads(state))
        items: Iterator[Any] = iter(self.whole)
        if items is not self.whole:
            return items
        if self._shared_pass:
            self._shared_pass.is_overtaken = True
        self._shared_pass = _SharedPass(items)
        return self._shared_pass

    def digest(self, key: Any) -> bytes:
        """Of one sample, made under fixed seeds; of the first, for a stream."""
        from headrace._digest import digest

        if self.failure:
            raise self.failure.exception()
        state = _seeding.get_state()
        try:
            _seeding.seed(PROBE_SEED)
            if self.recipe.is_stream:
                return digest(next(iter(self.whole), None))
            return digest(self.getitems([key]) if self.getitems else self.whole[key])
        finally:
            _seeding.set_state(state)


def _set_torch_info(info: Any) -> Any:
    module: Any = sys.modules.get("torch.utils.data._utils.worker")
    if module is None:
        return None
    before, module._worker_info = module._worker_info, info
    return before


class ThreadSession(WorkerSession):
    """Leaves alone what is global: the generators, and torch's worker info."""

    def __init__(self, recipe: "Recipe", worker: int, generation: int) -> None:
        super().__init__(recipe, worker, generation)
        recipe.threads[worker] = threading.get_ident()
        self.publish_info()
        self.initialise("DataLoader worker thread")
        self.prepare(is_scoped=False)


class ProcessSession(WorkerSession):
    """Has a process to itself."""

    def __init__(self, recipe: "Recipe", worker: int, generation: int) -> None:
        super().__init__(recipe, worker, generation)
        uses_torch = recipe.as_tensors or "torch" in sys.modules
        if uses_torch:
            import torch

            from headrace import _collate_torch

            torch.set_num_threads(1)
            torch.manual_seed(self._info.seed)  # for accelerators too
            _collate_torch.keep_out_of_shared_memory()
        _seeding.seed_as_torch_does(self._base_seed, worker)
        _set_torch_info(self.torch_info())
        self.publish_info()
        self.initialise("DataLoader worker process")
        self.prepare(is_scoped=recipe.seeds_each_batch)
        if recipe.is_stream and all(
            hasattr(self.whole, name) for name in ("state_dict", "load_state_dict")
        ):
            self.save_state = self._save_state

    def publish_info(self) -> None:
        set_worker_info(self._info, whole_process=True)

    def enter(self, seed: int, epoch: int) -> None:
        self.set_epoch(epoch)
        _seeding.seed(seed)

    def leave(self) -> None:
        """Nobody else uses the generators."""

    def _save_state(self) -> bytes | None:
        """None if there is no state to be had, which matters only if this worker dies."""
        try:
            return _wire.dumps(self.whole.state_dict())
        except Exception:
            return None


def _stand_in(dataset: Any) -> Any:
    """A shallow copy, for a worker to set attributes on; not by way of pickling, which may fail."""
    with contextlib.suppress(TypeError):
        copy = object.__new__(type(dataset))
        if not hasattr(dataset, "__slots__") or not dataset.__slots__:
            vars(copy).update(vars(dataset))
            if hasattr(dataset, "__del__"):  # which would close handles that both of them use
                weakref.finalize(dataset, _unchanged, copy)
            return copy
    return dataset


class Guest(WorkerSession):
    """A worker that the training process plays itself, for the length of each batch."""

    def __init__(self, recipe: "Recipe", worker: int, generation: int) -> None:
        super().__init__(recipe, worker, generation)
        if recipe.is_stream or recipe.worker_init_fn is not None:
            self.whole = _stand_in(recipe.dataset)
        self._state = _seeding.get_state()
        with self._visit():
            _seeding.seed_as_torch_does(self._base_seed, worker)
            self.initialise("the training process, as DataLoader worker")
        self.prepare(is_scoped=True)

    def publish_info(self) -> None:
        """Only during a visit."""

    def _arrive(self) -> None:
        torch_info = _set_torch_info(self.torch_info())
        self._host = (_seeding.get_state(), set_worker_info(self._info), torch_info)
        _seeding.set_state(self._state)

    @contextlib.contextmanager
    def _visit(self) -> Iterator[None]:
        self._arrive()
        try:
            yield
        finally:
            self.leave()

    def enter(self, seed: int, epoch: int) -> None:
        self.set_epoch(epoch)
        self._arrive()
        if self.recipe.seeds_each_batch:
            _seeding.seed(seed)

    def leave(self) -> None:
        self._state = _seeding.get_state()
        state, info, torch_info = self._host
        _seeding.set_state(state)
        set_worker_info(info)
        _set_torch_info(torch_info)

    def digest(self, key: Any) -> bytes:
        with self._visit():
            return super().digest(key)
