"""Reads rows in any order from a storage that decodes whole chunks.

A chunk is decoded when one of its rows is first wanted, and is written to a temporary file row by
row. After that, each of its rows costs one read of that file.
"""

import contextlib
import errno
import functools
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import warn
from headrace._table.base import Exported
from headrace._table.storage import Positions, Storage
from headrace._table.temporary.chunk_file import ChunkFile
from headrace._table.temporary.row_types import is_unfit_dictionary, restored, widened
from headrace._table.values import arrays

SPARE_BYTES = 1 << 30  # of the disk are left free, or a tenth of its free space if that is less
REMOTE_BLOCKS = 32  # are fetched together

Home = tuple[Storage, Positions | None]  # see derived.home_of


class _Store(Protocol):
    def check_room(self) -> None: ...


S = TypeVar("S", bound=_Store)

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WAYS_OUT = (
    "Set TMPDIR to a folder on a disk with more room; select fewer columns; use table.cache(path), "
    "which all ranks share; or let the loader choose the order, with shuffle=True or weights= on "
    "the table itself, and with table.split and hr.concat instead of random_split and ConcatDataset"
)


def no_room(reason: str) -> OSError:
    text = f"rows in this order are read from a temporary copy of the table, but {reason}"
    return OSError(errno.ENOSPC, f"{text}. {_WAYS_OUT}")


def _in_units(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def key_of(names: Sequence[str]) -> tuple[str, ...]:
    return "rows", *names


def open_file(storage: Storage, names: Sequence[str], home: Storage | None = None) -> ChunkFile:
    """The file for a storage's rows. It is that of their home, unless the storage has one."""
    key = key_of(names)
    if key not in storage.chunk_files and home is not None:
        storage.chunk_files.setdefault(key, home.chunk_files.open(key))
    return storage.chunk_files.open(key)


class RowStore:
    """Some columns of a storage. Any thread may use it.

    Raises:
        TypeError: A column's type cannot be stored.
        OSError: There is no temporary folder on a disk.
    """

    def __init__(self, storage: Storage, home: Home, names: Sequence[str]) -> None:
        self._home, positions = home
        self.positions = None if positions is None else np.ascontiguousarray(positions, np.int64)
        self._names = list(names)
        self._stored = stored = self._home.schema_of(names)
        if any(arrays.contains_type(kind, is_unfit_dictionary) for kind in stored.types):
            raise TypeError("a dictionary of lists or structs cannot be stored row by row")
        self.schema = pa.schema(field.with_type(widened(field.type)) for field in stored)
        try:
            self._file = open_file(storage, names, self._home)
        except OSError as error:
            raise no_room(str(error.strerror)) from None
        starts = self._home.starts.astype(np.int64)
        schemas = stored.__arrow_c_schema__(), self.schema.__arrow_c_schema__()
        self.rows = _core.RowFile(self._file, *schemas, starts.tobytes())
        self._first_chunks = np.append(np.searchsorted(starts, self._home.blocks), len(starts) - 1)
        self._has_block = np.zeros(len(self._home.blocks), bool)  # in this process
        self._spare = min(SPARE_BYTES, self._file.room() // 10)

    def is_begun(self) -> bool:
        """Whether any process has written to the file."""
        return self._file.size() > 0

    def check_room(self) -> None:
        """Raises OSError unless the disk has room for all rows."""
        size, file = self._home.row_bytes(self._names) * len(self._home), self._file
        lacking, room = size - file.size(), file.room()
        self._spare = min(SPARE_BYTES, room // 10)
        reason = f"that needs {_in_units(size)}, and {file.folder} has {_in_units(room)} free"
        if lacking > room - self._spare:
            raise no_room(reason)
        ranks = _core.local_ranks()
        if lacking * ranks > room and not self.is_begun():
            problem = no_room(f"{reason}. Each of this machine's {ranks} ranks makes its own copy")
            warn(f"The disk may fill up: {problem.strerror}.")

    def _chunks_of(self, block: int) -> range:
        return range(*self._first_chunks[block : block + 2])

    def _write(self, number: int, chunk: pa.RecordBatch) -> None:
        file = self._file
        allocate = functools.partial(file.allocate, self._home.n_chunks, self._spare)
        try:
            extent = self.rows.write(number, chunk.__arrow_c_array__(), allocate)
            file.set_extent(number, extent)
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise no_room(f"the disk of {file.folder} has filled up") from None
            raise
        self.rows.add(number, extent)

    def _fill_locked(self, blocks: list[int]) -> None:
        """A block is filled whole, because decoding can begin only at its start."""
        missing = []
        for number in (number for block in blocks for number in self._chunks_of(block)):
            if extent := self._file.extent(number):
                self.rows.add(number, extent)
            else:
                missing.append(number)
        with contextlib.closing(self._home.chunks(self._names, missing)) as chunks:
            for number in missing:
                if _core.is_stopping():
                    raise InterruptedError("the loader is stopping")
                self._write(number, next(chunks))
        self._has_block[blocks] = True

    def _fill(self, rows: Positions) -> None:
        """Workers want the same blocks, so each passes over those that another is decoding."""
        wanted = np.unique(np.searchsorted(self._home.blocks, rows, side="right") - 1)
        most = REMOTE_BLOCKS if self._home.is_remote else 1
        while missing := wanted[~self._has_block[wanted]].tolist():
            with self._home.guarding_forks(), contextlib.ExitStack() as held:
                ours = []
                for block in missing:
                    with contextlib.ExitStack() as attempt:
                        if attempt.enter_context(self._file.locked(block, wait=False)):
                            held.push(attempt.pop_all())
                            ours.append(block)
                    if len(ours) == most:
                        break
                if not ours:
                    held.enter_context(self._file.locked(missing[0]))
                self._fill_locked(ours or missing[:1])

    def read(self, wanted: Positions) -> object:
        """The capsule of an Arrow array that has these rows of the storage, in `self.schema`."""
        rows = np.asarray(wanted if self.positions is None else self.positions[wanted], np.int64)
        if (found := self.rows.read(rows.tobytes())) is None:
            self._fill(rows)
            found = self.rows.read(rows.tobytes())
        return found

    def read_rows(self, wanted: Positions) -> pa.RecordBatch:
        """As `Storage.read_rows`."""
        batch = pa.record_batch(Exported(self.schema.__arrow_c_schema__(), self.read(wanted)))
        columns = [
            restored(column, field.type, (field.name,), self._home.categories)
            for column, field in zip(batch.columns, self._stored, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._stored)


def store_if_possible(make: Callable[[], S]) -> S | None:
    """For a caller that can go on without a store, though slowly. It then gives a warning."""
    try:
        store = make()
        store.check_room()
    except TypeError as error:
        warn(f"Reading rows in this order is slow, because {error}. Select the other columns.")
    except OSError as error:
        warn(f"Reading will be very slow: {error.strerror}.")
    else:
        return store
    return None
