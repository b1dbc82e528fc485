"""The loader that Accelerate wraps in place of one of ours that it has been given to prepare."""

import weakref
from typing import Any

from headrace._frameworks.accelerate import Adapter
from headrace._order.base import State
from headrace._order.stream import StreamOrder
from headrace._torch.dataloader import DataLoader
from headrace._torch.iterator import TorchIterator
from headrace._torch.read_ahead import ReadAhead


def _options_of(original: DataLoader[Any], given: dict[str, Any]) -> dict[str, Any]:
    """Those that Accelerate has not passed on."""
    options = {name: getattr(original, name) for name in ("retries", "on_error", "threads")}
    batch_order = original._batch_order()
    if isinstance(batch_order, StreamOrder):
        order_options = batch_order.order_options
        options |= {
            "seed": order_options.seed,
            "shard": False,
            "last_batch": order_options.last_batch,
        }
        options |= {
            "batches_per_epoch": order_options.batches_per_epoch,
            "bucket": order_options.bucket,
        }
        return options | {"shuffle": order_options.shuffle or None}
    if given.get("batch_sampler") is None and given.get("sampler") is None:
        options["sampler"] = original.sampler  # of a loader without a batch size
    return options | {"seed": None if batch_order.plans_rows else batch_order.seed}


class PreparedLoader(DataLoader[Any]):
    """Accelerate chooses its epochs, shares its batches out, and reads ahead."""

    _ahead: tuple[ReadAhead, Adapter] | None = None
    _epoch: int | None = None  # of the latest iterator

    def __init__(self, original: DataLoader[Any], dataset: Any, **given: Any) -> None:
        super().__init__(dataset, **given, **_options_of(original, given))
        self._has_seed = original._has_seed
        if isinstance(batch_order := self._batch_order(), StreamOrder):
            batch_order.seed = original._batch_order().seed  # which may have been drawn
        batch_order.is_same_on_all_ranks = True
        original._engine.prepared = weakref.ref(self)
        if original._engine.loaded is not None and not isinstance(original, PreparedLoader):
            self.load_state_dict(original._engine.loaded)

    @property
    def state_dict(self) -> Any:
        """If it found the method, Accelerate would take a whole state for every batch."""
        raise AttributeError("state_dict")

    @property
    def dl_state_dict(self) -> State:
        """What the state_dict() of Accelerate's wrapper returns."""
        return self._state()

    def _state(self) -> State:
        self._needs_order("state_dict")
        if self._engine.loaded is not None or self._ahead is None:
            return self._batch_order().save()
        ahead, adapter = self._ahead
        return ahead.state_after(adapter.count_used(ahead.given))

    def _choose_epoch(self, adapter: Adapter) -> None:
        batch_order, epoch = self._batch_order(), adapter.epoch
        if (state := self._engine.loaded) is not None:
            batch_order.load(
                state, self.num_workers
            )  # again, since Accelerate has set its own epoch
            if epoch in (0, self._epoch):  # the program has not chosen another
                epoch = batch_order.save()["epoch"]
        elif self._ahead and epoch == self._epoch and batch_order.seed is not None:
            # It counts only the epochs that were finished. PyTorch's shuffle would have moved on.
            ahead, before = self._ahead
            epoch += before.count_used(ahead.given) > before.batches_per_step
        if epoch != adapter.epoch:
            adapter.set_epoch(epoch)
        batch_order.set_epoch(epoch, tells=batch_order.seed is not None)
        self._epoch = epoch

    def __iter__(self) -> TorchIterator:
        if adapter := Adapter.calling(self):
            self._choose_epoch(adapter)
        iterator: TorchIterator = super().__iter__()
        self._ahead = None
        if adapter:
            iterator.read_ahead = ReadAhead(self._batch_order(), adapter.batches_per_step)
            self._ahead = iterator.read_ahead, adapter
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_ahead": None}
