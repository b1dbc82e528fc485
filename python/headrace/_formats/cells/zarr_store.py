"""Lets zarr read through headrace's own files, with their retries, credentials and checks."""

import asyncio
import concurrent.futures
import contextvars
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, TypeVar

try:
    import zarr
    import zarr.abc.store as zarr_abc
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "to read Zarr stores, install headrace's zarr extra, which needs zarr 3"
    ) from None

from headrace._errors import DataError
from headrace._io import tasks
from headrace._io.members import Container, Member
from headrace._io.zarr_stores import GROUP_FILES

T = TypeVar("T")


def is_document(key: str) -> bool:
    """Whether a file holds metadata."""
    return key.rpartition("/")[2].startswith(("zarr.json", ".z"))


def _span_of(request: Any, size: int) -> tuple[int, int]:
    if isinstance(request, zarr_abc.SuffixByteRequest):
        return max(size - request.suffix, 0), size
    if isinstance(request, zarr_abc.RangeByteRequest):
        return min(request.start, request.end, size), min(request.end, size)
    return min(request.offset, size) if request else 0, size


def _settle(future: concurrent.futures.Future[T], action: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)


class Store(zarr_abc.Store):
    """A store that can only be read.

    Args:
        find: Gives the file with that key, if there is one.
        children: Gives the names in a folder.
        is_concurrent: Requests run on threads, so that zarr's event loop can wait for several.

    Attributes:
        last_key: Of the latest file that was read.
        documents: The files of metadata that have been read, by key.
    """

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(
        self,
        find: Callable[[str], Member | None],
        children: Callable[[str], Sequence[str]],
        *,
        is_concurrent: bool,
    ) -> None:
        super().__init__(read_only=True)
        self.last_key = ""
        self._find, self._children = functools.cache(find), children
        self._is_concurrent = is_concurrent
        self.documents: dict[str, bytes] = {}

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    async def _call(self, action: Callable[..., T], *arguments: Any) -> T:
        """Not on the loop's executor, whose threads the interpreter's exit would wait for."""
        if not self._is_concurrent:
            return action(*arguments)
        future = concurrent.futures.Future[T]()
        call = functools.partial(contextvars.copy_context().run, action, *arguments)
        tasks.Task(functools.partial(_settle, future, call)).start()
        return await asyncio.wrap_future(future)

    def _read(self, key: str, request: Any) -> bytes | None:
        if (member := self._find(key)) is None:
            return None
        self.last_key = key
        data: bytes = member.read(*_span_of(request, member.size)).to_pybytes()
        if is_document(key):
            self.documents[key] = data  # zarr reads these each time that it visits a node
        return data

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = self.documents.get(key) or await self._call(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._call(self._find, key) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._call(self._children, prefix.strip("/")):
            yield name

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("headrace only reads the files and folders of a store")

    set = delete = list = list_prefix = _refuse


class Root(Store):
    """All files of a store."""

    def __init__(self, container: Container, *, is_concurrent: bool) -> None:
        super().__init__(container.find, container.children, is_concurrent=is_concurrent)
        self.container = container

    def open_group(self) -> Any:
        """Returns None if there is no group. It asks for no file of the other version's."""
        refusal = None
        for name in GROUP_FILES:
            try:
                is_found = self._find(name) is not None
            except DataError as error:  # a server may deny a file that it lacks
                refusal = error
            else:
                if is_found:
                    return zarr.Group.open(self, zarr_format=3 if name == "zarr.json" else 2)
        if refusal:
            raise refusal
        return None


def open_array(metadata: Any, path: str, find: Callable[[str], Member | None]) -> Any:
    """Returns a zarr.AsyncArray, for use within `run`."""
    store = Store(find, lambda _: (), is_concurrent=False)
    return zarr.AsyncArray(metadata, zarr.storage.StorePath(store, path))


class _InlineExecutor(concurrent.futures.ThreadPoolExecutor):
    def submit(
        self, action: Callable[..., T], /, *arguments: Any, **keywords: Any
    ) -> concurrent.futures.Future[T]:
        future = concurrent.futures.Future[T]()
        _settle(future, functools.partial(action, *arguments, **keywords))
        return future


def run(make: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Runs a coroutine of zarr's, and its codecs, on one thread with an event loop of its own.

    All threads would otherwise share zarr's loop, which stops at exit while they still wait for it.
    The thread is a new one, because a notebook's own already runs a loop.
    """

    def on_own_loop() -> T:
        loop = asyncio.new_event_loop()
        try:
            loop.set_default_executor(_InlineExecutor())
            return loop.run_until_complete(make())
        finally:
            loop.close()

    return tasks.call(functools.partial(contextvars.copy_context().run, on_own_loop))
