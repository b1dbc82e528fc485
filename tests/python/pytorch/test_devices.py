"""device=. The tests with `with_cuda` run only where CUDA exists."""

import collections
import dataclasses
import gc
import itertools
import os
import signal
import threading
import time
import types
import weakref
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils import _pytree as pytree
from torch.utils import data

import headrace as hr
from headrace._devices import copying
from support import (
    LARGE,
    Faulty,
    Filled,
    Noisy,
    Rows,
    Stream,
    as_lists,
    assert_same,
    draw,
    each,
    outcomes,
    seed_generators,
    wait_until,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:Sparse .* (beta|implicitly)"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
with_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
each_device = pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=with_cuda)])
# These two keep their values.
real_devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=with_cuda)])

Pair = collections.namedtuple("Pair", "left right")


def torch_loader(*arguments, **options):
    return hr.Loader(*arguments, output="torch", **options)


each_loader = pytest.mark.parametrize("make", [hr.DataLoader, torch_loader])


def copying_threads():
    return [thread for thread in threading.enumerate() if thread.name == "headrace-transfer"]


@pytest.fixture(autouse=True)
def _leaves_no_thread():
    yield
    if copying_threads():
        gc.collect()
    assert not copying_threads()


def delivered(batch, device):
    (result,) = hr.DataLoader([batch], None, collate_fn=lambda batch: batch, device=device)
    return result


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    x: torch.Tensor
    name: str = "record"


class Tagged(torch.Tensor):
    pass


class Frozen(Mapping):
    def __init__(self, items):
        self.inner = dict(items)

    def __getitem__(self, key):
        return self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Wrapping(Frozen, collections.abc.MutableMapping):
    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]


class Movable:
    def __init__(self, x):
        self.x = x

    def to(self, device):
        return Movable(self.x.to(device))


class Pinnable:
    def __init__(self, x):
        self.x = x

    def pin_memory(self):
        return Pinnable(self.x.pin_memory())


CONTAINERS = {
    "tensor": (lambda x: x, lambda b: b),
    "nested": (lambda x: {"a": [(1, x)]}, lambda b: b["a"][0][1]),
    "namedtuple": (lambda x: Pair("text", x), lambda b: b.right),
    "dataclass": (Record, lambda b: b.x),
    "namespace": (lambda x: types.SimpleNamespace(x=x), lambda b: b.x),
    "deque": (lambda x: collections.deque([x]), lambda b: b[0]),
    "defaultdict": (lambda x: collections.defaultdict(list, x=x), lambda b: b["x"]),
    "UserDict": (lambda x: collections.UserDict(x=x), lambda b: b["x"]),
    "Mapping": (lambda x: Frozen({"x": x}), lambda b: b["x"]),
    "MutableMapping": (lambda x: Wrapping({"x": x}), lambda b: b["x"]),
    "to": (Movable, lambda b: b.x),
    "pin_memory": (Pinnable, lambda b: b.x),
    "subclass": (lambda x: x.as_subclass(Tagged), lambda b: b),
    "coo": (lambda x: x.to_sparse(), lambda b: b),
    "csr": (lambda x: x.to_sparse_csr(), lambda b: b),
    "expanded": (lambda x: x[0].expand(3, 2), lambda b: b),
    "packed": (lambda x: pack_sequence([x[:1], x], enforce_sorted=False), lambda b: b.data),
}


@each_device
@each("case", CONTAINERS)
def test_each_kind_of_batch_arrives_on_the_device_and_its_source_is_unchanged(case, device):
    wrap, tensor_of = case
    source = wrap(torch.arange(6.0).view(3, 2))
    batch = delivered(source, device)
    theirs, ours = tensor_of(source), tensor_of(batch)
    assert (type(batch), type(ours)) == (type(source), type(theirs))
    assert (ours.device.type, theirs.device.type) == (device, "cpu")
    assert (ours.shape, ours.dtype, ours.layout) == (theirs.shape, theirs.dtype, theirs.layout)
    assert device == "meta" or torch.equal(ours.cpu().to_dense(), theirs.to_dense())


@each_device
def test_other_values_are_unchanged_and_a_tensor_that_comes_twice_is_copied_once(device):
    x, packed = torch.ones(2), pack_sequence([torch.ones(2)])
    others = ["text", b"bytes", None, np.ones(2), range(3), ["a", "b"], {1}, Movable, x.shape]
    image = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    *rest, first, second, packed, moved = delivered([*others, x, x, packed, image], device)
    assert all(ours is theirs for ours, theirs in zip(rest, others, strict=True))
    assert first is second
    assert packed.batch_sizes.is_cpu
    assert moved.stride() == image.stride()


def many_rows():
    kinds = itertools.cycle([torch.int64, torch.bfloat16, torch.bool])
    shapes = itertools.cycle([(3,), (0,), (), (2, 5)])
    return [{"x": (torch.rand(next(shapes)) * 9).to(next(kinds))} for _ in range(300)]


