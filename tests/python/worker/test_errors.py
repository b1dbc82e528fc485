"""What becomes of an exception in the user's code."""

import dataclasses
import errno
import gc
import json
import subprocess
import threading
import traceback
import weakref

import pytest
import torch
from torch.utils import data

import headrace as hr
from support import Faulty, Rows, Stream, as_lists, each, outcomes


class TwoArgumentError(Exception):
    def __init__(self, message, code):
        super().__init__(f"{message} ({code})")
        self.code = code


class LockedError(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.lock = threading.Lock()
        self.code = 7


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    reason: str


class TerseError(Exception):
    def __str__(self):
        return "something went wrong"


class FaultyTogether(Faulty):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Resilient(data.IterableDataset):
    """A stream that, unlike a generator, can go on after an exception."""

    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return map(self.samples.__getitem__, range(len(self.samples)))


def report(error):
    """What Python prints if nobody catches it."""
    return "".join(traceback.format_exception(error))


def error_of(dataset, *arguments, **options):
    results = outcomes(hr.DataLoader(dataset, *arguments, **options))
    (error,) = (result for result in results if isinstance(result, Exception))
    return error


def fail(*_):
    raise LookupError("on purpose")


ERRORS = {
    "ValueError": ValueError,
    "IndexError": IndexError,
    "KeyError": KeyError,
    "MemoryError": MemoryError,
    "OSError": lambda text: OSError(errno.ENOENT, text, "cat.jpg"),
    "ImportError": lambda text: ImportError(text, name="cv2"),
    "SyntaxError": lambda text: SyntaxError(text, ("file", 1, 1, "line")),
    "UnicodeDecodeError": lambda text: UnicodeDecodeError("utf-8", b"\xff", 0, 1, text),
    "JSONDecodeError": lambda text: json.JSONDecodeError(text, "{", 1),
    "CalledProcessError": lambda text: subprocess.CalledProcessError(1, text),
    "group": lambda text: ExceptionGroup(text, [ValueError(1)]),
    "two arguments": lambda text: TwoArgumentError(text, 7),
    "unpicklable": LockedError,
    "frozen": FrozenError,
    "own __str__": TerseError,
    "lone surrogate": lambda text: ValueError(text + "\udcff"),
}


@each("make_error", ERRORS)
def test_an_exception_keeps_its_type_and_tells_where_it_was_raised(make_error, anywhere):
    error = error_of(Faulty(30, {17}, make_error), 4, **anywhere)
    assert type(error) is type(make_error(""))
    assert "in __getitem__" in report(error)
    assert "index 17" in report(error)


def test_a_workers_exception_reads_as_in_torch():
    error = error_of(Faulty(8, {5}, KeyError), 4, num_workers=2)
    assert str(error).startswith("Caught KeyError in DataLoader worker process 1")
    assert "\nOriginal Traceback (most recent call last):\n" in str(error)
    assert str(error).endswith("KeyError: 'sample 5 is bad'\n")


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [("OSError", "filename", "cat.jpg"), ("two arguments", "code", 7), ("unpicklable", "code", 7)],
)
def test_an_exception_keeps_its_attributes(kind, name, value, anywhere):
    assert getattr(error_of(Faulty(2, {1}, ERRORS[kind]), **anywhere), name) == value


def test_an_exception_that_cannot_be_rebuilt_is_a_worker_error_that_tells_of_it():
    dataset = Faulty(2, {1}, lambda text: ExceptionGroup(text, [LockedError("inner")]))
    with pytest.raises(hr.WorkerError, match=r"ExceptionGroup.*index 1(?s:.*)LockedError: inner"):
        list(hr.DataLoader(dataset, num_workers=1))


def test_a_local_exception_class_can_be_caught(anywhere):
    class LocalError(Exception):
        pass

    with pytest.raises(LocalError, match="sample 1 is bad"):
        list(hr.DataLoader(Faulty(2, {1}, LocalError), **anywhere))


def test_the_cause_of_an_exception_is_shown(anywhere):
    class Wrapping(Rows):
        def __getitem__(self, index):
            raise RuntimeError("cannot decode") from OSError("the disk is on fire")

    assert "the disk is on fire" in report(error_of(Wrapping(1), **anywhere))


