"""Lightning's Trainer, which saves and loads a loader's state unasked.

It reads len() once, reads a batch ahead, makes the first iterator before it sets the epoch, loads
no state at an epoch's end, and gives every rank the state of rank 0. So the loader follows the
Trainer's own counts of epochs and steps, and nothing here may stop a run.
"""

import collections
import contextlib
import datetime
import inspect
import itertools
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed
from torch.utils.data import BatchSampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from headrace._errors import ResumeError, warn
from headrace._frameworks.callers import LIGHTNING_LOOPS as LOOPS
from headrace._frameworks.callers import frames_of
from headrace._order.base import BatchOrder, State
from headrace._order.stream import StreamOrder, without_own_states
from headrace._torch.read_ahead import ReadAhead

# A checkpoint that is saved on an exception or a signal may be saved by one rank alone.
PATIENCE = datetime.timedelta(seconds=20)
OUT_OF_ORDER = {"kind": "none"}

# Of each training loop that reloads its loaders, the latest streams that carry on.
_streams: weakref.WeakKeyDictionary[Any, dict[int, BatchOrder]] = weakref.WeakKeyDictionary()


def _is_fit_loop(loop: Any) -> bool:
    return type(loop).__name__ == "_FitLoop"


def loop_using(loader: Any) -> Any:
    """The training or evaluation loop that is calling, if this is one of its loaders."""
    if not any(name in sys.modules for name in LOOPS):
        return None
    for frame in frames_of(*LOOPS):
        loop: Any = frame.f_locals.get("self")
        if type(loop).__name__ in ("_FitLoop", "_EvaluationLoop"):
            loaders = getattr(loop._combined_loader, "flattened", ())
            return loop if any(each is loader for each in loaders) else None
    return None


def is_beside_training(loader: Any) -> bool:
    """Whether a hook or a validation loop is calling, in the middle of training with the loader."""
    if not any(name in sys.modules for name in LOOPS):
        return False
    loops = [frame.f_locals.get("self") for frame in frames_of(*LOOPS)]
    training: Any = next(filter(_is_fit_loop, loops), None)
    loaders = getattr(getattr(training, "_combined_loader", None), "flattened", ())
    if not any(each is loader for each in loaders):
        return False
    caller = next(frames_of("lightning", "pytorch_lightning")).f_globals["__name__"]
    return loop_using(loader) is not training or not caller.endswith("combined_loader")


def fabric_wrapper() -> Any:
    """The wrapper of Fabric's that is calling, which has just set the epoch to its own count."""
    frames = frames_of("lightning.fabric.wrappers", "lightning_fabric.wrappers")
    callers = (frame.f_locals.get("self") for frame in frames)
    return next((each for each in callers if hasattr(each, "_num_iter_calls")), None)


def correct_saved_arguments(loader: Any, constructor: Any, batch_sampler: Any) -> None:
    """Within a hook, Lightning notes a loader's arguments in order to make it again."""
    noted = vars(loader)
    if type(loader).__init__ is constructor and type(batch_sampler) is not BatchSampler:
        # It would replay our arguments to PyTorch, if our class is newer than the hook, and pass
        # batch_size twice. Without the note it reads the attributes.
        noted.pop("__pl_saved_args", None)
    elif arguments := noted.get("__pl_saved_args"):
        # It will pass batch_size by name. A subclass is taken to pass its *args on to us.
        names = noted["__pl_saved_arg_names"]
        ours = tuple(inspect.signature(constructor).parameters)[1:]
        names += tuple(name for name in ours if name not in names)
        if (first := names.index("batch_size")) < len(arguments):
            noted["__pl_saved_kwargs"] |= zip(names[first:], arguments[first:], strict=False)
            noted.update(__pl_saved_args=arguments[:first], __pl_saved_arg_names=names[:first])


def _is_within(function: str) -> bool:
    """Whether a function of that name, in Lightning's loops, is on the stack."""
    return any(frame.f_code.co_name == function for frame in frames_of(*LOOPS))


def _index_of(loader: Any, loaders: list[Any]) -> int:
    return [each is loader for each in loaders].index(True)


class _Checkpoint(NamedTuple):
    """Where the Trainer will go on."""

    epoch: int  # of the next batch
    steps: int  # that the Trainer has counted in its current epoch
    all_steps: int
    is_mid_epoch: bool
    must_end_epoch: bool  # all its steps have been taken, but its last hooks have not run
    is_starting: bool  # the Trainer will count the next epoch on from the last one's steps
    states: list[Any]


