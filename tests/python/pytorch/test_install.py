"""install() and uninstall()."""

import copy
import pickle

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader

import headrace as hr
from processes import Death, hearing, holdings, rows_of
from processes import Rows as MortalRows
from support import (
    Faulty,
    Noisy,
    Rows,
    Stream,
    assert_same,
    each,
    outcomes,
    run_script,
    seed_generators,
)


class Witness(Rows):
    def __getitem__(self, index):
        return hr.worker_info() is not None


def is_on_engine(loader):
    (answer,) = {bool(batch) for batch in loader}
    return answer


@pytest.fixture
def installed():
    hr.install()
    yield
    hr.uninstall()


def test_loaders_old_and_new_follow_install_and_uninstall(request):
    request.addfinalizer(hr.uninstall)
    old = DataLoader(Witness(2), num_workers=1)
    hr.uninstall()
    assert not is_on_engine(old)
    hr.install()
    hr.install()
    assert is_on_engine(old)
    assert is_on_engine(type("Subclass", (DataLoader,), {})(Witness(2), num_workers=1))
    running = iter(old)
    hr.uninstall()
    assert is_on_engine(running)
    assert not is_on_engine(old)
    assert is_on_engine(hr.DataLoader(Witness(2), num_workers=1))


@each(
    "options",
    {
        "shuffled": {"dataset": Noisy(11), "batch_size": 3, "shuffle": True},
        "unbatched": {"dataset": Noisy(5), "batch_size": None},
        "batch sampler": {"dataset": Noisy(9), "batch_sampler": BatchSampler([8, 1, 4], 2, False)},
        "stream": {"dataset": Stream(Noisy(11)), "batch_size": 3, "drop_last": True},
    },
)
@each(
    "workers",
    {
        "inline": {},
        "processes": {"num_workers": 2},
        "persistent": {"num_workers": 2, "persistent_workers": True},
    },
)
def test_the_batches_stay_the_same(request, options, workers):
    def epochs():
        seed_generators(3)
        loader = DataLoader(**options, **workers)
        return [list(loader), list(loader), torch.rand(1)]

    request.addfinalizer(hr.uninstall)
    theirs = epochs()
    hr.install()
    assert_same(epochs(), theirs)


@pytest.mark.usefixtures("installed")
class TestWhileInstalled:
    def test_a_dead_worker_is_replaced(self, tmp_path):
        loader = DataLoader(MortalRows(16, Death(tmp_path), at={5}), 4, num_workers=2)
        with hearing() as heard:
            assert rows_of(loader) == list(range(16))
        assert len(heard) == 1

    def test_an_exception_comes_in_its_turn(self):
        results = outcomes(DataLoader(Faulty(3, {1}), num_workers=1))
        assert list(map(type, results)) == [torch.Tensor, ValueError, torch.Tensor]

    def test_a_loader_that_has_run_can_be_pickled_and_copied(self):
        loader = DataLoader(Rows(4), 2, num_workers=1)
        first = iter(loader)
        for twin in (pickle.loads(pickle.dumps(loader)), copy.copy(loader), copy.deepcopy(loader)):
            assert rows_of(twin) == [0, 1, 2, 3]
        assert rows_of(first) == [0, 1, 2, 3]

    def test_workers_go_with_their_loader(self):
        before = holdings()
        loader = DataLoader(Witness(4), num_workers=2, persistent_workers=True)
        assert is_on_engine(loader)
        del loader
        assert holdings() == before

    def test_persistent_workers_that_were_stopped_start_again(self):
        loader = DataLoader(Rows(4), num_workers=1, persistent_workers=True)
        iter(loader)._shutdown_workers()
        assert rows_of(loader) == [0, 1, 2, 3]

    def test_a_loader_built_from_the_parts_of_ours_keeps_its_order(self):
        def ours():
            return hr.DataLoader(Noisy(20), 4, hr.Blocks(2, 6), seed=1)

        parts, whole = ours(), ours()
        rebuilt = DataLoader(parts.dataset, batch_sampler=parts.batch_sampler, num_workers=2)
        assert_same([list(rebuilt), list(rebuilt)], [list(whole), list(whole)])


@each("undo", {"installed": "", "uninstalled": "hr.uninstall()"})
def test_install_may_come_before_torch_is_imported(tmp_path, undo):
    source = f"""
        import sys
        import headrace as hr
        hr.install()
        hr.install()
        {undo}
        assert "torch" not in sys.modules
        from torch.utils.data import DataLoader
        print(type(iter(DataLoader([1]))).__module__.split(".")[0])
        hr.uninstall()
        print(type(iter(DataLoader([1]))).__module__.split(".")[0])
    """
    assert run_script(tmp_path, source).split() == ["torch" if undo else "headrace", "torch"]
