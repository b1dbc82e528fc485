"""The internals of Lightning, Accelerate and datasets that headrace/_frameworks.py relies on.

If a test fails after an upgrade, its name holds the attribute that has changed.
"""

import ast
import copy
import functools
import importlib
import inspect
import traceback
from pathlib import Path

import datasets
import pytest
import torch
from accelerate import data_loader as accelerate
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, SequentialSampler

from headrace import _frameworks

pytestmark = pytest.mark.timeout(600)

ROWS = [float(row) for row in range(8)]


def follow(root, path):
    """Slashes separate the keys of dicts, and dots the attributes of anything else."""
    if isinstance(root, dict):
        return functools.reduce(dict.__getitem__, path.split("/"), root)
    return functools.reduce(getattr, path.split("."), root)


def callers():
    return {(f.f_globals["__name__"], f.f_code.co_name) for f, _ in traceback.walk_stack(None)}


# datasets


@pytest.fixture
def stream():
    return datasets.Dataset.from_dict({"n": ROWS}).to_iterable_dataset(num_shards=2)


def test_datasets_ex_iterable_leads_to_buffer_shuffled_examples_iterable(stream):
    assert stream._ex_iterable is not None
    assert not _frameworks.has_partial_state(stream.map(dict))
    assert _frameworks.has_partial_state(stream.shuffle(seed=0).map(dict))


def test_datasets_ex_iterables_holds_the_inputs_of_an_interleaved_stream(stream):
    mixed = datasets.interleave_datasets([stream, stream.shuffle(seed=0)])
    assert _frameworks.has_partial_state(mixed)


def test_datasets_data_holds_the_arrow_table_and_indices_the_selected_rows():
    dataset = datasets.Dataset.from_dict({"n": ROWS})
    chosen = dataset.select([5, 2])
    assert chosen._data.table is _frameworks.hf_arrow_table(chosen)
    assert _frameworks.hf_arrow_table(chosen)["n"].to_pylist() == ROWS
    assert dataset._indices is None
    assert _frameworks.hf_selected_rows(chosen).to_pylist() == [5, 2]


def test_datasets_distributed_has_the_world_size(stream):
    assert stream._distributed is None
    assert split_dataset_by_node(stream, 0, 2)._distributed.world_size == 2


def test_datasets_starting_state_dict_is_where_every_pass_starts(stream):
    next(iter(stream))
    stream.load_state_dict(stream.state_dict())
    assert stream._starting_state_dict is not None
    assert len(list(stream)) < len(ROWS)
    _frameworks.forget_loaded_state(stream)
    assert len(list(stream)) == len(ROWS)


# Accelerate


class Rebuilt(DataLoader):
    """Records the frames that read its multiprocessing_context."""

    def __getattribute__(self, name):
        if name == "multiprocessing_context":
            frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe().f_back)]
            self.readers = {frame.f_code.co_name: dict(frame.f_locals) for frame in frames[:3]}
            self.reading_module = frames[0].f_globals["__name__"]
        return super().__getattribute__(name)


@pytest.mark.parametrize("name", ["num_processes", "dispatch_batches", "use_stateful_dataloader"])
def test_accelerate_prepare_data_loader_has_the_local(name):
    loader = Rebuilt(ROWS, 2)
    accelerate.prepare_data_loader(loader, num_processes=2, process_index=0)
    assert loader.reading_module == "accelerate.data_loader"
    assert name in loader.readers["prepare_data_loader"]


def test_accelerate_skip_first_batches_reads_multiprocessing_context():
    loader = Rebuilt(ROWS, 2)
    accelerate.skip_first_batches(loader, 1)
    assert loader.reading_module == "accelerate.data_loader"
    assert "skip_first_batches" in loader.readers


def test_accelerate_builds_base_dataloader_with_its_global_named_dataloader(monkeypatch):
    class Replacement(DataLoader):
        pass

    monkeypatch.setattr(accelerate, "DataLoader", Replacement)
    assert type(vars(accelerate.DataLoaderShard(ROWS))["base_dataloader"]) is Replacement