@each_device
def test_a_list_of_rows_takes_one_copy_for_each_dtype(device):
    rows = many_rows()
    batch, allocated = copying.Copier(torch.device(device)).copy(rows)
    assert len(allocated) == 3
    assert [(r["x"].shape, r["x"].dtype) for r in batch] == [
        (r["x"].shape, r["x"].dtype) for r in rows
    ]
    assert {row["x"].device.type for row in batch} == {device}


@real_devices
def test_joined_rows_keep_their_values_and_can_be_changed_apart(device):
    rows = [torch.rand(shape) for shape in [(3,), (0,), (), (2, 5)] * 10]
    parts = list(copying.Copier(torch.device(device))._copy_joined([], rows))
    assert_same([part.cpu() for part in parts], rows)
    loss = (parts[0] * torch.ones(3, device=device, requires_grad=True)).sum()
    parts[3].zero_()
    loss.backward()
    assert torch.equal(parts[0].cpu(), rows[0])


@each_device
@each("case", CONTAINERS)
def test_all_new_memory_is_listed_as_tensors_that_a_stream_can_record(case, device):
    wrap, tensor_of = case
    batch, allocated = copying.Copier(torch.device(device)).copy(wrap(torch.ones(3, 2)))
    tensor = tensor_of(batch)
    values = (
        tensor._values()
        if tensor.is_sparse
        else tensor.values()
        if tensor.is_sparse_csr
        else tensor
    )
    assert {(type(each), each.layout) for each in allocated} == {(torch.Tensor, torch.strided)}
    assert values.untyped_storage()._cdata in {each.untyped_storage()._cdata for each in allocated}


