"""Everything that depends on the internals of datasets, Accelerate, Lightning and transformers.

None of these libraries is imported here. tests/integration/test_framework_internals.py checks
that the installed versions still have each name that this module uses.
"""

import contextlib
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from headrace._base.dataset_parts import parts_of

_ACCELERATE = "accelerate.data_loader"
_LIGHTNING = ("lightning", "pytorch_lightning")
_LOOPS = ("lightning.pytorch.loops", "pytorch_lightning.loops")
_FABRIC = ("lightning.fabric.wrappers", "lightning_fabric.wrappers")

# The attributes that hold a sampler's rank and world size. The last of each is Accelerate's.
RANK_NAMES = ("rank", "process_index")
WORLD_SIZE_NAMES = ("num_replicas", "world_size", "num_processes")


def _frames_of(*modules: str) -> Iterator[FrameType]:
    """This thread's frames whose module name starts with one of these, innermost first.

    A framework passes no reference to itself when it calls a loader, so we search the stack.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            yield frame


def _callers_in(*modules: str) -> Iterator[Any]:
    return (frame.f_locals.get("self") for frame in _frames_of(*modules))


# Hugging Face datasets. Its streams are also found inside a user's dataset that wraps them.


def hf_arrow_table(dataset: Any) -> Any:
    """The Arrow table that holds the rows of a datasets.Dataset, or None."""
    return getattr(getattr(dataset, "__dict__", {}).get("_data"), "table", None)


def hf_selected_rows(dataset: Any) -> Any:
    """The positions in that table after select(), shuffle() or filter(); None means all rows."""
    return None if dataset._indices is None else dataset._indices.column(0)


def hf_stream_class() -> Any:
    """datasets.IterableDataset, or an empty tuple if the library has not been imported."""
    kind = getattr(sys.modules.get("datasets"), "IterableDataset", None)
    return kind if isinstance(kind, type) else ()


def is_hf_stream(dataset: Any) -> bool:
    return issubclass(type(dataset), hf_stream_class())


def _hf_streams_in(dataset: Any) -> list[Any]:
    parts = parts_of(dataset, stop_at=hf_stream_class()) if hf_stream_class() else ()
    return [part for _, part in parts if is_hf_stream(part)]


def _has_shuffle_buffer(step: Any) -> bool:
    if type(step).__name__ == "BufferShuffledExamplesIterable":
        return True
    inner = getattr(step, "ex_iterable", None)
    inputs = getattr(step, "ex_iterables", ()) if inner is None else [inner]
    return any(map(_has_shuffle_buffer, inputs))


def has_partial_state(dataset: Any) -> bool:
    """The state_dict() of a shuffled stream leaves out the rows in its shuffle buffer."""
    return any(_has_shuffle_buffer(stream._ex_iterable) for stream in _hf_streams_in(dataset))


def is_split_by_rank(dataset: Any) -> bool:
    splits = (stream._distributed for stream in _hf_streams_in(dataset))
    return any(split and split.world_size > 1 for split in splits)


def forget_loaded_state(dataset: Any) -> None:
    """Without this, every later pass would also start at the loaded position."""
    for stream in _hf_streams_in(dataset):
        stream._starting_state_dict = None


# Accelerate. It discards a loader, and builds one of PyTorch's class from the loader's attributes.
# To keep our loader, we give Accelerate a _Builder as the multiprocessing_context, and replace
# the DataLoader class in its module by one that calls the _Builder. Other loaders are not affected.


class Rebuild(NamedTuple):
    """The settings with which Accelerate is rebuilding a loader."""

    is_distributed: bool = False
    dispatches: bool = False  # rank 0 reads every batch, and sends parts to the other ranks
    uses_torchdata: bool = False


class _Builder(NamedTuple):
    build: Callable[..., Any]


def accelerate_rebuild() -> Rebuild | None:
    """For a loader's property to call. None unless Accelerate reads it to rebuild the loader."""
    reader = next(itertools.islice(_frames_of(""), 2, None), None)  # skip this and the property
    if reader is None or reader.f_globals.get("__name__") != _ACCELERATE:
        return None
    frames = {frame.f_code.co_name: frame for frame in itertools.islice(_frames_of(_ACCELERATE), 3)}
    if frame := frames.get("prepare_data_loader"):
        given = frame.f_locals
        return Rebuild(
            given["num_processes"] > 1, given["dispatch_batches"], given["use_stateful_dataloader"]
        )
    return Rebuild() if "skip_first_batches" in frames else None


class Share(NamedTuple):
    """How Accelerate divides the batches of a batch sampler among its ranks."""

    batches: Any
    rank: int
    world_size: int
    splits_batches: bool  # each rank gets a part of every batch, and not every n-th batch
    fills_last_step: bool


