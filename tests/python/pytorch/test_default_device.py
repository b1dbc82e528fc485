"""torch's default device. Without CUDA, making any tensor on "cuda" raises."""

import functools
import threading

import pyarrow as pa
import pytest
import torch
from torch.utils import data

import headrace as hr
from headrace._devices.current import default_device
from support import (
    Rows,
    assert_same,
    each,
    seed_generators,
)

with_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_loader = pytest.mark.parametrize(
    "make", [hr.DataLoader, functools.partial(hr.Loader, output="torch")], ids=["torch", "own"]
)


@pytest.fixture(params=["set meta", "with meta", "with cuda"])
def by_default(request):
    """Calls a function under a default device."""
    how, device = request.param.split()

    def call(function):
        if how == "with":
            with torch.device(device):
                return function()
        torch.set_default_device(device)
        try:
            return function()
        finally:
            torch.set_default_device(None)

    return call


TENSORS = data.TensorDataset(torch.arange(12, device="cpu"))
ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "seed": lambda: {"shuffle": True, "seed": 1},
    "replacement": lambda: {"sampler": data.RandomSampler(TENSORS, replacement=True)},
    "subset": lambda: {"sampler": data.SubsetRandomSampler(range(9))},
    "distributed": lambda: {"sampler": data.DistributedSampler(TENSORS, 2, 0)},
    "persistent": lambda: {"shuffle": True, "num_workers": 1, "persistent_workers": True},
}


@pytest.mark.filterwarnings("ignore:The DistributedSampler shuffles")
@each("order", ORDERS)
def test_a_default_device_changes_no_order_and_no_resume(order, by_default):
    def run():
        seed_generators(2)
        with hr.DataLoader(TENSORS, 2, **order()) as loader:
            first, batches = list(loader), iter(loader)
            next(batches)
            state = loader.state_dict()
        with hr.DataLoader(TENSORS, 2, **order()) as loader:
            loader.load_state_dict(state)
            return first, list(loader)

    assert_same(by_default(run), run())


@each_loader
def test_a_default_device_changes_no_table(make, by_default, anywhere):
    table = hr.from_arrow(pa.table({"x": range(8), "ids": [[1], [2, 3]] * 4}))

    def run():
        with make(table, 4, shuffle=True, seed=0, **anywhere) as loader:
            return list(loader)

    assert_same(by_default(run), run())


class Defaults(Rows):
    def __getitem__(self, index):
        return str(default_device())


@each_loader
def test_threads_inherit_the_default_device_and_forked_workers_do_not(make, anywhere, forking):
    with torch.device("meta"):
        seen = set(make(Defaults(4), None, **anywhere))
    is_forked = anywhere["num_workers"] and not anywhere.get("threads")
    assert seen == {"None" if is_forked else "meta"}
    assert default_device() is None


def test_a_forked_worker_can_set_its_own_default_device(by_default, forking):
    options = {"num_workers": 1, "worker_init_fn": lambda _: torch.set_default_device("cpu")}
    assert by_default(lambda: set(hr.DataLoader(Defaults(2), None, **options))) == {"cpu"}


def test_threads_inherit_the_current_device(monkeypatch):
    class Current(Rows):
        def __getitem__(self, index):
            return torch.cuda.current_device()

    local = threading.local()
    local.index = 3
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: getattr(local, "index", 0))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(local, "index", index))
    assert set(hr.Loader(Current(4), None, num_workers=2, threads=True)) == {3}


@with_cuda
def test_with_cuda_as_the_default_the_batches_are_where_pytorch_puts_them():
    def epoch(loader_type):
        generator = torch.Generator("cuda").manual_seed(1)
        return [(b.device, b.tolist()) for b in loader_type(Rows(9), 2, True, generator=generator)]

    with torch.device("cuda"):
        assert epoch(hr.DataLoader) == epoch(data.DataLoader)
