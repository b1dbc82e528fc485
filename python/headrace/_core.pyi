from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, Self, final

from headrace._plans import Plan
from headrace._recipe import Broken, Recipe
from headrace._starter import Starter

version: str
MAX_WORKERS: int
MAX_IN_FLIGHT: int

@final
class Collator:
    """Default collation. What it does not know goes to fallback(collator, samples)."""

    def __new__(
        cls,
        fallback: Callable[[Collator, Any], Any],
        as_tensors: bool,
        native: bool,  # if not, everything goes to the fallback
        in_slab: bool,  # if not, arrays get memory of their own, which the fallback may keep
    ) -> Self: ...
    def collate(self, samples: Sequence[Any]) -> Any: ...
    def stack(self, leaves: Sequence[Any]) -> Any:
        """One array, or NotImplemented."""

@final
class Packer:
    def number(self, value: object) -> int | None:
        """The number under which an array travels beside the pickle."""

@final
class Depot:
    """What a loader keeps between epochs: its slabs, and remedies for a fork."""

    def free_slabs(self) -> None: ...
    def lost_workers(self) -> int: ...

@final
class Pool:
    """Running workers."""

    def __new__(
        cls,
        depot: Depot,
        recipe: Recipe,
        starter: Starter | None,
        method: str,  # "inline", "thread", or a start method
        workers: int,
        prefetch: int,
        retries: int,
        may_skip: bool,
        persistent: bool,
        stall_ms: int,
        signals: tuple[int, int],  # that ask a worker process for its stack, and to unwind
    ) -> Self: ...
    def children(self) -> dict[int, int | None]:
        """The pid and exit code of the latest process in each seat."""
    def is_usable(self) -> bool: ...
    def stop(self, hurry: bool, /) -> None: ...

@final
class Iterator:
    """One epoch. A pool that is not persistent stops with it."""

    def __new__(
        cls,
        pool: Pool,
        plan: Plan,
        listener: Callable[[Literal["skipped", "warning"], str, Any], None],
        timeout: float,
        ordered: bool,
    ) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def peek(self) -> Any:
        """The very object that comes next, if it is ready; otherwise None."""
    def close(self) -> None: ...

def fork(lifeline: int, /) -> int:
    """As os.fork, but the child has become a worker."""

def become_worker(lifeline: int, /) -> None: ...
def serve(recipe: Recipe | Broken, channel: int, /) -> bool:
    """Work until the pool stops; False if that was not the reason for ending."""

def exit(code: int, /) -> NoReturn: ...
def memory_file() -> int: ...