def test_the_cuda_calls_come_in_a_safe_order_and_on_the_right_threads(monkeypatch):
    """CUDA is imitated here, and the tensors go to the meta device."""
    calls = []

    def noting(name, result=None):
        def call(*arguments, **options):
            is_loop = threading.current_thread() is threading.main_thread()
            calls.append((name, "loop" if is_loop else "thread"))
            return result(*arguments, **options) if result else None

        return call

    class Imitated(copying.Copier):
        def __init__(self, device):
            super().__init__(device)
            self._is_cuda = True

    event = types.SimpleNamespace(record=noting("record"), synchronize=noting("synchronize"))
    stage = noting("stage", lambda tensor, pin_memory: pin_memory and tensor.clone())
    monkeypatch.setattr(copying, "Copier", Imitated)
    monkeypatch.setattr(copying, "_side_stream", lambda _device: "side")
    monkeypatch.setattr(torch, "empty_like", stage)
    monkeypatch.setattr(torch.Tensor, "record_stream", noting("record_stream"))
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: blocking and event)
    for name in ("set_device", "set_stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, noting(name))
    batches = iter(torch_loader(Rows(1), num_workers=0, device="meta"))
    assert calls == []
    assert [batch.is_meta for batch in batches] == [True]
    on_thread = ["set_device", "set_stream", "stage", "record", "synchronize"]
    on_loop = [("current_stream", "loop"), ("record_stream", "loop")]
    assert calls == [(name, "thread") for name in on_thread] + on_loop


@each_device
@each_loader
def test_tables_and_mixtures_arrive_on_the_device(make, device, anywhere):
    table = hr.from_arrow(pa.table({"x": range(8), "ids": [[1, 2]] * 8, "text": ["a"] * 8}))
    for dataset in (table, hr.mix({"a": table, "b": table})):
        with make(dataset, 4, seed=0, device=device, **anywhere) as loader:
            leaves = pytree.tree_leaves(list(loader))
        assert {each.device.type for each in leaves if torch.is_tensor(each)} == {device}
        assert leaves.count("a") == len(dataset)


@each_loader
@pytest.mark.parametrize(
    ("device", "error"),
    [("gpu", ValueError), ("cuda:99", ValueError), ("cpu:x", ValueError), ("xla", ValueError)]
    + [(each, TypeError) for each in (True, 1.5, ["cpu"])],
)
def test_a_bad_device_is_refused_when_the_loader_is_made(make, device, error):
    with pytest.raises(error, match="device="):
        make(Rows(4), device=device)


@pytest.mark.parametrize("output", ["numpy", "arrow"])
def test_a_device_needs_tensors(output):
    with pytest.raises(ValueError, match="needs output='torch'"):
        hr.Loader(hr.from_arrow({"x": np.arange(4)}), 2, output=output, device="cpu")


def test_a_device_attribute_of_the_programs_own_moves_nothing():
    loader = hr.DataLoader(Rows(2))
    assert loader.device is None
    loader.device = "meta"
    assert [batch.is_cpu for batch in loader] == [True, True]
    loader = hr.DataLoader(Rows(2), device="meta")
    assert "device='meta'" in repr(loader)
    with pytest.raises(ValueError, match="should not be set"):
        loader.device = "cpu"


class Probe:
    """A batch that calls `hook` with its rows when it is copied or pinned."""

    hook = None

    def __init__(self, rows):
        self.rows = rows

    def to(self, _device=None):
        Probe.hook(self.rows)
        return self

    pin_memory = to


@pytest.fixture(params=["device", "pin_memory"])
def probed(request, monkeypatch):
    """Makes a loader of Probes. pin_memory=True is made to take effect without an accelerator."""
    start = data.dataloader._BaseDataLoaderIter.__init__

    def start_pinning(self, loader):
        start(self, loader)
        self._pin_memory = True

    def make(dataset, hook, **options):
        monkeypatch.setattr(Probe, "hook", hook)
        if request.param == "device":
            return hr.DataLoader(dataset, collate_fn=Probe, device="meta", **options)
        monkeypatch.setattr(data.dataloader._BaseDataLoaderIter, "__init__", start_pinning)
        monkeypatch.setattr(copying, "pin_memory", lambda batch, _: batch.pin_memory())
        return hr.DataLoader(dataset, collate_fn=Probe, **options)

    return make


class Late(Rows):
    def __getitem__(self, index):
        time.sleep(0.01)
        return index


def test_each_batch_is_copied_once_and_off_the_loops_thread(probed, anywhere):
    seen = []
    loader = probed(Late(6), lambda rows: seen.append((*rows, threading.get_ident())), **anywhere)
    assert [batch.rows for batch in loader] == [[row] for row in range(6)]
    assert [row for row, _ in seen] == list(range(6))
    assert threading.get_ident() not in {thread for _, thread in seen}


@pytest.mark.parametrize("threads", [False, True])
def test_a_batch_that_comes_during_the_step_is_copied_then_and_no_later_one(probed, threads):
    seen = []
    loader = probed(Late(6), seen.extend, num_workers=1, threads=threads)
    for step, _ in enumerate(loader):
        wait_until(lambda: len(seen) >= min(step + 2, 6))  # noqa: B023
        assert seen == list(range(min(step + 2, 6)))
        assert loader.stats().batches == step + 1


@pytest.mark.filterwarnings("ignore:An iterable dataset is resumed")
@each("options", {"sampler": {"shuffle": True}, "ours": {"shuffle": True, "seed": 1}, "stream": {}})
def test_the_state_is_that_of_the_batches_received(probed, options):
    def make(hook):
        dataset = Rows(12) if options else Stream(Rows(12))
        return probed(dataset, hook, batch_size=2, num_workers=2, **options)

    seen = []
    loader = make(seen.append)
    batches = iter(loader)
    next(batches), next(batches)
    wait_until(lambda: len(seen) == 3)
    state, rest = loader.state_dict(), [batch.rows for batch in batches]
    resumed = make(seen.append)
    resumed.load_state_dict(state)
    assert [batch.rows for batch in resumed] == rest
    assert len(rest) == 4


@real_devices
@each("dataset", {"map": Noisy(10), "stream": Stream(Noisy(10))})
def test_no_random_number_differs_from_pytorchs(dataset, num_workers, device):
    def epochs(loader_type, **options):
        seed_generators(7)
        shuffle = isinstance(dataset, Noisy)
        loader = loader_type(dataset, 4, shuffle, num_workers=num_workers, **options)
        batches = [(batch, draw()) for _ in range(2) for batch in loader]
        return pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, batches)

    assert_same(epochs(hr.DataLoader, device=device), epochs(data.DataLoader))


def test_a_seeded_transform_stays_on_the_loops_thread():
    def noisy(batch):
        return {"noise": torch.rand(2), "thread": threading.get_ident()}

    def epoch(**options):
        seed_generators(3)
        table = hr.from_arrow({"x": np.arange(40)}).with_transform(noisy)
        loader = hr.DataLoader(table, 2, seed=1, num_workers=2, **options)
        return [(batch, time.sleep(0.002), draw()) for batch in loader]

    assert_same(epoch(device="cpu"), epoch())


def test_a_samples_error_comes_in_its_turn(anywhere):
    loader = hr.DataLoader(Faulty(5, {1, 4}), device="cpu", **anywhere)
    assert as_lists(outcomes(loader)) == [[0], ValueError, [2], [3], ValueError]


def test_an_error_of_the_copy_comes_in_its_turn(probed, anywhere):
    def fail(rows):
        if error := {1: LookupError, 3: StopIteration}.get(rows[0]):
            raise error

    kinds = list(map(type, outcomes(probed(Rows(5), fail, **anywhere))))
    assert kinds == [Probe, LookupError, Probe, RuntimeError, Probe]


