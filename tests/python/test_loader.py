"""hr.Loader: NumPy batches in our own order, with or without torch."""

import collections
import os
import pickle

import numpy as np
import pytest
import torch
from torch.utils import data

import headrace as hr
from support import (
    LARGE,
    Faulty,
    Filled,
    Noisy,
    Pids,
    Rows,
    Stream,
    as_lists,
    assert_same,
    draw,
    each,
    outcomes,
    run_script,
    seed_generators,
    unchanged,
)

Point = collections.namedtuple("Point", "x y")


class Share:
    """A stream that owes nothing to torch."""

    def __iter__(self):
        info = hr.worker_info()
        return iter(range(info.id, 10, info.num_workers) if info else range(10))


def rows_of(loader):
    return np.concatenate(list(loader)).tolist()


@pytest.mark.parametrize(
    ("samples", "batch"),
    [
        ([1, 2], np.int64([1, 2])),
        ([1.5, 2.0], np.float64([1.5, 2])),
        ([1, 2.5], np.float64([1, 2.5])),
        ([True, False], np.array([True, False])),
        ([1j, 2j], np.complex128([1j, 2j])),
        ([np.float16(1), np.float16(2)], np.float16([1, 2])),
        ([np.uint8([1, 2]), np.uint8([4, 3])[::-1]], np.uint8([[1, 2], [3, 4]])),
        ([np.int8([1]), np.float32([2.5])], np.float32([[1], [2.5]])),
        ([np.ones(LARGE)] * 2, np.ones((2, LARGE))),
        ([np.array(["a"]), np.array(["bc"])], np.array([["a"], ["bc"]])),
        ([np.datetime64(1, "s")] * 2, np.array([1, 1], "datetime64[s]")),
        ([torch.ones(2, 3).T] * 2, np.ones((2, 3, 2), np.float32)),
        ([torch.ones(2, requires_grad=True)] * 2, np.ones((2, 2), np.float32)),
        (["a", "b"], ["a", "b"]),
        ([None, {1}], [None, {1}]),
        ([(1, "a"), (2, "b")], [np.int64([1, 2]), ("a", "b")]),
        ([{"a": [1]}, {"a": [2]}], {"a": [np.int64([1, 2])]}),
        ([Point(1, 2.0)] * 2, Point(np.int64([1, 1]), np.float64([2, 2]))),
        ([collections.UserDict(a=1)] * 2, collections.UserDict(a=np.int64([1, 1]))),
    ],
)
def test_samples_are_collated_into_numpy_arrays(samples, batch, num_workers):
    assert_same(list(hr.Loader(samples, 2, num_workers=num_workers)), [batch])


@each(
    "samples",
    {
        "shapes": [np.ones(2), np.ones(3)],
        "lengths": [[1, 2], [1]],
        "types": [1, "a"],
        "None among numbers": [1, None],
        "huge int": [1, 2**70],
    },
)
def test_samples_that_make_no_array_are_a_data_error(samples, num_workers):
    with pytest.raises(hr.DataError, match="cannot"):
        list(hr.Loader(samples, 2, num_workers=num_workers))


def test_a_tensor_dataset_gives_arrays(anywhere):
    rows = torch.rand(4, LARGE)
    loader = hr.Loader(data.TensorDataset(rows, torch.arange(4)), 4, **anywhere)
    assert_same(list(loader), [[rows.numpy(), np.arange(4)]])


def test_arrays_are_writable_and_can_be_kept(anywhere):
    with hr.Loader(Filled(40, LARGE), 2, **anywhere) as loader:
        kept = list(loader)
        for batch in loader:
            batch[:] = -1
    assert np.concatenate(pickle.loads(pickle.dumps(kept))).mean(1).tolist() == list(range(40))


def test_output_torch_gives_torchs_batches(anywhere):
    samples = [{"x": np.full(LARGE, row), "y": (row, torch.ones(2), "a")} for row in range(5)]
    loader = hr.Loader(samples, 2, output="torch", **anywhere)
    assert_same(list(loader), list(data.DataLoader(samples, 2)))


def test_without_a_batch_size_samples_come_as_they_are(anywhere):
    samples = [(1, np.ones(2)), None, torch.ones(2)]
    assert_same(list(hr.Loader(samples, None, **anywhere)), samples)