@pytest.mark.parametrize("name", ["iteration", "end_of_dataloader", "set_epoch"])
@pytest.mark.parametrize("kind", ["DataLoaderShard", "DataLoaderDispatcher"])
def test_accelerate_wrapper_has(kind, name):
    wrapper = getattr(accelerate, kind)(ROWS)
    assert name in vars(wrapper) or hasattr(type(wrapper), name)


@pytest.mark.parametrize("path", ["submesh_tp", "split_batches", "state.num_processes"])
def test_accelerate_dispatcher_has(path):
    follow(accelerate.DataLoaderDispatcher(ROWS), path)


def test_accelerate_only_the_dispatcher_has_submesh_tp():
    assert not hasattr(accelerate.DataLoaderShard(ROWS), "submesh_tp")


def test_accelerate_state_dict_returns_dl_state_dict():
    wrapper = accelerate.DataLoaderShard(ROWS)
    wrapper.base_dataloader.dl_state_dict = {"ours": 1}
    assert wrapper.state_dict() == {"ours": 1}


@pytest.mark.parametrize(
    "name", ["batch_sampler", "process_index", "num_processes", "split_batches", "even_batches"]
)
def test_accelerate_batch_sampler_shard_has(name):
    follow(accelerate.BatchSamplerShard(DataLoader(ROWS, 2).batch_sampler, 2, 0), name)


def test_accelerate_total_batch_size_reads_num_processes_of_the_batch_sampler():
    batches = _frameworks.as_accelerate_share(DataLoader(ROWS, 2).batch_sampler, 3)
    assert accelerate.DataLoaderShard(ROWS, batch_sampler=batches).total_batch_size == 6


# Lightning

LOOP_ATTRIBUTES = [
    *(f"_combined_loader.{name}" for name in ("flattened", "limits", "_iterator", "_mode")),
    "_combined_loader_states_to_load",
    "_data_fetcher.length",
    "epoch_loop.batch_progress.current.ready",
    "epoch_loop.batch_progress.total.processed",
    "epoch_progress.current.processed",
    "epoch_progress.total.processed",
    *("is_resuming", "max_batches", "max_steps"),
    "trainer._checkpoint_connector._loaded_checkpoint",
    "trainer.state.stage.dataloader_prefix",
    "trainer.strategy.reduce_boolean_decision",
    *(f"trainer.{name}" for name in ("fit_loop", "global_rank", "world_size", "sanity_checking")),
    *(f"trainer.{name}" for name in ("limit_train_batches", "limit_val_batches")),
    *(f"trainer.{name}" for name in ("val_check_batch", "val_check_interval")),
    "trainer.reload_dataloaders_every_n_epochs",
]
CHECKPOINT_KEYS = [
    *(f"epoch_progress/current/{name}" for name in ("ready", "started", "processed")),
    *(f"epoch_loop.batch_progress/{name}" for name in ("current/ready", "current/processed")),
    *(f"epoch_loop.batch_progress/{name}" for name in ("total/processed", "is_last_batch")),
    "state_dict/combined_loader",
]
# A method of the loader, and the module and function that call it.
CALLS = [
    ("__iter__", "loops.fit_loop", "setup_data"),
    ("__iter__", "utilities.combined_loader", "__iter__"),
    ("__getitem__", "loops.fetchers", "__next__"),
    ("state_dict", "loops.fit_loop", "on_save_checkpoint"),
    ("load_state_dict", "loops.fit_loop", "_load_combined_loader_states"),
    ("set_epoch", "utilities.data", "_set_sampler_epoch"),
]


