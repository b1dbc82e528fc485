"""The interface of a batch order, which keeps a loader's position from one iterator to the next.

There are three kinds: IndexedOrder (with MixtureOrder), StreamOrder and SamplerOrder.
"""

import abc
import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from headrace import _core
from headrace._order.plans import Plan
from headrace._order.states import State
from headrace._order.stream_options import Batching


class Batches(Protocol):
    """One epoch's batches."""

    def __next__(self) -> Any: ...
    def peek(self, waits: bool = False, /) -> Any: ...
    def close(self) -> None: ...


class Workers(Protocol):
    """The workers that run an order's plans. WorkerGroup describes the members."""

    size: int
    is_persistent: bool
    is_stale: bool
    config: Any  # orders read its dataset, base_seed and stream_ranks

    def run(self, plan: Plan, positions: list[Any] | None = None) -> _core.Iterator: ...
    def restart_if_ended(self, base_seed: int | None) -> None: ...
    def note_epoch(self, epoch: int) -> None: ...


@dataclass
class Start:
    """How the next iterator starts. If one of the first two seeds is None, PyTorch draws it."""

    epoch: int  # the epoch that the workers see
    base_seed: int | None = None
    datapipe_seed: int | None = None
    seed: int | None = None  # the seed of our order, from which each batch is seeded
    shard: tuple[int, int] | None = None
    is_resumed: bool = False  # a stream continues from a position
    is_fresh: bool = False  # PyTorch would start this stream inside iter(loader)
    sampler: Iterable[Any] = ()  # PyTorch's code calls iter() on this instead of its sampler


class BatchOrder(abc.ABC):
    is_batched: bool
    seed: int | None  # None if the workers are seeded as PyTorch seeds them
    batching: Batching | None = None  # only a stream has this
    plans_rows = False  # C chooses the rows, so it can also plan a table's loads
    is_random = False  # the order is known to be random
    wraps_our_order = False  # a sampler passes on rows of an IndexedOrder
    block_rows = 0  # the block size of the shuffle, if the user has chosen one
    window_rows = 0  # likewise, the size of its window
    has_sampler = False  # the user's sampler chooses the rows
    is_managed = False  # a framework's loop sets the epoch at each iter()
    is_same_on_all_ranks = False  # a framework divides the batches among the ranks
    keeps_workers = False  # the workers hold samples or positions that the next epoch needs
    has_stopped = False  # an iterator of a DataLoader has raised StopIteration in this epoch
    _ended_epoch: int | None = None  # a loaded state is at its end, and no iterator has begun since
    _is_ended_epoch_chosen = False

    @property
    def dataset_epoch(self) -> int:
        """The epoch that this order last passed to the dataset's set_epoch, or -1."""
        return -1

    def source_windows(self) -> dict[str, int]:
        """The shuffle windows of a mixture's sources, as far as they are known."""
        return {}

    @abc.abstractmethod
    def decide_start(self) -> Start:
        """Decide where the next iterator starts."""

    @abc.abstractmethod
    def open(self, workers: Workers, start: Start) -> Batches:
        """Start the iterator. From here on, the state follows these batches."""

    @abc.abstractmethod
    def length(self) -> int: ...

    @abc.abstractmethod
    def set_epoch(self, epoch: int, *, propagate: bool = True) -> None:
        """With `propagate`, also call set_epoch on the sampler or the stream."""

    @abc.abstractmethod
    def delivered(self) -> int:
        """The number of batches that the current epoch has delivered."""

    @abc.abstractmethod
    def save_lazily(self) -> Callable[[], State]:
        """A function that returns the current state. Only calling that function is expensive."""

    def save(self) -> State:
        return self.save_lazily()()

    @abc.abstractmethod
    def load(self, state: State, num_workers: int) -> None:
        """Make the next iterator continue from the state, or raise DataError and change nothing."""

    # A state from after an epoch's last batch stands at the start of the next epoch, but a program
    # that saved it inside its loop resumes that loop in the old one. The next three methods keep
    # that epoch from coming twice. Frameworks count epochs in their own ways, and do not use them.

    def resume(self, state: State, num_workers: int) -> None:
        """The program's call of load_state_dict."""
        self.load(state, num_workers)
        is_between = not (self.delivered() or self.is_same_on_all_ranks)
        self._ended_epoch = self.save()["epoch"] - 1 if is_between else None
        self._is_ended_epoch_chosen = False

    def choose_epoch(self, epoch: int) -> None:
        """The program's call of set_epoch."""
        self._is_ended_epoch_chosen = epoch == self._ended_epoch
        if not self._is_ended_epoch_chosen:
            self._ended_epoch = None
            self.set_epoch(epoch)

    def pass_ended_epoch(self) -> bool:
        """For each iter(): whether it is for an epoch that has no batch left."""
        is_chosen = self._is_ended_epoch_chosen
        self._ended_epoch, self._is_ended_epoch_chosen = None, False
        return is_chosen


class ReadAhead:
    """Keeps the state before each recent batch, for a framework that takes batches early.

    It does not refer to the iterator, so keeping it keeps no worker running. `count_used` takes
    the number of batches taken, and returns how many of them the training loop has used.
    """

    def __init__(self, order: BatchOrder, depth: int, count_used: Callable[[int], int]) -> None:
        self.depth = depth
        self.has_ended = False
        self._taken = 0
        self._order = order
        self._count_used = count_used
        self._before: collections.deque[Callable[[], State]] = collections.deque(maxlen=depth)

    def take(self, batches: Any) -> Any:
        save = self._order.save_lazily()
        try:
            batch = next(batches)
        except StopIteration:
            self.has_ended = True
            raise
        self._before.append(save)
        self._taken += 1
        return batch

    def used(self) -> int:
        return self._count_used(self._taken)

    def state(self) -> State:
        unused = min(self._taken - self.used(), len(self._before))
        return self._before[-unused]() if unused > 0 else self._order.save()


def set_dataset_epoch(dataset: Any, epoch: int) -> None:
    """Call set_epoch, unless the dataset has that epoch: all workers may share its memory."""
    current = getattr(dataset, "epoch", None)
    if hasattr(dataset, "set_epoch") and not (isinstance(current, int) and current == epoch):
        dataset.set_epoch(epoch)