def test_a_collate_fn_gets_the_list_of_samples(anywhere):
    assert list(hr.Loader(Rows(3), 2, collate_fn=unchanged, **anywhere)) == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("rows", "last_batch", "sizes"),
    [
        (7, None, [3, 3, 1]),
        (7, "keep", [3, 3, 1]),
        (7, "drop", [3, 3]),
        (2, "drop", []),
        (0, None, []),
    ],
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_the_length_is_the_number_of_batches(rows, last_batch, sizes, shuffle):
    loader = hr.Loader(Rows(rows), 3, shuffle=shuffle, last_batch=last_batch, num_workers=0)
    assert [len(batch) for batch in loader] == sizes
    assert len(loader) == len(sizes)


def test_the_order_depends_on_the_seed_and_the_epoch_alone(anywhere):
    def epochs(seed, **options):
        loader = hr.Loader(Rows(50), shuffle=True, seed=seed, **options)
        return [rows_of(loader), rows_of(loader)]

    first, second = epochs(1, batch_size=7, **anywhere)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert [first, second] == epochs(1, num_workers=0) != epochs(2, num_workers=0)


def test_without_a_seed_loaders_differ_whatever_the_global_seeds():
    def epoch():
        seed_generators(7)
        return rows_of(hr.Loader(Rows(50), shuffle=True, num_workers=0))

    assert epoch() != epoch()


@each(
    "workers",
    {
        "one": {"num_workers": 1},
        "three": {"num_workers": 3, "prefetch_factor": 1},
        "persistent": {"num_workers": 2, "persistent_workers": True},
    },
)
def test_augmentations_are_the_same_for_any_workers(workers):
    def epochs(**options):
        loader = hr.Loader(Noisy(12), 2, shuffle=True, seed=1, **options)
        return [list(loader), list(loader)]

    assert_same(epochs(**workers), epochs(num_workers=0))


@each("dataset", {"map": Noisy(12), "stream": Stream(Noisy(12))})
def test_augmentations_never_repeat(dataset):
    loader = hr.Loader(dataset, 2, num_workers=2, persistent_workers=True)
    noise = np.array([batch["noise"] for _ in range(2) for batch in loader])
    assert np.unique(noise).size == noise.size == 2 * 12 * 3


@each("dataset", {"map": Noisy(12), "stream": Stream(Noisy(12))})
def test_set_epoch_repeats_an_epoch(dataset, num_workers):
    loader = hr.Loader(dataset, 4, num_workers=num_workers, persistent_workers=True)
    epochs = [list(loader) for _ in range(3)]
    loader.set_epoch(1)
    assert_same([list(loader), list(loader)], epochs[1:])


def test_the_training_processes_generators_are_left_as_they_were(num_workers):
    seed_generators(7)
    expected = [draw() for _ in range(4)]
    seed_generators(7)
    assert [draw() for _ in hr.Loader(Noisy(4), shuffle=True, num_workers=num_workers)] == expected


@each("workers", {"processes": {}, "threads": {"threads": True}})
def test_a_dataset_can_learn_of_its_worker_and_epoch(workers):
    class Informed(Rows):
        def __getitem__(self, index):
            return hr.worker_info()

    loader = hr.Loader(Informed(6), None, num_workers=2, persistent_workers=True, **workers)
    for epoch in range(2):
        infos = list(loader)
        assert {info.id for info in infos} <= {0, 1}
        assert {(i.num_workers, i.rank, i.world_size, i.epoch) for i in infos} == {(2, 0, 1, epoch)}
    assert hr.worker_info() is None


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({"num_workers": 0}, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
        ({"threads": True}, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
        ({"num_workers": 2}, [[0, 2, 4, 6], [1, 3, 5, 7], [8], [9]]),
        ({"num_workers": 2, "last_batch": "drop"}, [[0, 2, 4, 6], [1, 3, 5, 7]]),
    ],
)
@each("stream", {"plain": Share(), "torch's": Stream(Rows(10))})
def test_a_stream_is_batched_by_each_worker_in_turn(stream, options, batches):
    assert as_lists(hr.Loader(stream, 4, **options)) == batches


def test_a_stream_without_a_length_can_be_listed():
    assert len(list(hr.Loader(Share(), num_workers=0))) == 10


def test_by_default_workers_do_the_work():
    loader = hr.Loader(Pids(8))
    assert 1 <= loader.num_workers <= len(os.sched_getaffinity(0))
    assert os.getpid() not in rows_of(loader)


