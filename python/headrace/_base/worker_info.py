"""What a dataset can find out about the worker that runs it."""

import contextlib
import copy
import itertools
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerInfo:
    """The worker that is running the caller."""

    id: int
    num_workers: int
    rank: int
    world_size: int
    seed: int
    epoch: int


def recording_reads(info: T, asked: set[str]) -> T:
    """A copy of a worker's info that adds the name of each attribute that is read to `asked`."""
    kind: Any = type(info)

    class Recording(kind):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            if name in ("id", "num_workers", "rank"):
                asked.add(name)
            return (
                getattr(info, name) if name != "__reduce_ex__" else lambda _: (copy.copy, (info,))
            )

        def __repr__(self) -> str:
            return repr(info)

    return object.__new__(Recording)


class Role(NamedTuple):
    """What the current thread is doing for a loader."""

    info: WorkerInfo | None
    share: int  # which share of a stream this worker takes
    shares: int
    asked: set[str]  # the attributes that the dataset has read, and "share" for shard_iterable
    as_tensors: bool | None = None  # None outside our loaders


class _OfThread(threading.local):
    role: Role | None = None


_of_thread = _OfThread()
_of_process: Role | None = None


def set_role(role: Role | None, *, whole_process: bool = False) -> Role | None:
    """Set this thread's role, and return the previous one."""
    global _of_process  # noqa: PLW0603
    if whole_process:
        _of_process = role
    before, _of_thread.role = _of_thread.role, role
    return before


def _role() -> Role:
    if role := _of_thread.role or _of_process:
        return role
    data = sys.modules.get("torch.utils.data")
    info = data and data.get_worker_info()
    share, shares = (info.id, info.num_workers) if info else (0, 1)
    return Role(None, share, shares, set())


def wants_tensors() -> bool:
    """Whether a table's transform gets tensors. Outside our loaders it does once torch has been
    imported, since torchvision's transforms would pass NumPy arrays through unchanged."""
    as_tensors = _role().as_tensors
    return sys.modules.get("torch") is not None if as_tensors is None else as_tensors


@contextlib.contextmanager
def giving_tensors(as_tensors: bool) -> Iterator[None]:
    """Inside this block, wants_tensors returns `as_tensors` on this thread."""
    outer = set_role(_role()._replace(as_tensors=as_tensors))
    try:
        yield
    finally:
        set_role(outer)


def worker_info() -> WorkerInfo | None:
    """The worker process or thread that is running the caller, or None outside of one."""
    role = _of_thread.role or _of_process
    return role.info if role else None


def shard_iterable(iterable: Iterable[T]) -> Iterator[T]:
    """This rank's and this worker's share of the items, for a dataset's ``__iter__``.

    Items go to the ranks in turn, and then to each rank's workers in turn. Every worker still
    iterates over all items, so shard something cheap, such as file names, and parse afterwards.
    """
    _, share, shares, asked, _ = _role()
    asked.add("share")
    items = iter(iterable)
    # A whole round is taken before our item is given, so that a position which the dataset saves
    # is always at the start of a round.
    while round_of_items := list(itertools.islice(items, shares)):
        yield from round_of_items[share : share + 1]