def accelerate_share(sampler: Any) -> Share | None:
    if not isinstance(sampler, getattr(sys.modules.get(_ACCELERATE), "BatchSamplerShard", ())):
        return None
    names = "batch_sampler", "process_index", "num_processes", "split_batches", "even_batches"
    return Share(*(getattr(sampler, name) for name in names))


def as_accelerate_share(batch_sampler: Any, world_size: int) -> Any:
    """Accelerate's wrapper finds the batch size of all ranks together from this attribute."""
    batch_sampler.num_processes = world_size
    return batch_sampler


@functools.cache
def _replacement_class(stock: Any) -> type:
    class LikeStock(type):
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, stock)

    class DataLoader(stock, metaclass=LikeStock):  # type: ignore[misc]
        def __new__(cls, *arguments: Any, **options: Any) -> Any:
            if isinstance(options.get("multiprocessing_context"), _Builder):
                return options.pop("multiprocessing_context").build(*arguments, **options)
            return stock(*arguments, **options)

    return DataLoader


def context_that_builds(build: Callable[..., Any]) -> object:
    """A multiprocessing_context that makes Accelerate call `build` instead of PyTorch's class."""
    stock = sys.modules["torch.utils.data"].DataLoader
    vars(sys.modules[_ACCELERATE])["DataLoader"] = _replacement_class(stock)
    return _Builder(build)


class AcceleratedLoader:
    """A base class for the loaders that Accelerate wraps."""

    @property
    def state_dict(self) -> Any:
        """Hidden, because Accelerate would call this method for every batch."""
        raise AttributeError("state_dict")

    @property
    def dl_state_dict(self: Any) -> Any:
        """The state_dict() of Accelerate's wrapper returns this."""
        return self._state()


class AccelerateWrapper:
    """The Accelerate object that wraps a loader, counts its epochs and reads ahead."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapper = weakref.proxy(wrapper)
        is_dispatcher = hasattr(wrapper, "submesh_tp")
        reads_for_all = is_dispatcher and not (wrapper.split_batches or wrapper.submesh_tp)
        self.batches_per_step: int = wrapper.state.num_processes if reads_for_all else 1

    @classmethod
    def calling(cls, loader: Any) -> "AccelerateWrapper | None":
        """Also None for the wrapper that only skips batches, which counts no epochs."""
        for wrapper in _callers_in(_ACCELERATE):
            members = getattr(wrapper, "__dict__", {})
            if members.get("base_dataloader") is loader and "iteration" in members:
                return cls(wrapper)
        return None

    @property
    def epoch(self) -> int:
        return int(self._wrapper.iteration)

    def set_epoch(self, epoch: int) -> None:
        self._wrapper.set_epoch(epoch)

    def count_used(self, taken: int) -> int:
        """How many of the `taken` batches the training loop has had. The wrapper holds back
        the batches of one step until it has read those of the next step."""
        with contextlib.suppress(ReferenceError):  # the wrapper has been deleted
            if getattr(self._wrapper, "end_of_dataloader", False):
                return taken
        return max(taken - 1, 0) // self.batches_per_step * self.batches_per_step


# Lightning.


def is_sampler_wrapper(value: Any) -> bool:
    """Whether this is the dataset of a sampler's indices that Lightning shards among its ranks."""
    return type(value).__name__.endswith("SamplerWrapper")


def is_prediction_sampler(sampler: Any) -> bool:
    return type(sampler).__name__.startswith("Unrepeated")


def is_trainer_setting_epoch() -> bool:
    frame = next(_frames_of(*_LIGHTNING), None)
    return frame is not None and frame.f_code.co_name in ("_set_sampler_epoch", "set_epoch")


def fabric_epoch_setter() -> Callable[[int], None] | None:
    """If Fabric's wrapper is calling, a function that sets the next epoch in its count."""
    for wrapper in _callers_in(*_FABRIC):
        if hasattr(wrapper, "_num_iter_calls"):
            return functools.partial(setattr, wrapper, "_num_iter_calls")
    return None


def fix_recorded_arguments(loader: Any, constructor: Any, *, has_stock_batches: bool) -> None:
    """Inside its hooks, Lightning records a loader's arguments so that it can rebuild it."""
    recorded = vars(loader)
    if type(loader).__init__ is constructor and not has_stock_batches:
        # If our class was defined inside the hook, Lightning would record the arguments that we
        # pass to PyTorch, and pass batch_size twice. Without a record it reads the attributes.
        recorded.pop("__pl_saved_args", None)
    elif arguments := recorded.get("__pl_saved_args"):
        # Lightning will pass batch_size by name. We assume that a subclass passes on its *args.
        names = recorded["__pl_saved_arg_names"]
        ours = tuple(inspect.signature(constructor).parameters)[1:]
        names += tuple(name for name in ours if name not in names)
        if (first := names.index("batch_size")) < len(arguments):
            recorded["__pl_saved_kwargs"] |= zip(names[first:], arguments[first:], strict=False)
            recorded.update(__pl_saved_args=arguments[:first], __pl_saved_arg_names=names[:first])