def _checkpoint_of(loop: Any) -> _Checkpoint | None:
    # estimated_stepping_batches sets the loaders up before the loop has been restored.
    saved = (loop.trainer._checkpoint_connector._loaded_checkpoint or {}).get("loops")
    if saved:
        epochs, batches = (
            saved["fit_loop"][f"{n}_progress"] for n in ("epoch", "epoch_loop.batch")
        )
        states = saved["fit_loop"].get("state_dict", {}).get("combined_loader", [])
    elif loop.is_resuming:
        epochs, batches = (
            loop.epoch_progress.state_dict(),
            loop.epoch_loop.batch_progress.state_dict(),
        )
        states = loop._combined_loader_states_to_load
    else:
        return None
    epochs, steps = epochs["current"], batches["current"]["processed"]
    is_open = epochs["started"] > epochs["processed"]
    is_done = batches["is_last_batch"] and steps == batches["current"]["ready"]
    # A run that max_steps ended counts its epoch as over, and yet goes on with it.
    is_mid_epoch = bool(steps) and not is_done and (is_open or loop.max_steps != -1)
    ends = is_open and is_done
    epoch = epochs["processed"] + ends - (is_mid_epoch and not is_open)
    is_starting, all_steps = epochs["ready"] > epochs["started"], batches["total"]["processed"]
    return _Checkpoint(epoch, steps, all_steps, is_mid_epoch, ends, is_starting, states)


def _is_plain(value: Any) -> bool:
    """Whether torch.load takes it with weights_only."""
    if type(value) in (dict, collections.OrderedDict):
        return all(map(_is_plain, (*value, *value.values())))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (type(None), bool, int, float, str, bytes, torch.Tensor)


def _of_every_rank(loop: Any, index: int, state: State) -> State:
    """On rank 0, whose checkpoint is kept. A collective would hang where a rank is missing."""
    rank, ranks = loop.trainer.global_rank, loop.trainer.world_size
    if ranks == 1 or not torch.distributed.is_initialized():
        return state
    store: Any = torch.distributed.distributed_c10d._get_default_store()
    step = loop.epoch_loop.batch_progress.total.processed, loop.epoch_progress.total.processed
    keys = [f"headrace/{index}/{step}/{each}" for each in range(1, ranks)]
    with contextlib.suppress(RuntimeError):
        if rank:
            store.set(keys[rank - 1], pickle.dumps(state))
            return state
        store.wait(keys, PATIENCE)
        states = [state, *(pickle.loads(store.get(key)) for key in keys)]
        for key in keys:
            store.delete_key(key)
        return {"kind": "ranks", "states": states}
    return state


def of_this_rank(state: Any, rank: int, ranks: int) -> Any:
    """With another number of ranks, rank 0's may still serve."""
    if isinstance(state, dict) and state.get("kind") == "ranks" and state.get("states"):
        return state["states"][rank if len(state["states"]) == ranks else 0]
    return state


def _set_length(loop: Any, loader: Any, length: int) -> None:
    """Of the epoch that is beginning, where the Trainer would keep the first one's."""
    trainer, combined = loop.trainer, loop._combined_loader
    limit = getattr(trainer, f"limit_{trainer.state.stage.dataloader_prefix}_batches")
    steps = min(length, limit) if isinstance(limit, int) else max(int(length * limit), 1)
    index = _index_of(loader, combined.flattened)
    if trainer.sanity_checking or combined.limits[index] == steps:
        return
    combined.limits[index] = steps
    if loop._data_fetcher.length is None:  # another loader has no length
        return
    loop._data_fetcher.length = len(combined)
    if _is_fit_loop(loop):
        loop.max_batches = len(combined)
        if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch:
            trainer.val_check_batch = max(int(len(combined) * trainer.val_check_interval), 1)


