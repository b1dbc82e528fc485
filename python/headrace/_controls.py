"""The methods that Loader and DataLoader have in common."""

import dataclasses
from typing import Any, Self

from headrace import _core, _reprs
from headrace._base import options
from headrace._order.base import BatchOrder
from headrace._order.options import OrderOptions
from headrace._worker.engine import Engine
from headrace._worker.stats import Stats

_FIXED = frozenset({"dataset", *(field.name for field in dataclasses.fields(OrderOptions))})


class Controls:
    _engine: Engine
    dataset: Any
    num_workers: int
    in_order: bool
    _has_seed = False  # the user has given one

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_engine" in vars(self) and self._is_fixed(name):
            raise ValueError(
                f"{name} attribute should not be set after {type(self).__name__} is initialized"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return _reprs.of_loader(self)

    def _is_fixed(self, name: str) -> bool:
        """Whether someone who sets this attribute must mean to change the order."""
        return True

    def _batch_order(self) -> BatchOrder:
        return self._engine.batch_order

    def __copy__(self) -> Self:
        """Like PyTorch's, it shares the order; but it has workers of its own."""
        twin = object.__new__(type(self))
        vars(twin).update(self.__getstate__(), _engine=Engine(self._engine.batch_order))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def set_epoch(self, epoch: int) -> None:
        """Make this the epoch of the next ``iter()``; a loaded position within it is kept.

        A sampler or a dataset that has ``set_epoch`` is told too, also in persistent workers.
        """
        batch_order, epoch = (
            self._batch_order(),
            options.whole_number("epoch", epoch, 0, _core.MAX_ROWS),
        )
        batch_order.set_epoch(epoch)
        if batch_order.window is None and callable(getattr(self.dataset, "set_epoch", None)):
            self._engine.tell_epoch(self.dataset, epoch)

    def _needs_order(self, method: str) -> None:
        if not self.in_order and self.num_workers:
            raise ValueError(
                f"{method} needs in_order=True: a count of batches does not say which have come"
            )

    def state_dict(self) -> dict[str, Any]:
        """Which batches the newest iterator has delivered. It is small, and fit for JSON."""
        self._needs_order("state_dict")
        return self._batch_order().save()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Have the next ``iter()`` go on from there.

        Raises:
            DataError: The state is damaged, or from another dataset length or order.
        """
        self._batch_order().load(state, self.num_workers)

    def stats(self) -> Stats:
        """Whether the loader is the bottleneck, and why. Any thread may ask, at any time."""
        return self._engine.stats()

    def close(self) -> None:
        """End the workers of every iterator, and free the memory. Batches stay valid."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
