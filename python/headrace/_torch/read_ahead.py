"""The state of a loader whose batches a framework takes before the training loop uses them."""

import collections
from collections.abc import Callable
from typing import Any

from headrace._order.base import BatchOrder
from headrace._order.states import State


class ReadAhead:
    """Remembers the state before each of an iterator's latest batches.

    It does not refer to the iterator, so keeping it keeps no worker running.
    """

    def __init__(self, order: BatchOrder, depth: int) -> None:
        self.taken = 0
        self._order = order
        self._before: collections.deque[Callable[[], State]] = collections.deque(maxlen=depth)

    def take(self, batches: Any) -> Any:
        save = self._order.save_lazily()
        batch = next(batches)
        self._before.append(save)
        self.taken += 1
        return batch

    def state_after(self, used: int) -> State:
        unused = min(self.taken - used, len(self._before))
        return self._before[-unused]() if unused > 0 else self._order.save()