class Training:
    """What one loader knows of the Trainer that uses it."""

    def __init__(self) -> None:
        self.length: int | None = None  # of the current epoch, as the Trainer must see it
        self.checkpoint: _Checkpoint | None = None  # until an iterator has gone on from there
        self.has_resumed = False
        self._is_loading = False
        self._unloaded: State = {}  # the loader's state before the checkpoint's
        self._ahead: tuple[ReadAhead, Any, int] | None = None

    def forget(self) -> None:
        """The program has moved the loader itself."""
        self._ahead = self.length = None

    def follow(self, ahead: ReadAhead, loop: Any, first_step: int) -> None:
        # With dataloader_iter, a step may take any number of batches.
        counts_batches = type(loop._data_fetcher).__name__ == "_PrefetchDataFetcher"
        self._ahead = (
            (ahead, loop.epoch_loop.batch_progress, first_step) if counts_batches else None
        )

    def state(self, loader: Any) -> State:
        """After the batches that the Trainer has used, as opposed to taken."""
        loop = loop_using(loader) if _is_within("on_save_checkpoint") else None
        if loop and loader.num_workers and not loader.in_order:
            return dict(OUT_OF_ORDER)
        loader._needs_order("state_dict")
        if self._ahead:
            ahead, steps, first_step = self._ahead
            state = ahead.state_after(steps.total.processed - first_step)
        else:
            state = loader._batch_order().save()
        if not loop or state["kind"] == "order":
            return state
        state = state if _is_plain(state) else without_own_states(state)
        return _of_every_rank(loop, _index_of(loader, loop._combined_loader.flattened), state)

    def prepare(self, loader: Any, loop: Any) -> None:
        """Load the checkpoint's state, if there is one, before the Trainer uses the loader."""
        if self.checkpoint:
            return
        if not (checkpoint := _checkpoint_of(loop)):
            self._take_over(loader, loop)
            return
        stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
        if len(checkpoint.states) == len(stateful):
            self._is_loading = True
            try:  # by the method, which a subclass may have
                loader.load_state_dict(checkpoint.states[_index_of(loader, stateful)])
            finally:
                self._is_loading = False
        if not self.checkpoint:
            self._resume(loader, loop, None)

    def _take_over(self, loader: Any, loop: Any) -> None:
        """A stream's rows carry on from one epoch to the next, also if the loader is reloaded."""
        batch_order = loader._batch_order()
        if not (loop.trainer.reload_dataloaders_every_n_epochs and batch_order.keeps_workers):
            return
        index = _index_of(loader, loop._combined_loader.flattened)
        earlier = _streams.setdefault(loop, {}).get(index, batch_order)
        _streams[loop][index] = batch_order
        if earlier is not batch_order:
            epoch = loop.epoch_progress.current.processed
            steps = loop.epoch_loop.batch_progress.total.processed
            checkpoint = _Checkpoint(epoch, 0, steps, False, False, False, [])
            self._resume(loader, loop, earlier.save(), checkpoint)

    def len(self, loader: Any) -> int | None:
        """None unless the Trainer must see another length than usual."""
        loop = loop_using(loader)
        if _is_fit_loop(loop) and loop._combined_loader._iterator is None:
            self.length = self.length if self.checkpoint else None
            self.prepare(loader, loop)
        return self.length

    def load(self, loader: Any, state: Any) -> bool:
        """False if the Trainer has no part in it."""
        is_asked = self._is_loading or _is_within("_load_combined_loader_states")
        loop = loop_using(loader) if is_asked else None
        if loop and not self.checkpoint:
            self._resume(loader, loop, state)
        return bool(loop)

    def _resume(self, loader: Any, loop: Any, state: Any, given: _Checkpoint | None = None) -> None:
        batch_order, trainer = loader._batch_order(), loop.trainer
        self.checkpoint, self.has_resumed = given or _checkpoint_of(loop), True
        self._unloaded, self._ahead = batch_order.save(), None
        reason: object = None
        if state is None:
            reason = "the checkpoint has no state of the loader"
        elif state == OUT_OF_ORDER:
            reason = "with in_order=False a checkpoint cannot say which batches have come"
        else:
            try:
                state = of_this_rank(state, trainer.global_rank, trainer.world_size)
                batch_order.load(state, loader.num_workers)
            except Exception as error:
                reason = error
        if self.can_go_on(loader, loop, reason):
            self._settle(loader, loop, from_start=False)

    def can_go_on(self, loader: Any, loop: Any, reason: object) -> bool:
        """Whether every rank can. If not, they all begin the epoch again."""
        if loop.trainer.strategy.reduce_boolean_decision(reason is None, all=True):
            return True
        loader._batch_order().load(self._unloaded, loader.num_workers)
        self._settle(loader, loop, from_start=True)
        if self.checkpoint and self.checkpoint.is_mid_epoch:
            why = reason or "another rank cannot resume"
            warn(f"The loader begins this epoch again, so some rows come twice: {why}.")
        return False

    def _settle(self, loader: Any, loop: Any, *, from_start: bool) -> None:
        checkpoint, batch_order = self.checkpoint, loader._batch_order()
        assert checkpoint
        if from_start:  # which drops any position that the loader has from an earlier use
            batch_order.set_epoch(checkpoint.epoch + 2, tells=False)
        if from_start or not checkpoint.is_mid_epoch:
            # Lightning tells a sampler its epoch, but not a stream that is in PyTorch's order.
            tells = batch_order.seed is not None or not isinstance(batch_order, StreamOrder)
            batch_order.set_epoch(checkpoint.epoch, tells=tells)
        # The Trainer counts on from the checkpoint's steps, and ends the epoch at this length.
        self.length, left = None, _count_left(loader)
        goes_on = checkpoint.is_mid_epoch or checkpoint.is_starting
        is_open = goes_on or checkpoint.must_end_epoch
        if is_open and left is not None and len(loop._combined_loader.flattened) == 1:
            self.length = checkpoint.steps + left * goes_on