class Observation:
    """What a loader sees of a Trainer that fits, and of one that resumes in mid-epoch."""

    def __init__(self, package, folder):
        self.package, self.calls, self.errors = package, set(), {}
        lightning, seen = importlib.import_module(package), self

        def record(method):
            seen.calls |= {(method, *caller) for caller in callers()}

        class Rows(list):
            def __getitem__(self, index):
                record("__getitem__")
                return super().__getitem__(index)

        class Sampler(SequentialSampler):
            def set_epoch(self, epoch):
                record("set_epoch")

        class Loader(DataLoader):
            def __iter__(self):
                record("__iter__")
                return super().__iter__()

            def state_dict(self):
                record("state_dict")
                return {"saved": 1}

            def load_state_dict(self, state):
                record("load_state_dict")

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(1))

            def train_dataloader(self):
                seen.loader = Loader(Rows(ROWS), 2, sampler=Sampler(ROWS))
                return seen.loader

            def training_step(self, batch):
                seen.inspect(self.trainer)
                if self.global_step == 2:
                    self.trainer.save_checkpoint(folder / "saved")
                return (self.weight * batch).sum()

            def on_save_checkpoint(self, checkpoint):
                seen.checkpoint = copy.deepcopy(checkpoint["loops"]["fit_loop"])

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        options = {"accelerator": "cpu", "barebones": True, "default_root_dir": folder}
        lightning.Trainer(max_epochs=1, **options).fit(Model())
        lightning.Trainer(max_epochs=1, **options).fit(Model(), ckpt_path=folder / "saved")

    def inspect(self, trainer):
        objects = trainer.fit_loop, trainer.validate_loop, trainer.fit_loop._data_fetcher
        self.classes = {type(each).__name__: type(each).__module__ for each in objects}
        for path in LOOP_ATTRIBUTES:
            try:
                follow(trainer.fit_loop, path)
            except AttributeError as error:
                self.errors[path] = error


@pytest.fixture(scope="module", params=["lightning.pytorch", "pytorch_lightning"])
def seen(request, tmp_path_factory):
    return Observation(request.param, tmp_path_factory.mktemp("lightning"))


@pytest.mark.parametrize("path", LOOP_ATTRIBUTES)
def test_lightning_loop_has(seen, path):
    assert seen.errors.get(path) is None


@pytest.mark.parametrize("name", ["_FitLoop", "_EvaluationLoop", "_PrefetchDataFetcher"])
def test_lightning_loops_have_the_class(seen, name):
    assert seen.classes[name].startswith(f"{seen.package}.loops")


@pytest.mark.parametrize("path", CHECKPOINT_KEYS)
def test_lightning_checkpoint_has(seen, path):
    follow(seen.checkpoint, path)


@pytest.mark.parametrize(("method", "module", "function"), CALLS)
def test_lightning_calls_the_method_from(seen, method, module, function):
    calls = [call for call in seen.calls if (call[0], call[2]) == (method, function)]
    assert any(name.endswith(module) for _, name, _ in calls)


@pytest.mark.parametrize("name", ["__pl_saved_args", "__pl_saved_arg_names", "__pl_saved_kwargs"])
def test_lightning_records_arguments_in(seen, name):
    assert name in vars(seen.loader)


def test_lightning_names_of_sampler_wrappers(seen):
    module = importlib.import_module(f"{seen.package}.overrides.distributed")
    wrapper = module.UnrepeatedDistributedSamplerWrapper(SequentialSampler(ROWS), 2, 0)
    assert _frameworks.is_prediction_sampler(wrapper)
    assert _frameworks.is_sampler_wrapper(wrapper.dataset)


@pytest.mark.parametrize("package", ["lightning.fabric", "lightning_fabric"])
def test_fabric_num_iter_calls_counts_epochs(package):
    wrapper = importlib.import_module(f"{package}.wrappers")._FabricDataLoader(DataLoader(ROWS))
    list(wrapper)
    assert wrapper._num_iter_calls == 1


def test_this_file_names_every_private_attribute_that_the_module_uses():
    tree = ast.parse(Path(_frameworks.__file__).read_text())
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    names = {each.attr for each in attributes if ast.unparse(each.value) not in ("self", "cls")}
    private = {name for name in names if name.startswith("_") and not name.endswith("__")}
    text = Path(__file__).read_text()
    assert {name for name in private if name not in text} == set()