def _is_in_loop_method(name: str) -> bool:
    return any(frame.f_code.co_name == name for frame in _frames_of(*_LOOPS))


is_trainer_saving = functools.partial(_is_in_loop_method, "on_save_checkpoint")
is_trainer_loading = functools.partial(_is_in_loop_method, "_load_combined_loader_states")
is_trainer_setting_up = functools.partial(_is_in_loop_method, "setup_data")
is_trainer_fetching = functools.partial(_is_in_loop_method, "__next__")


class Checkpoint(NamedTuple):
    """The point from which the Trainer will continue."""

    epoch: int  # the epoch of the next batch
    total_steps: int
    steps: int = 0  # the steps that the Trainer has counted in its current epoch
    is_mid_epoch: bool = False
    must_end_epoch: bool = False  # all steps have been taken, but the last hooks have not run
    is_starting: bool = False  # the Trainer will count on from the previous epoch's steps
    states: Sequence[Any] = ()  # one for each loader that has state_dict()


class TrainerLoop:
    """A training or evaluation loop of Lightning's Trainer, as one of its loaders sees it."""

    def __init__(self, loop: Any, loader: Any) -> None:
        self.raw = loop
        self._loaders = loop._combined_loader.flattened
        self.index = [each is loader for each in self._loaders].index(True)
        self.has_other_loaders = len(self._loaders) > 1
        self.is_training = type(loop).__name__ == "_FitLoop"
        # A loader that has ended waits for the others, instead of starting again.
        self.waits_for_longest: bool = loop._combined_loader._mode == "max_size"
        self.reloads_loaders = bool(loop.trainer.reload_dataloaders_every_n_epochs)
        self.ranks: tuple[int, int] = loop.trainer.global_rank, loop.trainer.world_size

    @classmethod
    def _on_stack(cls, loader: Any, *kinds: str) -> "TrainerLoop | None":
        """The innermost loop of these kinds on the stack, if the loader belongs to it."""
        if not any(name in sys.modules for name in _LOOPS):
            return None
        loop = next((each for each in _callers_in(*_LOOPS) if type(each).__name__ in kinds), None)
        loaders = getattr(loop and loop._combined_loader, "flattened", ())
        return cls(loop, loader) if any(each is loader for each in loaders) else None

    @classmethod
    def calling(cls, loader: Any) -> "TrainerLoop | None":
        return cls._on_stack(loader, "_FitLoop", "_EvaluationLoop")

    @classmethod
    def is_interrupted(cls, loader: Any) -> bool:
        """Whether a hook or a validation loop is calling while the loader is used for training."""
        if not cls._on_stack(loader, "_FitLoop"):
            return False
        caller, loop = next(_frames_of(*_LIGHTNING)).f_globals["__name__"], cls.calling(loader)
        return not (loop and loop.is_training and caller.endswith("combined_loader"))

    def has_iterator(self) -> bool:
        return self.raw._combined_loader._iterator is not None

    def has_length(self) -> bool:
        return self.raw._data_fetcher.length is not None

    def all_ranks_agree(self, decision: bool) -> bool:
        return bool(self.raw.trainer.strategy.reduce_boolean_decision(decision, all=True))

    def epoch(self) -> int:
        return int(self.raw.trainer.fit_loop.epoch_progress.current.processed)

    def total_epochs(self) -> int:
        return int(self.raw.epoch_progress.total.processed)

    def steps_begun(self) -> int:
        """In the current epoch."""
        return int(self.raw.epoch_loop.batch_progress.current.ready)

    def total_steps(self) -> int:
        return int(self.raw.epoch_loop.batch_progress.total.processed)

    def batch_counter(self, first_step: int) -> Callable[[int], int] | None:
        """A function for ReadAhead, which counts the steps since `first_step` without keeping the
        loop alive. None under dataloader_iter, where a step may take any number of batches."""
        if type(self.raw._data_fetcher).__name__ != "_PrefetchDataFetcher":
            return None
        progress = self.raw.epoch_loop.batch_progress
        return lambda _taken: progress.total.processed - first_step

    def checkpoint(self) -> Checkpoint | None:
        """None unless the Trainer is resuming."""
        loop = self.raw
        # estimated_stepping_batches sets up the loaders before the loop has been restored.
        if saved := (loop.trainer._checkpoint_connector._loaded_checkpoint or {}).get("loops"):
            epochs = saved["fit_loop"]["epoch_progress"]
            batches = saved["fit_loop"]["epoch_loop.batch_progress"]
            states = saved["fit_loop"].get("state_dict", {}).get("combined_loader", [])
        elif loop.is_resuming:
            epochs = loop.epoch_progress.state_dict()
            batches = loop.epoch_loop.batch_progress.state_dict()
            states = loop._combined_loader_states_to_load
        else:
            return None
        epochs, steps = epochs["current"], batches["current"]["processed"]
        is_open = epochs["started"] > epochs["processed"]
        is_done = batches["is_last_batch"] and steps == batches["current"]["ready"]
        # A run that stopped at max_steps counts its epoch as finished, but continues that epoch.
        is_mid_epoch = bool(steps) and not is_done and (is_open or loop.max_steps != -1)
        must_end = is_open and is_done
        epoch = epochs["processed"] + must_end - (is_mid_epoch and not is_open)
        is_starting, total = epochs["ready"] > epochs["started"], batches["total"]["processed"]
        return Checkpoint(epoch, total, steps, is_mid_epoch, must_end, is_starting, states)

    def state_index(self, checkpoint: Checkpoint) -> int | None:
        """Which of the checkpoint's states is this loader's. None if they do not match up."""
        has_state = [hasattr(each, "state_dict") for each in self._loaders]
        return sum(has_state[: self.index]) if len(checkpoint.states) == sum(has_state) else None

    def set_length(self, length: int) -> None:
        """Set the length of the new epoch. The Trainer would keep the first epoch's length."""
        loop, trainer, combined = self.raw, self.raw.trainer, self.raw._combined_loader
        limit = getattr(trainer, f"limit_{trainer.state.stage.dataloader_prefix}_batches")
        steps = min(length, limit) if isinstance(limit, int) else max(int(length * limit), 1)
        if trainer.sanity_checking or combined.limits[self.index] == steps:
            return
        combined.limits[self.index] = steps
        if not self.has_length():  # another loader has no length
            return
        loop._data_fetcher.length = len(combined)
        if self.is_training:
            loop.max_batches = len(combined)
            if isinstance(trainer.val_check_interval, float) and trainer.val_check_batch:
                trainer.val_check_batch = max(int(len(combined) * trainer.val_check_interval), 1)


