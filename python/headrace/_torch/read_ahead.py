"""The state of a loader whose batches a framework takes before the training loop uses them."""

import collections
from collections.abc import Callable
from typing import Any

from headrace._order.base import BatchOrder, State


class ReadAhead:
    """Remembers the state before each of an iterator's latest batches.

    It refers to no iterator, so that to keep it keeps no worker running.
    """

    def __init__(self, batch_order: BatchOrder, most: int) -> None:
        self.given = 0
        self._batch_order = batch_order
        self._before: collections.deque[Callable[[], State]] = collections.deque(maxlen=most)

    def take(self, batches: Any) -> Any:
        bookmark = self._batch_order.bookmark()
        batch = next(batches)
        self._before.append(bookmark)
        self.given += 1
        return batch

    def state_after(self, used: int) -> State:
        unused = min(self.given - used, len(self._before))
        return self._before[-unused]() if unused > 0 else self._batch_order.save()
