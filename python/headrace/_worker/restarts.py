"""Checking a stream that starts from its beginning after a lost worker or a loaded state.

No batch of such a pass has been delivered, so there is no position to compare with. Instead, each
worker writes a memo into shared memory, and its replacement reads that memo.
"""

import contextlib
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace import _core
from headrace._base.dataset_parts import names_used_by, parts_of
from headrace._errors import ResumeError
from headrace._order.item_digests import MIN_ITEMS, read_summaries

_MEMO = struct.Struct("Q??72s")
_RESTARTED = "the stream cannot be resumed: its worker was lost, and "
_TAKES = {"get", "get_nowait", "recv", "recv_bytes"}  # the methods that take an item from a queue


class _Memo(NamedTuple):
    iterator: int  # the iterator of the latest pass, or 0 if there has been no pass
    has_changed: bool  # a pass has changed the dataset, so the next may have another order
    has_item: bool
    first_item: bytes


def _is_shared_queue(kind: type) -> bool:
    """Whether it is one of multiprocessing's queues or pipes, or a manager's proxy of a queue."""
    is_shared = any(str(base.__module__).startswith("multiprocessing.") for base in kind.__mro__)
    return is_shared and (hasattr(kind, "put") or hasattr(kind, "recv"))


def _queue_read_by(dataset: Any) -> str | None:
    found = next((path for path, part in parts_of(dataset) if _is_shared_queue(type(part))), None)
    return found if found and _TAKES & names_used_by(dataset) else None


class WorkerHistory:
    """What has happened to one worker's copy of the dataset."""

    def __init__(self) -> None:
        # Set if all workers' copies must change alike. Takes the item count of the latest pass.
        self.has_changed: Callable[[float], bool] | None = None
        self.is_new = True
        self.is_in_pass = False


class RestartChecks:
    """For one StreamReader. `loaded` holds the first items after a loaded state, then a state."""

    def __init__(
        self, history: WorkerHistory, loaded: list[bytes], iterator: int, memo: memoryview
    ) -> None:
        self._history, self._loaded, self._iterator, self._memo = history, loaded, iterator, memo
        self._firsts: list[bytes] = []
        self._is_fresh = self._is_loaded = self._must_begin_alike = False

    def _read(self) -> _Memo:
        return _Memo(*_MEMO.unpack_from(self._memo))

    def _write(self, memo: _Memo) -> None:
        _MEMO.pack_into(self._memo, 0, *memo)

    def _note_change(self, items: float) -> None:
        history = self._history
        if history.has_changed and history.has_changed(items):
            history.has_changed = None
            self._write(self._read()._replace(has_changed=True))

    def begin(
        self, dataset: Any, digests: _core.Digests, *, is_fresh: bool, is_loaded: bool
    ) -> None:
        self._is_fresh, self._is_loaded, self._firsts = is_fresh, is_loaded, []
        if self._history.is_in_pass:  # the previous pass was abandoned
            self._note_change(math.inf)
        if not is_fresh:
            self._loaded.clear()
        memo, replaces = self._read(), self._history.is_new and is_fresh
        self._history.is_new, self._history.is_in_pass = False, True
        if replaces and memo.has_item and memo.iterator == self._iterator:
            digests.await_item(memo.first_item)
            self._must_begin_alike = memo.has_changed
        elif replaces and memo.has_changed:
            raise self._out_of_step()
        elif replaces and memo.iterator == self._iterator and (queue := _queue_read_by(dataset)):
            raise ResumeError(
                f"{_RESTARTED}it may have taken an item from {queue}, so rows may be missing. "
                "Items that come from a queue cannot be read again"
            )
        else:
            self._write(memo._replace(iterator=self._iterator, has_item=False))

    @staticmethod
    def _out_of_step() -> ResumeError:
        return ResumeError(
            f"{_RESTARTED}earlier epochs have changed the other workers' copies of the dataset, so "
            "a new worker may take another share. The next epoch will have new workers"
        )

    def note_item(self, digests: _core.Digests, state_of: Callable[[], bytes | None]) -> None:
        self._firsts.append(digests.latest())
        if self._must_begin_alike and digests.is_awaiting():
            raise self._out_of_step()
        if self._is_fresh and not (memo := self._read()).has_item:
            self._write(memo._replace(has_item=True, first_item=self._firsts[0]))
        if len(self._firsts) < MIN_ITEMS or not (self._is_loaded or self._loaded):
            return
        with contextlib.suppress(Exception):  # the same items may come at another position too
            self._firsts.append(state_of() or b"")
        is_stuck = self._is_fresh and self._firsts == self._loaded
        self._loaded[:] = self._firsts if self._is_loaded else ()
        if is_stuck:
            raise ResumeError(
                "the stream starts this epoch at the position that was loaded for the previous "
                "one, so rows would be lost. Its __iter__ must start afresh, except right after "
                "load_state_dict"
            )

    def end_pass(self, digests: _core.Digests) -> None:
        self._history.is_in_pass = False
        items = sum(read_summaries(digests.summaries())["count"][:1])
        self._note_change(items if items >= MIN_ITEMS else math.inf)
        if digests.is_awaiting():
            raise ResumeError(
                f"{_RESTARTED}the new one has not been given an item that the old one had taken, "
                "so rows are missing. Items that come from a queue cannot be read again"
            )
