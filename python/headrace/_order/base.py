"""A batch order: where in its order a loader stands, from one iterator to the next.

There are three kinds: our order, a sampler's, and a stream.
"""

import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from headrace._order.ranks import Place
from headrace._order.window import Window

if TYPE_CHECKING:
    from headrace._worker.engine import WorkerGroup

State = dict[str, Any]


class Batches(Protocol):
    """One epoch's batches, as _core.Iterator gives them."""

    def __next__(self) -> Any: ...
    def peek(self) -> Any: ...
    def close(self) -> None: ...


@dataclass
class Start:
    """How the next iterator begins. The seeds that are None are for PyTorch's code to draw."""

    epoch: int  # as the workers are told it
    base_seed: int | None = None
    datapipe_seed: int | None = None
    seed: int | None = None  # of our order, in which each batch is seeded
    shard: Place | None = None
    is_resumed: bool = False  # a stream, from a position
    is_fresh: bool = False  # a stream that PyTorch would begin in iter(loader)
    sampler: Iterable[Any] = ()  # on which to call iter(), whenever PyTorch would on its own


class BatchOrder(abc.ABC):
    is_batched: bool
    seed: int | None  # None where the seeding is PyTorch's
    window: Window | None = None  # of a stream
    plans_rows = False  # in C, and so can plan a table's loads
    is_random = False  # it is known to be
    block_rows = 0  # of its shuffle, if the user has chosen that
    has_sampler = False  # of the user's, that chooses its rows
    is_managed = False  # a framework's loop sets its epoch at each iter()
    is_same_on_all_ranks = False  # a framework shares its batches out
    keeps_workers = False  # because they hold what the next epoch needs

    @property
    def dataset_epoch(self) -> int:
        """That this batch order has told the dataset, or -1."""
        return -1

    @abc.abstractmethod
    def settle(self) -> Start:
        """Decide where the next iterator begins."""

    @abc.abstractmethod
    def open(self, worker_group: "WorkerGroup", start: Start) -> Batches:
        """Begin it. From now on the state is that of these batches."""

    @abc.abstractmethod
    def length(self) -> int: ...

    @abc.abstractmethod
    def set_epoch(self, epoch: int, *, tells: bool = True) -> None:
        """With `tells`, a sampler or a stream that has set_epoch hears of it."""

    @abc.abstractmethod
    def delivered(self) -> int:
        """How many batches the current epoch has had."""

    @abc.abstractmethod
    def bookmark(self) -> Callable[[], State]:
        """A function that gives the state as it is now. It is cheap until it is called."""

    def save(self) -> State:
        return self.bookmark()()

    @abc.abstractmethod
    def load(self, state: State, num_workers: int) -> None:
        """Have the next iterator go on from there; or raise DataError, and change nothing."""
