"""Following a Trainer (Lightning's) that saves and loads the loader's state by itself.

The Trainer reads len() once, reads a batch ahead, creates the first iterator before it sets the
epoch, loads no state at the end of an epoch, and gives every rank the state of rank 0. So the
loader follows the Trainer's own counts of epochs and steps. Nothing here may stop a run.
"""

import collections
import contextlib
import datetime
import itertools
import pickle
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed
from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace import _frameworks
from headrace._errors import ResumeError, warn
from headrace._frameworks import Checkpoint, TrainerLoop
from headrace._order.base import BatchOrder, ReadAhead
from headrace._order.states import IN_C, State
from headrace._order.stream import StreamOrder
from headrace._order.stream_positions import without_dataset_states

# After an exception or a signal, only one rank may be saving a checkpoint.
RANK_TIMEOUT = datetime.timedelta(seconds=20)
OUT_OF_ORDER = {"kind": "none"}

# For each training loop that reloads its loaders: the latest streams that continue across epochs.
_streams: weakref.WeakKeyDictionary[Any, dict[int, BatchOrder]] = weakref.WeakKeyDictionary()


def _is_plain(value: Any) -> bool:
    """Whether torch.load accepts the value with weights_only."""
    if type(value) in (dict, collections.OrderedDict):
        return all(map(_is_plain, (*value, *value.values())))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (type(None), bool, int, float, str, bytes, torch.Tensor)


def _gather_states(loop: TrainerLoop, state: State) -> State:
    """Rank 0 gets the states of all ranks. A collective would hang if a rank were missing."""
    rank, ranks = loop.ranks
    if ranks == 1 or not torch.distributed.is_initialized():
        return state
    store: Any = torch.distributed.distributed_c10d._get_default_store()
    step = loop.total_steps(), loop.total_epochs()
    keys = [f"headrace/{loop.index}/{step}/{each}" for each in range(1, ranks)]
    with contextlib.suppress(RuntimeError):
        if rank:
            store.set(keys[rank - 1], pickle.dumps(state))
            return state
        store.wait(keys, RANK_TIMEOUT)
        states = [state, *(pickle.loads(store.get(key)) for key in keys)]
        for key in keys:
            store.delete_key(key)
        return {"kind": "ranks", "states": states}
    return state


def state_of_rank(state: Any, rank: int, ranks: int) -> Any:
    """Undo _gather_states. If the world size has changed, rank 0's state may still be usable."""
    if isinstance(state, dict) and state.get("kind") == "ranks" and state.get("states"):
        return state["states"][rank if len(state["states"]) == ranks else 0]
    return state


def _count_left(order: BatchOrder) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError):
        return int(order.length() - order.delivered())
    return None


class Training:
    """What one loader knows about the Trainer that uses it."""

    def __init__(self) -> None:
        self.length: int | None = None  # of the current epoch, as the Trainer must see it
        self.checkpoint: Checkpoint | None = None  # until an iterator has continued from it
        self.has_resumed = False
        self._is_loading = False
        self._unloaded: State = {}  # the loader's state before the checkpoint was loaded
        self.ahead: ReadAhead | None = None

    def forget(self) -> None:
        """The program has changed the loader's position itself."""
        self.ahead = self.length = None

    def state(self, loader: Any) -> State:
        """The state after the batches that the Trainer has used, not those that it has taken."""
        loop = TrainerLoop.calling(loader) if _frameworks.is_trainer_saving() else None
        if loop and loader.num_workers and not loader.in_order:
            return dict(OUT_OF_ORDER)
        loader._require_in_order()
        state: State = self.ahead.state() if self.ahead else loader._batch_order().save()
        if not loop or state["kind"] in IN_C:
            return state
        return _gather_states(loop, state if _is_plain(state) else without_dataset_states(state))

    def prepare(self, loader: Any, loop: TrainerLoop) -> None:
        """Load the checkpoint's state, if there is one, before the Trainer uses the loader."""
        if self.checkpoint:
            return
        if not (checkpoint := loop.checkpoint()):
            self._take_over(loader, loop)
            return
        if (index := loop.state_index(checkpoint)) is not None:
            self._is_loading = True
            try:  # through the method, which a subclass may override
                loader.load_state_dict(checkpoint.states[index])
            finally:
                self._is_loading = False
        if not self.checkpoint:
            self._resume(loader, loop, None, checkpoint)

    def _take_over(self, loader: Any, loop: TrainerLoop) -> None:
        """A stream that continues across epochs must also continue in a reloaded loader."""
        order = loader._batch_order()
        if not (loop.reloads_loaders and order.keeps_workers):
            return
        earlier = _streams.setdefault(loop.raw, {}).get(loop.index, order)
        _streams[loop.raw][loop.index] = order
        if earlier is not order:
            self._resume(loader, loop, earlier.save(), Checkpoint(loop.epoch(), loop.total_steps()))

    def len(self, loader: Any) -> int | None:
        """None unless the Trainer must see an unusual length."""
        loop = TrainerLoop.calling(loader)
        if loop and loop.is_training and not loop.has_iterator():
            self.length = self.length if self.checkpoint else None
            self.prepare(loader, loop)
        return self.length

    def load(self, loader: Any, state: Any) -> bool:
        """Returns False, and does nothing, if the call does not come from the Trainer."""
        is_trainers = self._is_loading or _frameworks.is_trainer_loading()
        loop = TrainerLoop.calling(loader) if is_trainers else None
        if loop and not self.checkpoint:
            self._resume(loader, loop, state, loop.checkpoint())
        return bool(loop)

    def _resume(self, loader: Any, loop: TrainerLoop, state: Any, at: Checkpoint | None) -> None:
        order = loader._batch_order()
        self.checkpoint, self.has_resumed = at, True
        self._unloaded, self.ahead = order.save(), None
        obstacle: object = None
        if state is None:
            obstacle = "the checkpoint has no state of the loader"
        elif state == OUT_OF_ORDER:
            obstacle = "with in_order=False a checkpoint cannot record which batches were used"
        else:
            try:
                order.load(state_of_rank(state, *loop.ranks), loader.num_workers)
            except Exception as error:
                obstacle = error
        if self.can_resume(loader, loop, obstacle):
            self._set_epoch_and_length(order, loop, from_start=False)

    def can_resume(self, loader: Any, loop: TrainerLoop, obstacle: object) -> bool:
        """Whether no rank has an obstacle. Otherwise all ranks start the epoch again."""
        if loop.all_ranks_agree(obstacle is None):
            return True
        loader._batch_order().load(self._unloaded, loader.num_workers)
        self._set_epoch_and_length(loader._batch_order(), loop, from_start=True)
        if self.checkpoint and self.checkpoint.is_mid_epoch:
            why = obstacle or "another rank cannot resume"
            warn(f"The loader begins this epoch again, so some rows come twice: {why}.")
        return False

    def _set_epoch_and_length(self, order: BatchOrder, loop: TrainerLoop, from_start: bool) -> None:
        checkpoint = self.checkpoint
        assert checkpoint
        if from_start:  # this drops any position that the loader has from an earlier use
            order.set_epoch(checkpoint.epoch + 2, propagate=False)
        if from_start or not checkpoint.is_mid_epoch:
            # The Trainer sets a sampler's epoch, but not that of a stream in PyTorch's order.
            propagate = order.seed is not None or not isinstance(order, StreamOrder)
            order.set_epoch(checkpoint.epoch, propagate=propagate)
        # The Trainer counts on from the checkpoint's steps, and ends the epoch at this length.
        self.length, left = None, _count_left(order)
        continues = checkpoint.is_mid_epoch or checkpoint.is_starting
        is_open = continues or checkpoint.must_end_epoch
        if is_open and left is not None and not loop.has_other_loaders:
            self.length = checkpoint.steps + left * continues