def _count_left(loader: Any) -> int | None:
    batch_order = loader._batch_order()
    with contextlib.suppress(TypeError, NotImplementedError):
        return int(batch_order.length() - batch_order.delivered())
    return None


class TrainerIterator(_BaseDataLoaderIter):
    """Stands for the iterator that `begin` makes, and begins it where the Trainer is."""

    def __init__(self, loader: Any, loop: Any, begin: Callable[[], Any]) -> None:
        self._loader, self._loop, self._begin = loader, loop, begin
        self._training: Training = loader._training
        self._is_training = _is_fit_loop(loop)
        # Beside a longer loader, a short one begins again in mid-epoch.
        has_others = len(loop._combined_loader.flattened) > 1
        self._is_cycled = self._is_training and has_others and _is_within("__next__")
        is_first = self._is_training and _is_within("setup_data")
        if is_first:
            self._training.prepare(loader, loop)
        # Some strategies read their checkpoint only after the first iterator has been made.
        self._may_resume = is_first and not self._training.checkpoint
        self._open()

    def _open(self) -> None:
        loader, loop, training = self._loader, self._loop, self._training
        batch_order, checkpoint = loader._batch_order(), training.checkpoint
        batch_order.is_managed = True
        if not checkpoint:
            training.length = None
            if not self._is_cycled and batch_order.seed is not None and not batch_order.has_sampler:
                batch_order.set_epoch(loop.trainer.fit_loop.epoch_progress.current.processed)
        self._inner = self._begin()
        may_vary = batch_order.plans_rows or training.has_resumed
        self._left = _count_left(loader) if may_vary and not self._is_cycled else None
        self._has_ended = False
        self._held: collections.deque[Any] = collections.deque()
        if not self._is_training:
            return
        lanes = max(loader.num_workers, 1)
        ahead = self._inner.read_ahead = ReadAhead(batch_order, lanes + 2)
        is_mid_epoch = bool(checkpoint and checkpoint.is_mid_epoch)
        # In this mode a loader that has ended waits for the others.
        waits = loop._combined_loader._mode == "max_size"
        self._has_ended = is_mid_epoch and waits and not batch_order.delivered()
        has_position = is_mid_epoch or (checkpoint and batch_order.keeps_workers)
        must_verify = has_position and isinstance(batch_order, StreamOrder) and not self._has_ended
        if must_verify and not training.can_go_on(loader, loop, self._take_one_from_each(lanes)):
            self._inner._shutdown_workers()
            self._held.clear()
            self._inner = self._begin()
            self._left = _count_left(loader)
            ahead = self._inner.read_ahead = ReadAhead(batch_order, 2)
        holds_one = self._is_cycled and loop._data_fetcher.length is None
        steps = loop.epoch_loop.batch_progress.total.processed + holds_one
        training.follow(ahead, loop, checkpoint.all_steps if checkpoint else steps)
        training.checkpoint = None

    def _take_one_from_each(self, lanes: int) -> ResumeError | None:
        """A stream's worker checks its position as it makes its first batch."""
        try:
            self._held.extend(itertools.islice(self._inner, lanes))
        except ResumeError as error:
            return error
        return None

    def _tell_length(self, left: int) -> None:
        loop, training = self._loop, self._training
        if self._is_training and len(loop._combined_loader.flattened) == 1:
            training.length = loop.epoch_loop.batch_progress.current.ready + left
        _set_length(loop, self._loader, len(self._loader))

    def __next__(self) -> Any:
        if self._may_resume and not _is_within("setup_data"):
            self._may_resume = False
            self._training.prepare(self._loader, self._loop)
            if self._training.checkpoint:
                self._inner._shutdown_workers()
                self._open()
        if (left := self._left) is not None and not _is_within("setup_data"):
            self._left = None
            self._tell_length(left)
        if self._has_ended:
            raise StopIteration
        return self._held.popleft() if self._held else next(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_inner"), name)
