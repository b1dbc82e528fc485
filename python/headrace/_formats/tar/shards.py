"""Opens many shards at once, and divides each into chunks."""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import warn
from headrace._formats.tar import energon
from headrace._formats.tar.index import Index
from headrace._formats.tar.index_cache import Turn, index_of
from headrace._io import tasks
from headrace._io.files import File
from headrace._io.progress import progress
from headrace._io.remote_file import AHEAD_BYTES
from headrace._table.storage import CHUNK_BYTES, Positions

T = TypeVar("T")

# Of the archive, per chunk. Shards are often sorted by class, so a window should have many chunks.
# Saved states depend on this.
SPAN_BYTES = CHUNK_BYTES // 4
MAX_LOCAL_SCANS = 16
DOWNLOAD_BYTES = _core.memory_budget(128 << 20)  # read ahead by all scans of remote shards together
QUIET_SECONDS = 1.0  # before a progress bar appears


class Shard(NamedTuple):
    """What a table's pickle keeps of a shard. It depends only on the stored files."""

    rows: Positions  # the first row of each chunk, and then the number of rows
    bounds: Positions  # where each chunk begins in the archive, and then where the last one ends
    codec: str | None
    is_outline: bool  # it comes from Energon's index, so the members are found when they are read


@dataclasses.dataclass(frozen=True)
class Opened:
    shard: Shard
    index: Index | None  # None for an outline
    field_bytes: dict[str, float]  # the total of each field; an estimate for an outline


def _in_chunks(bounds: NDArray[np.int64], codec: str | None, *, is_outline: bool) -> Shard:
    firsts = np.flatnonzero(np.diff(bounds[:-1] // SPAN_BYTES, prepend=-1))
    rows = np.append(firsts, max(len(bounds) - 1, 0))
    return Shard(rows, bounds[rows] if len(bounds) else rows, codec, is_outline)


def _open_shard(file: File, *, turn: Turn, may_outline: bool) -> Opened:
    """A local shard needs its own index, because mapping it needs the position of each member."""
    if may_outline and not file.is_local and (outline := energon.outline_of(file)):
        scale = (len(outline.bounds) - 1) / sum(map(len, outline.examples))
        totals: dict[str, float] = {}
        for example in outline.examples:
            for field, size in example.field_bytes().items():
                totals[field] = totals.get(field, 0) + size * scale
        return Opened(_in_chunks(outline.bounds, None, is_outline=True), None, totals)
    index = index_of(file, turn)
    shard = _in_chunks(index.bounds(), index.codec, is_outline=False)
    return Opened(shard, index, index.field_bytes())


def in_parallel(files: Sequence[File], action: Callable[[File], T]) -> list[T]:
    """Returns the result for each file. After an error or Ctrl-C, the other scans stop too."""
    # Ranks that open the same shards begin at different ones, and so share the work.
    first = int.from_bytes(os.urandom(4)) % len(files)
    done = tasks.in_order(functools.partial(action, f) for f in [*files[first:], *files[:first]])
    results: list[T] = []
    advance, quiet_until = None, time.monotonic() + QUIET_SECONDS
    with contextlib.ExitStack() as stack:
        for result in stack.enter_context(contextlib.closing(done)):
            results.append(result)
            if advance:
                advance(1)
            elif time.monotonic() > quiet_until:
                advance = stack.enter_context(progress("Indexing", len(files), "shards"))
                advance(len(results))
    return results[len(files) - first :] + results[: len(files) - first]


def open_shards(files: Sequence[File], *, may_outline: bool) -> list[Opened]:
    ahead = [min(file.size, AHEAD_BYTES) for file in files if not file.is_local]
    turn = threading.Semaphore(DOWNLOAD_BYTES // max(1, *ahead) if ahead else MAX_LOCAL_SCANS)
    opened = in_parallel(files, functools.partial(_open_shard, turn=turn, may_outline=may_outline))
    for file, each in zip(files, opened, strict=True):
        if each.index and (key := each.index.divided_key()):
            warn(
                f"the files with the key {key!r:.200} are not adjacent in {file.name}, so they are "
                "separate samples, as in webdataset. Pack the shards with tar --sort=name"
            )
            break
    return opened
