"""Sharing a stream out among ranks and workers, and the warning for one that is not shared out."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset
from torch.utils.data.datapipes.iter import IterableWrapper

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


class Mapped(Whole):
    """Every worker yields all of the items."""

    def __init__(self, items, make, shuffles=False):
        super().__init__(items)
        self.make, self.shuffles = make, shuffles

    def __iter__(self):
        items = list(self.items)
        return map(self.make, random.sample(items, len(items)) if self.shuffles else items)


@each(
    "dataset",
    {
        "shuffled": Mapped(range(200), int, shuffles=True),
        "augmented": Mapped(range(200), lambda row: {"id": row, "x": torch.rand(3)}),
        "both": Mapped(range(200), lambda row: (torch.rand(3), str(row)), shuffles=True),
        "nothing but noise": Mapped(range(200), lambda row: row + random.random()),
    },
)
def test_shuffling_or_augmenting_does_not_hide_the_repeats_and_the_warning_comes_once(dataset):
    loader = hr.DataLoader(dataset, 4, num_workers=2, collate_fn=lambda _: [0])
    heard = [run_epoch(loader)[1] for _ in range(2)]
    assert [len(each) for each in heard] == [1, 0]


def test_the_warning_does_not_wait_for_the_end_of_a_long_stream():
    loader = hr.DataLoader(Mapped(range(400), int, shuffles=True), 4, num_workers=2)
    assert len(run_epoch(itertools.islice(loader, 140))[1]) == 1


class Numbered(Whole):
    """Each worker has a file of its own, and numbers its lines."""

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        return enumerate(map(float, self.items[info.id :: info.num_workers]))


def test_shares_that_have_a_field_in_common_are_no_repeats():
    loader = hr.DataLoader(Numbered(range(200)), 4, num_workers=2, collate_fn=lambda _: [0])
    assert run_epoch(loader)[1] == []


def test_the_worker_info_of_a_stream_can_be_compared_and_sent_back():
    dataset = Mapped([0], lambda _: (hr.worker_info(), repr(torch.utils.data.get_worker_info())))
    ((info, text),) = hr.DataLoader(dataset, None, num_workers=1, collate_fn=tuple)
    assert (info.id, info.num_workers, "num_workers=1" in text) == (0, 1, True)


def test_the_loader_gives_a_stream_one_worker_unless_it_is_told_otherwise():
    assert run_epoch(hr.Loader(Whole(range(9)), 2)) == (list(range(9)), [])


@each("make", LOADERS)
def test_shard_is_refused_for_a_stream_that_would_give_each_rank_every_row(make, num_workers):
    for dataset in (Whole(range(8)), Stream(Rows(8))):
        with pytest.raises(hr.DataError, match="does not shard itself"):
            next(iter(make(dataset, 2, shard=(0, 2), num_workers=num_workers)))


class ByRank(Whole):
    def __init__(self, items, rank):
        super().__init__(items)
        self.rank = rank

    def __iter__(self):
        return iter(self.items[self.rank :: 2])


def test_a_stream_may_shard_itself_by_other_means():
    by_info = Mapped([0], lambda _: hr.worker_info().rank)
    pipe = IterableWrapper(range(4)).sharding_filter()
    for dataset, rows in ((ByRank(range(4), 1), [1, 3]), (by_info, [1]), (pipe, [1, 3])):
        assert rows_of(hr.DataLoader(dataset, shard=(1, 2), num_workers=1)) == rows


@pytest.mark.parametrize(("batches_per_epoch", "warnings"), [(None, 1), (3, 0)])
def test_ranks_that_may_fall_out_of_step_are_warned_once(batches_per_epoch, warnings):
    loader = hr.DataLoader(Shared(range(9)), 2, shard=(0, 2), batches_per_epoch=batches_per_epoch)
    heard = run_epoch(loader)[1] + run_epoch(loader)[1]
    assert ["fall out of step" in each for each in heard] == [True] * warnings


def test_a_shuffled_datapipe_has_pytorchs_rows_also_where_two_epochs_have_one_seed():
    def epochs(kind):
        pipe = IterableWrapper(range(12)).shuffle(buffer_size=5).sharding_filter()
        loader = kind(pipe, shuffle=True, num_workers=2, persistent_workers=True)
        return [torch.manual_seed(seed) and rows_of(loader) for seed in (1, 1, 2, 2)]

    assert epochs(hr.DataLoader) == epochs(torch.utils.data.DataLoader)