def test_a_key_that_is_no_number_is_named(anywhere):
    error = error_of({"cat": 1}, sampler=["cat", "dog"], batch_size=2, **anywhere)
    assert "index 'dog'" in report(error)


@pytest.mark.parametrize("dataset_type", [Faulty, FaultyTogether])
@pytest.mark.parametrize("bad", [{0}, {3, 4}, {8}], ids=["first", "middle", "last"])
def test_an_exception_comes_in_its_turn_and_the_epoch_goes_on(dataset_type, bad, anywhere):
    expected = as_lists(outcomes(data.DataLoader(dataset_type(9, bad), 2)))
    loader = hr.DataLoader(dataset_type(9, bad), 2, **anywhere)
    assert [as_lists(outcomes(loader)) for _ in range(2)] == [expected, expected]
    assert loader.stats().restarts == 0


@pytest.mark.parametrize("batch_size", [2, None])
@pytest.mark.parametrize("stream_type", [Stream, Resilient])
@pytest.mark.filterwarnings("ignore:Each of the . workers yields the same items")
def test_a_stream_goes_on_after_an_exception_as_in_torch(stream_type, batch_size, num_workers):
    def epoch(loader_type):
        options = {"num_workers": num_workers, "collate_fn": torch.tensor}
        return as_lists(outcomes(loader_type(stream_type(Faulty(14, {5})), batch_size, **options)))

    assert epoch(hr.DataLoader) == epoch(data.DataLoader)


def test_out_of_order_an_exception_comes_once():
    results = as_lists(outcomes(hr.DataLoader(Faulty(4, {2}), num_workers=2, in_order=False)))
    assert sorted(results, key=str) == [ValueError, [0], [1], [3]]


def test_an_exception_of_a_whole_batch_names_its_indices(anywhere):
    assert "[4, 5]" in report(error_of(FaultyTogether(6, {5}), 2, **anywhere))
    assert "[4, 5]" in report(error_of(Rows(6), sampler=[4, 5], batch_size=2, collate_fn=fail))


def test_a_stop_iteration_from_a_map_style_dataset_does_not_end_the_epoch(anywhere):
    loader = hr.DataLoader(Faulty(3, {1}, StopIteration), **anywhere)
    assert as_lists(outcomes(loader)) == [[0], hr.DataError, [2]]


@each("dataset", {"map": Rows(4), "stream": Stream(Rows(4))})
def test_an_exception_in_worker_init_fn_arrives(dataset):
    with pytest.raises(LookupError, match=r"worker process 0(?s:.*)in fail(?s:.*)on purpose"):
        next(iter(hr.DataLoader(dataset, num_workers=2, worker_init_fn=fail)))


def test_an_exception_in_a_streams_iter_arrives_once_for_each_worker():
    class Unopenable(data.IterableDataset):
        __iter__ = fail

    assert as_lists(outcomes(hr.DataLoader(Unopenable(), num_workers=2))) == [LookupError] * 2
    with pytest.raises(LookupError, match="on purpose"):
        iter(hr.DataLoader(Unopenable()))


def test_an_exception_in_a_sampler_comes_after_the_batches_before_it(anywhere):
    def sampler():
        yield from range(3)
        fail()

    loader = hr.DataLoader(Rows(9), sampler=sampler(), **anywhere)
    assert as_lists(outcomes(loader)) == [[0], [1], [2], LookupError]


def test_a_batch_that_cannot_be_pickled_is_an_error_in_its_turn():
    def collate_fn(rows):
        return threading.Lock() if rows == [1] else torch.tensor(rows)

    results = outcomes(hr.DataLoader(Rows(3), collate_fn=collate_fn, num_workers=1))
    assert as_lists(results) == [[0], TypeError, [2]]
    assert "cannot pickle" in str(results[1])


def test_a_batch_that_cannot_be_unpickled_is_an_error_in_its_turn():
    class Treacherous:
        def __reduce__(self):
            return fail, ()

    dataset = [torch.tensor(0), Treacherous(), torch.tensor(2)]
    loader = hr.DataLoader(dataset, batch_size=None, num_workers=1)
    assert as_lists(outcomes(loader)) == [0, LookupError, 2]


