"""Sharing a stream out among ranks and workers, and the warning for one that is not shared out."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset

import headrace as hr
from processes import rows_of, run_epoch
from support import Rows, Stream, each, run_script, uneven_ranks

pytestmark = uneven_ranks

LOADERS = {"Loader": hr.Loader, "DataLoader": hr.DataLoader}


class Whole(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Shared(Whole):
    def __iter__(self):
        return hr.shard_iterable(self.items)


def test_outside_a_loader_the_share_is_everything():
    assert list(hr.shard_iterable(iter("abc"))) == ["a", "b", "c"]
    assert list(itertools.islice(hr.shard_iterable(itertools.count()), 2)) == [0, 1]


@each("make", LOADERS)
@each(
    "options",
    {
        "inline": {"num_workers": 0},
        "thread": {"num_workers": 1, "threads": True},
        "process": {"num_workers": 1},
        "processes": {"num_workers": 3},
        "persistent": {"num_workers": 2, "persistent_workers": True},
    },
)
def test_items_go_to_the_ranks_in_turn_and_then_to_their_workers(make, options):
    for rank in range(2):
        with make(Shared(range(23)), None, shard=(rank, 2), **options) as loader:
            assert list(loader) == list(loader) == list(range(rank, 23, 2))


def test_a_share_is_not_left_behind_in_the_training_process():
    for _ in hr.Loader(Shared(range(4)), num_workers=0, shard=(1, 2)):
        assert list(hr.shard_iterable(range(3))) == [0, 1, 2]


def test_the_rank_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert rows_of(hr.Loader(Shared(range(9)), num_workers=0, shard=True)) == [2, 5, 8]
    assert rows_of(hr.Loader(Shared(range(9)), num_workers=0)) == list(range(9))


def test_a_process_group_gives_the_rank_also_to_a_stream_that_takes_its_share_at_once(tmp_path):
    source = """
        import os, warnings, torch, torch.distributed as dist, headrace as hr

        class Eager(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(list(hr.shard_iterable(range(6))))

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        child = os.fork()
        store = f"file://{__file__}.store"
        dist.init_process_group("gloo", store, rank=int(child > 0), world_size=2)
        with warnings.catch_warnings(record=True) as heard:
            rows = list(hr.DataLoader(Eager(), None))
        whole = list(hr.DataLoader(Eager(), None, shard=False))
        dist.barrier()
        if not child:
            os._exit(0)
        os.wait()
        print(rows, whole, ["fall out of step" in str(each.message) for each in heard])
    """
    assert run_script(tmp_path, source) == "[1, 3, 5] [0, 1, 2, 3, 4, 5] [True]\n"


def test_in_the_loader_of_pytorch_the_workers_share_it(num_workers):
    loader = torch.utils.data.DataLoader(Shared(range(11)), None, num_workers=num_workers)
    assert list(loader) == list(range(11))


@each("make", LOADERS)
@pytest.mark.parametrize(("rows", "batch_size"), [(2, 4), (3, 1), (40, None), (40, 1), (40, 8)])
def test_a_stream_that_forgets_to_take_its_share_gets_one_warning(make, rows, batch_size):
    loader = make(Whole(range(rows)), batch_size, num_workers=2, collate_fn=np.atleast_1d)
    seen, [warning] = run_epoch(loader)
    assert len(seen) == 2 * rows
    assert "Each of the 2 workers yields the same items" in warning
    assert "shard_iterable" in warning


def test_a_shuffle_does_not_hide_that_the_workers_repeat_each_other():
    loader = hr.Loader(Whole(range(40)), 4, num_workers=3, shuffle=hr.Blocks(1, 16))
    assert len(run_epoch(loader)[1]) == 1


@each(
    "dataset",
    {
        "shared by the worker info": Stream(Rows(40)),
        "constant": Stream([7] * 40),
        "alike at first": Stream([0, 0, 1, 1, 2, 2, *range(3, 30)]),
        "each item twice": Shared([i // 2 for i in range(40)]),
        "empty": Whole([]),
    },
)
def test_there_is_no_false_alarm(dataset):
    assert run_epoch(hr.Loader(dataset, 1, num_workers=2))[1] == []


def test_one_worker_needs_no_share():
    assert run_epoch(hr.Loader(Whole(range(9)), 2, num_workers=1)) == (list(range(9)), [])


@each("make", LOADERS)
def test_several_threads_are_refused(make):
    with pytest.raises(ValueError, match="only one worker"):
        make(Shared(range(4)), num_workers=2, threads=True)