class TrainerIterator(_BaseDataLoaderIter):
    """Wraps the iterator that `begin` creates, and starts it at the Trainer's position."""

    def __init__(self, loader: Any, loop: TrainerLoop, begin: Callable[[], Any]) -> None:
        self._loader, self._loop, self._begin = loader, loop, begin
        self._training: Training = loader._training
        # Next to a longer loader, a short one starts again in the middle of an epoch.
        may_cycle = loop.is_training and loop.has_other_loaders
        self._is_cycled = may_cycle and _frameworks.is_trainer_fetching()
        is_first = loop.is_training and _frameworks.is_trainer_setting_up()
        if is_first:
            self._training.prepare(loader, loop)
        # Some strategies read their checkpoint only after the first iterator has been created.
        self._may_resume = is_first and not self._training.checkpoint
        self._open()

    def _open(self) -> None:
        loader, loop, training = self._loader, self._loop, self._training
        order, checkpoint = loader._batch_order(), training.checkpoint
        order.is_managed = True
        if not checkpoint:
            training.length = None
            if not self._is_cycled and order.seed is not None and not order.has_sampler:
                order.set_epoch(loop.epoch())
        self._inner = self._begin()
        may_vary = order.plans_rows or training.has_resumed
        self._left = _count_left(order) if may_vary and not self._is_cycled else None
        self._has_ended = False
        self._held: collections.deque[Any] = collections.deque()
        if not loop.is_training:
            return
        workers = max(loader.num_workers, 1)
        holds_one = self._is_cycled and not loop.has_length()
        first_step = checkpoint.total_steps if checkpoint else loop.total_steps() + holds_one
        count_used = loop.batch_counter(first_step)
        self._inner.read_ahead = count_used and ReadAhead(order, workers + 2, count_used)
        is_mid_epoch = bool(checkpoint and checkpoint.is_mid_epoch)
        self._has_ended = is_mid_epoch and loop.waits_for_longest and not order.delivered()
        has_position = is_mid_epoch or (checkpoint and order.keeps_workers)
        must_verify = has_position and isinstance(order, StreamOrder) and not self._has_ended
        if must_verify and not training.can_resume(loader, loop, self._take_one_from_each(workers)):
            self._inner._shutdown_workers()
            self._held.clear()
            self._inner = self._begin()
            self._left = _count_left(order)
            self._inner.read_ahead = count_used and ReadAhead(order, 2, count_used)
        training.ahead, training.checkpoint = self._inner.read_ahead, None

    def _take_one_from_each(self, workers: int) -> ResumeError | None:
        """A stream's worker checks its position when it makes its first batch."""
        try:
            self._held.extend(itertools.islice(self._inner, workers))
        except ResumeError as error:
            return error
        return None

    def __next__(self) -> Any:
        loop = self._loop
        if self._may_resume and not _frameworks.is_trainer_setting_up():
            self._may_resume = False
            self._training.prepare(self._loader, loop)
            if self._training.checkpoint:
                self._inner._shutdown_workers()
                self._open()
        if (left := self._left) is not None and not _frameworks.is_trainer_setting_up():
            self._left = None
            if loop.is_training and not loop.has_other_loaders:
                self._training.length = loop.steps_begun() + left
            loop.set_length(len(self._loader))
        if self._has_ended:
            raise StopIteration
        return self._held.popleft() if self._held else next(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_inner"), name)