def test_a_key_that_cannot_be_pickled_is_an_error_in_its_turn():
    loader = hr.DataLoader(Rows(3), sampler=[0, threading.Lock(), 2], num_workers=1)
    assert as_lists(outcomes(loader)) == [[0], TypeError, [2]]


def test_a_dataset_that_cannot_be_pickled_is_refused_by_spawn():
    loader = hr.DataLoader([threading.Lock()], num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(TypeError, match="cannot pickle"):
        next(iter(loader))


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_without_workers_a_request_to_stop_passes_through(kind, on_error):
    with pytest.raises(kind):
        list(hr.DataLoader(Faulty(3, {1}, kind), on_error=on_error))


def test_an_exception_that_was_caught_keeps_nothing_alive(anywhere):
    dataset = Faulty(9, {1})
    alive = weakref.ref(dataset)
    with pytest.raises(ValueError, match="sample 1"):
        list(hr.DataLoader(dataset, **anywhere))
    del dataset
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("dataset_type", [Faulty, FaultyTogether])
def test_skipped_samples_are_left_out_logged_and_listed(dataset_type, anywhere, caplog):
    loader = hr.DataLoader(dataset_type(9, {0, 4, 5}), 3, on_error="skip", **anywhere)
    assert as_lists(loader) == [[1, 2], [3], [6, 7, 8]]
    assert loader.stats().skipped == [0, 4, 5]
    for index, message in zip([0, 4, 5], caplog.messages, strict=True):
        assert f"index {index}" in message
        assert f"ValueError: sample {index} is bad" in message


@pytest.mark.parametrize("dataset_type", [Faulty, FaultyTogether])
def test_a_batch_whose_samples_are_all_skipped_is_left_out(dataset_type, anywhere):
    loader = hr.DataLoader(dataset_type(6, {2, 3}), 2, on_error="skip", **anywhere)
    assert as_lists(outcomes(loader)) == [[0, 1], [4, 5]]


def test_samples_are_skipped_without_a_batch_size(anywhere):
    loader = hr.DataLoader(Faulty(4, {0, 2}), None, on_error="skip", **anywhere)
    assert list(loader) == [1, 3]


def test_skipped_keys_are_listed_as_the_sampler_gave_them(anywhere):
    options = {"sampler": ["cat", ("dog", 1)], "on_error": "skip", **anywhere}
    loader = hr.DataLoader({"cat": 1}, 2, **options)
    assert as_lists(loader) == [[1]]
    assert loader.stats().skipped == [("dog", 1)]


def test_a_row_outside_of_a_tensor_dataset_is_skipped(anywhere):
    dataset = data.Subset(data.TensorDataset(torch.arange(3)), [2, 9, 0])
    loader = hr.DataLoader(dataset, 3, on_error="skip", **anywhere)
    assert [rows.tolist() for (rows,) in loader] == [[2, 0]]
    assert loader.stats().skipped == [1]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_stream_fills_its_batches_in_spite_of_skips(num_workers):
    loader = hr.DataLoader(
        Resilient(Faulty(8, {1, 4})), 3, on_error="skip", num_workers=num_workers
    )
    assert as_lists(loader) == [[0, 2, 3], [5, 6, 7]]
    assert loader.stats().skipped == [1, 4]


@pytest.mark.parametrize("num_workers", [0, 1])
def test_an_exception_that_ends_a_generator_is_raised_rather_than_lose_rows(num_workers):
    loader = hr.DataLoader(Stream(Faulty(9, {4})), 3, on_error="skip", num_workers=num_workers)
    assert as_lists(outcomes(loader)) == [[0, 1, 2], [3], ValueError]


def test_skipping_hides_neither_a_collate_fns_exception_nor_a_lack_of_memory(anywhere):
    options = {"on_error": "skip", **anywhere}
    assert type(error_of(Rows(1), collate_fn=fail, **options)) is LookupError
    assert type(error_of(Faulty(2, {1}, MemoryError), **options)) is MemoryError


def test_our_errors_can_be_caught_as_builtin_ones():
    assert {hr.Error, RuntimeError} <= set(hr.WorkerError.__mro__)
    assert {hr.Error, ValueError} <= set(hr.DataError.__mro__)