def test_exceptions_arrive_in_turn_or_are_skipped(anywhere):
    raising = hr.Loader(Faulty(6, {3}), 2, **anywhere)
    assert as_lists(outcomes(raising)) == [[0, 1], ValueError, [4, 5]]
    skipping = hr.Loader(Faulty(6, {3}), 2, on_error="skip", **anywhere)
    assert as_lists(skipping) == [[0, 1], [2], [4, 5]]
    assert skipping.stats().skipped == [3]


def test_loading_imports_neither_torch_nor_pyarrow(tmp_path):
    script = """
        import sys
        import headrace as hr

        def imported(_=None):
            return [name for name in ("torch", "pyarrow") if name in sys.modules]

        list(hr.Loader([(1, None)], num_workers=0))
        loader = hr.Loader([1], num_workers=1, collate_fn=imported, multiprocessing_context="fork")
        print(list(loader), imported())
    """
    assert run_script(tmp_path, script) == "[[]] []\n"


def test_the_loader_works_where_torch_cannot_be_imported(tmp_path):
    script = """
        import sys

        sys.modules["torch"] = None

        import numpy as np
        import headrace as hr

        if __name__ == "__main__":
            samples = [{"x": np.full(20_000, row), "y": [row, None]} for row in range(4)]
            for method in ("fork", "spawn", "forkserver"):
                loader = hr.Loader(samples, 2, num_workers=1, multiprocessing_context=method)
                print([int(batch["x"].mean(1).sum() + batch["y"][0].sum()) for batch in loader])
            try:
                hr.DataLoader
            except ModuleNotFoundError as error:
                print(error)
    """
    *sums, complaint = run_script(tmp_path, script).splitlines()
    assert sums == ["[2, 10]"] * 3
    assert "needs torch" in complaint


def test_a_torch_without_the_dlpack_exchange_table_gives_the_same_batches(tmp_path):
    script = """
        import torch

        torch.multiprocessing.set_start_method("fork")
        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            del torch.Tensor.__dlpack_c_exchange_api__

        import headrace as hr

        x = torch.rand(6, 100, 200)
        parts = [x, x.mT, x[:, ::3, 5], x[:, 0, 0], x[:, :0], x > 0.5, x.bfloat16()]
        parts.append((x * 1j).conj())
        table = torch.utils.data.TensorDataset(*parts)
        for dataset in (table, torch.utils.data.TensorDataset(*parts[:-1]), list(table)):
            for workers in (0, 1):
                torch.testing.assert_close(
                    list(hr.DataLoader(dataset, 2, num_workers=workers)),
                    list(torch.utils.data.DataLoader(dataset, 2)),
                    rtol=0,
                    atol=0,
                )
        print(hasattr(torch.Tensor, "__dlpack_c_exchange_api__"))
    """
    assert run_script(tmp_path, script) == "False\n"


def test_a_path_is_refused_and_not_batched_as_characters(tmp_path):
    for path in ("train.parquet", tmp_path):
        with pytest.raises(TypeError, match="dataset is a path"):
            hr.Loader(path, 4)


def test_a_dict_is_a_dataset_only_if_its_keys_are_row_numbers():
    with pytest.raises(TypeError, match=r"a dict with the key 'x'.*hr.from_arrow"):
        hr.Loader({"x": np.zeros(4), "y": np.zeros(4)}, 2)
    assert [each.tolist() for each in hr.Loader({1: 6, 0: 5}, 2, num_workers=0)] == [[5, 6]]


@each(
    "case",
    {
        "fields": ({"collate_fn": {"ids": hr.Pad(0)}}, r"pass hr.collate\(fields\)"),
        "bucket": ({"bucket": hr.Bucket(len)}, "an array with a value for each row"),
    },
)
def test_an_argument_in_the_wrong_form_is_refused_with_the_right_form(case):
    with pytest.raises(TypeError, match=case[1]):
        hr.Loader([{"ids": [1]}], 2, **case[0])


def test_a_state_of_the_wrong_sort_is_refused_with_the_way_out():
    loader = hr.Loader(range(4), 2)
    with pytest.raises(hr.DataError, match=r"its keys are \['loader'\].*state_dict"):
        loader.load_state_dict({"loader": loader.state_dict()})
    with pytest.raises(hr.DataError, match="give it the same seed="):
        hr.DataLoader(range(4), 2).load_state_dict(loader.state_dict())
