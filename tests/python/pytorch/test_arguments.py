"""The drop-in takes torch's arguments, and both loaders refuse a bad one at once, by name."""

import gc
import inspect
import math

import numpy as np
import pytest
from torch.utils import data

import headrace as hr
from support import Rows, Stream, as_lists

STREAM = Stream(Rows(4))


def cases(*options):
    return pytest.mark.parametrize("options", options, ids=", ".join)


def assert_refused_by_name(loader_type, options):
    """The last of the options is the one to blame."""
    with pytest.raises((TypeError, ValueError), match=list(options)[-1]):
        loader_type(**{"dataset": Rows(4), **options})


def test_the_signature_begins_with_all_of_torchs():
    def parameters(loader_type):
        signature = inspect.signature(loader_type)
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    theirs = parameters(data.DataLoader)
    assert parameters(hr.DataLoader)[: len(theirs)] == theirs


@cases(
    {"num_workers": -1},
    {"timeout": -1},
    {"batch_size": 0},
    {"batch_size": 2.0},
    {"batch_size": True},
    {"drop_last": 1},
    {"drop_last": None},
    {"num_workers": -1.5},
    {"dataset": None, "num_workers": -1},
    {"prefetch_factor": 2.0},
    {"prefetch_factor": 2},
    {"num_workers": 1, "prefetch_factor": -1},
    {"persistent_workers": True},
    {"sampler": [0], "shuffle": True},
    {"batch_sampler": [[0]], "batch_size": 2},
    {"batch_size": None, "drop_last": True},
    {"multiprocessing_context": "fork"},
    {"num_workers": 1, "multiprocessing_context": "clone"},
    {"num_workers": 1, "multiprocessing_context": 3},
    {"dataset": Rows(0), "shuffle": True},
    {"dataset": STREAM, "shuffle": True},
    {"dataset": STREAM, "sampler": [0]},
    {"dataset": STREAM, "batch_sampler": [[0]]},
)
def test_what_torch_refuses_is_refused_in_its_words(options):
    options = {"dataset": Rows(4), **options}
    with pytest.raises((TypeError, ValueError)) as theirs:
        data.DataLoader(**options)
    with pytest.raises(theirs.type) as ours:
        hr.DataLoader(**options)
    assert str(theirs.value) in str(ours.value)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # torch's __del__
@cases({"timeout": 5}, {"num_workers": 1, "prefetch_factor": 0}, {"sampler": 3}, {"generator": 3})
def test_what_torchs_iterator_refuses_raises_the_same_type(options):
    with pytest.raises((AssertionError, TypeError)) as theirs:
        list(data.DataLoader(Rows(4), **options))
    with pytest.raises(theirs.type):
        hr.DataLoader(Rows(4), **options)
    del theirs
    gc.collect()


@pytest.mark.parametrize("loader_type", [hr.DataLoader, hr.Loader])
@cases(
    {"dataset": None},
    {"num_workers": 1.5},
    {"num_workers": "2"},
    {"num_workers": 10**6},
    {"num_workers": 1, "prefetch_factor": 0},
    {"num_workers": 1, "prefetch_factor": 2.5},
    {"num_workers": 1, "prefetch_factor": 2**40},
    {"num_workers": 1, "timeout": math.nan},
    {"num_workers": 1, "timeout": None},
    {"num_workers": 0, "timeout": 5},
    {"collate_fn": "stack"},
    {"retries": -1},
    {"retries": 1.5},
    {"on_error": "ignore"},
    {"threads": 4},
    {"num_workers": 1, "multiprocessing_context": "spawn", "threads": True},
    {"dataset": STREAM, "num_workers": 2, "threads": True},
)
def test_both_loaders_refuse_a_bad_argument_by_name(loader_type, options):
    assert_refused_by_name(loader_type, options)


@cases(
    {"dataset": iter([1])},
    {"sampler": 3},
    {"batch_sampler": 3},
    {"generator": 3},
    {"generator": np.random.default_rng()},
    {"num_workers": 1, "worker_init_fn": 3},
)
def test_the_drop_in_refuses_by_name_what_torch_would_stumble_over_later(options):
    assert_refused_by_name(hr.DataLoader, options)


@cases(
    {"batch_size": 0},
    {"batch_size": 2.0},
    {"shuffle": "yes"},
    {"dataset": STREAM, "shuffle": True},
    {"output": "jax"},
    {"seed": -1},
    {"seed": 2**64},
    {"seed": 0.5},
    {"last_batch": "pad"},
    {"multiprocessing_context": "clone"},
)
def test_the_loader_refuses_a_bad_argument_by_name(options):
    assert_refused_by_name(hr.Loader, options)


@cases(
    {"num_workers": np.int64(1), "prefetch_factor": np.int32(3)},
    {"num_workers": True},
    {"num_workers": 1, "timeout": np.float32(60)},
    {"num_workers": 1, "timeout": 10**6},
    {"num_workers": 1, "persistent_workers": 1, "in_order": 1},
    {"shuffle": 0, "pin_memory": None},
    {"num_workers": 0.0, "worker_init_fn": 3},
)
def test_loosely_typed_arguments_that_work_in_torch_work(options):
    assert as_lists(hr.DataLoader(Rows(3), 2, **options)) == [[0, 1], [2]]


def test_an_option_that_is_spoilt_afterwards_is_refused_at_the_next_epoch():
    loader = hr.DataLoader(Rows(4))
    loader.on_error = "ignore"
    with pytest.raises(ValueError, match="on_error"):
        iter(loader)