def test_a_timeout_is_raised_and_loses_no_batch():
    class Gated(Rows):
        def __getitem__(self, index):
            assert index == 0 or gate.wait(30)
            return index

    gate = threading.Event()
    loader = hr.DataLoader(Gated(3), num_workers=1, threads=True, timeout=0.3, device="cpu")
    batches = iter(loader)
    assert next(batches) == 0
    with pytest.raises(hr.WorkerError, match="timed out"):
        next(batches)
    gate.set()
    assert list(batches) == [1, 2]


def test_ctrl_c_is_heard_during_a_copy_and_loses_no_batch(probed, anywhere):
    def interrupt(rows):
        if rows == [1]:
            assert is_waiting.wait(30)
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert is_heard.wait(30)

    is_waiting, is_heard = threading.Event(), threading.Event()
    loader = probed(Rows(3), interrupt, **anywhere)
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        is_waiting.set()
        next(batches)
    state = loader.state_dict()
    is_heard.set()
    assert [batch.rows for batch in batches] == [[1], [2]]
    resumed = probed(Rows(3), lambda rows: None, **anywhere)
    resumed.load_state_dict(state)
    assert [batch.rows for batch in resumed] == [[1], [2]]


@each_loader
def test_the_thread_and_the_slabs_go_after_an_epoch_a_break_and_close(make, anywhere):
    loader = make(Filled(12, LARGE), 2, device="meta", **anywhere)
    batches = iter(loader)
    assert not copying_threads()
    assert len(list(batches)) == 6
    assert not copying_threads()
    for _ in loader:
        assert len(copying_threads()) == 1
        break
    assert not copying_threads()
    batches = iter(loader)
    next(batches)
    loader.close()
    assert not copying_threads()
    with pytest.raises(Exception, match="closed"):
        next(batches)
    gone = weakref.ref(batches)
    del batches
    assert gone() is None
    wait_until(lambda: loader.stats().slab_bytes == 0)


@each("options", {"persistent": {"persistent_workers": True}, "unordered": {"in_order": False}})
def test_two_iterators_each_give_every_batch(options):
    with hr.DataLoader(Rows(30), num_workers=2, device="cpu", **options) as loader:
        first, second = zip(*zip(loader, loader, strict=True), strict=True)
    assert sorted(map(int, first)) == sorted(map(int, second)) == list(range(30))


def test_an_endless_stream_loses_no_batch_between_epochs():
    with hr.DataLoader(Stream(Rows(5)), num_workers=1, batches_per_epoch=3, device="cpu") as loader:
        assert [int(batch) for _ in range(4) for batch in loader] == [*range(5), *range(5), 0, 1]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_an_iterator_without_workers_goes_on_after_a_fork():
    batches = iter(hr.DataLoader(Rows(3), device="cpu"))
    next(batches)
    if (pid := os.fork()) == 0:
        try:
            os._exit(list(batches) != [1, 2])
        finally:
            os._exit(2)
    assert (os.waitpid(pid, 0)[1], list(batches)) == (0, [1, 2])


@with_cuda
@pytest.mark.parametrize("wrap", [lambda x: x, Movable, Pinnable], ids=["tensor", "to", "pin"])
@pytest.mark.parametrize("streams", [1, 3])
def test_every_byte_survives_a_slow_consumer_on_several_streams(streams, wrap, anywhere):
    """Each batch is freed long before the device reads it, while later ones are being copied."""
    options = {"collate_fn": lambda rows: wrap(torch.stack(rows)), "device": "cuda"}
    batches = iter(hr.DataLoader(Filled(400, 4 * LARGE), 4, **options, **anywhere))
    turns, bounds = itertools.cycle([torch.cuda.Stream() for _ in range(streams)]), []
    for stream in itertools.islice(turns, 100):
        with torch.cuda.stream(stream):
            batch = next(batches)
            torch.cuda._sleep(20_000_000)
            bounds.append(torch.stack(getattr(batch, "x", batch).aminmax(dim=1), 1))
            del batch
    assert list(batches) == []
    torch.cuda.synchronize()
    assert torch.cat(bounds).tolist() == [[row, row] for row in range(400)]


@with_cuda
def test_a_dataset_may_reuse_its_own_pinned_buffer():
    class Reusing(Rows):
        def __getitem__(self, index):
            return Movable(buffer.fill_(index))

    buffer = torch.empty(1 << 22).pin_memory()
    batches = list(hr.DataLoader(Reusing(20), None, device="cuda"))
    assert [batch.x.unique().tolist() for batch in batches] == [[row] for row in range(20)]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_cuda_without_an_index_is_the_current_device_of_each_epoch():
    loader = hr.DataLoader(Rows(4), num_workers=1, threads=True, device="cuda")
    for index in (1, 0):
        with torch.cuda.device(index):
            assert {batch.device.index for batch in loader} == {index}