# The Hugging Face Trainer.


class ColumnCollator:
    """Gives the result of transformers' default collator, from a batch of NumPy columns.

    The first batch also goes through the real collator. If the results differ, all batches do.
    """

    def __init__(self, real: Any, kept: Any, split_rows: Callable[[Any, int], list[Any]]) -> None:
        self._real, self._kept, self._split_rows = real, kept, split_rows
        self._agrees: bool | None = None

    @classmethod
    def of(cls, collate_fn: Any, split_rows: Any) -> "ColumnCollator | None":
        """None unless it is the default collator, with or without the Trainer's wrapper."""
        if (collators := sys.modules.get("transformers.data.data_collator")) is None:
            return None
        inner, kept, utilities = collate_fn, None, sys.modules.get("transformers.trainer_utils")
        if type(inner) is getattr(utilities, "RemoveColumnsCollator", None):
            inner, kept = inner.data_collator, inner.signature_columns
        is_object = type(inner) is collators.DefaultDataCollator and inner.return_tensors == "pt"
        is_default = is_object or inner is collators.default_data_collator
        return cls(collate_fn, kept, split_rows) if is_default else None

    def _by_columns(self, batch: dict[str, Any]) -> dict[str, Any] | None:
        """None for any batch that has more than arrays of numbers, and strings."""
        torch, arrays = sys.modules["torch"], {}
        for name, column in batch.items():
            if self._kept is not None and name not in self._kept:
                continue
            if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
                arrays[name] = column
            elif name.startswith("label") or not (type(column) is list and type(column[0]) is str):
                return None
        label, label_ids = arrays.pop("label", None), arrays.pop("label_ids", None)
        if (labels := label_ids if label is None else label) is not None:
            if labels.ndim != 1 + (label is None):
                return None
            kind = np.int64 if labels.dtype.kind in "iu" else np.float32
            arrays = {"labels": labels.astype(kind, copy=False)} | arrays
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def __call__(self, batch: dict[str, Any]) -> Any:
        ours = None if self._agrees is False else self._by_columns(batch)
        if ours is not None and self._agrees:
            return ours
        column: Any = batch
        while isinstance(column, dict | tuple):
            column = next(iter(column.values() if isinstance(column, dict) else column))
        count = column.shape[0] if hasattr(column, "shape") else len(column)
        theirs = self._real(self._split_rows(batch, count))
        if ours is not None:
            self._agrees = _contents(ours) == _contents(theirs)
        return theirs


def _contents(batch: dict[str, Any]) -> list[Any]:
    return [(name, each.dtype, each.shape, each.numpy().tobytes()) for name, each in batch.items()]
