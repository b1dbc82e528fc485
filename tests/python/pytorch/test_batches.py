"""Any batch arrives intact, and its tensors behave as ordinary ones."""

import copy
import dataclasses
import gc
import io
import multiprocessing
import os
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data

import headrace as hr
from support import (
    LARGE,
    SMALL,
    TORCH_DTYPES,
    Filled,
    Rows,
    assert_same,
    each,
    random_tensor,
    unchanged,
)

either_size = pytest.mark.parametrize("width", [SMALL, LARGE], ids=["small", "large"])


@dataclasses.dataclass
class Graph:
    nodes: torch.Tensor
    edges: np.ndarray
    name: str


class Tagged(torch.Tensor):
    pass


def delivered(batch, num_workers=1):
    """What the training loop gets if a collate_fn returns `batch`."""
    (received,) = hr.DataLoader(Rows(1), collate_fn=lambda _: batch, num_workers=num_workers)
    return received


def filled(index, width, batch_size=2):
    rows = range(index * batch_size, (index + 1) * batch_size)
    return torch.stack([torch.full((width,), float(row)) for row in rows])


def assert_whole_epoch(batches, width):
    assert_same(batches, [filled(index, width) for index in range(len(batches))])


MATRIX = torch.arange(200.0 * 300).reshape(200, 300)
BATCHES = {
    "nothing": lambda: None,
    "builtins": lambda: (1, 2.5, 3j, "é", b"\0" * 100_000, bytearray(b"ab"), {4}, range(3), ...),
    "views": lambda: [MATRIX.T, MATRIX[::2, 1::7], MATRIX[3], MATRIX[3, 4], MATRIX[:0]],
    "broadcast": lambda: MATRIX[0].expand(50, 300),
    "dtypes": lambda: [MATRIX.bfloat16(), MATRIX > 9, MATRIX.to(torch.float8_e5m2)],
    "lazy views": lambda: [(MATRIX * 1j).conj(), (MATRIX * 1j).conj().imag],
    "sparse": lambda: [MATRIX.triu().to_sparse(), MATRIX.triu().to_sparse_csr()],
    "empty sparse": lambda: torch.zeros(3, 3).to_sparse(),
    "nested": lambda: torch.nested.nested_tensor([MATRIX[:2], MATRIX[:5]]),
    "jagged": lambda: torch.nested.nested_tensor([MATRIX[:2], MATRIX[:5]], layout=torch.jagged),
    "quantized": lambda: torch.quantize_per_tensor(MATRIX, 500.0, 0, torch.quint8),
    "quantized slice": lambda: torch.quantize_per_tensor(MATRIX, 500.0, 0, torch.qint8)[7],
    "subclass": lambda: [MATRIX.as_subclass(Tagged), MATRIX.as_subclass(Tagged)[5]],
    "parameter": lambda: torch.nn.Parameter(MATRIX),
    "frozen parameter": lambda: torch.nn.Parameter(MATRIX[3], requires_grad=False),
    "leaf": lambda: MATRIX.clone().requires_grad_(),
    "packed sequence": lambda: torch.nn.utils.rnn.pack_sequence([MATRIX[:5], MATRIX[:2]]),
    "named result": lambda: MATRIX.max(0),
    "arrays": lambda: [MATRIX.numpy(), MATRIX.numpy().T, MATRIX.numpy()[::-1, ::-2], np.array(1)],
    "odd arrays": lambda: [
        np.array(["a", "bc"]),
        np.array([None, [1]], object),
        np.arange(9000).astype("datetime64[s]"),
        np.ones(9000, [("a", "i2"), ("b", "f8")]),
        np.arange(9000, dtype=">i4"),
        np.ones(3, np.longdouble),
        np.ma.masked_equal([1, 2], 2),
    ],
    "many tensors": lambda: list(torch.arange(3000)),
    "huge": lambda: torch.arange(5_000_000),
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, of its prototypes
@each("make", BATCHES)
def test_whatever_a_collate_fn_returns_arrives_intact(make):
    batch = make()
    assert_same(delivered(batch), batch)


def test_tensors_of_every_dtype_reach_a_spawned_worker_and_come_back():
    sample = []
    for dtype in TORCH_DTYPES:
        tensor = random_tensor(dtype, (8, 3), seed=0)
        tagged = tensor.as_subclass(Tagged)
        sample += [tensor, tensor.clone().share_memory_(), tagged, tagged[1]]
    options = {"collate_fn": unchanged, "num_workers": 1, "multiprocessing_context": "spawn"}
    assert_same(list(hr.DataLoader([sample], **options)), [[sample]])


@pytest.mark.parametrize("mode", ["RGB", "P", "1", "F"])
def test_images_arrive_intact(mode):
    pixels = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    images = [Image.fromarray(pixels).convert(mode), Image.new(mode, (1, 1))]
    assert list(hr.DataLoader(images, 2, collate_fn=unchanged, num_workers=1)) == [images]


def test_a_users_class_arrives_intact():
    graph = Graph(MATRIX, MATRIX.numpy().T, "grid")
    received = delivered(graph)
    assert type(received) is Graph
    assert_same(vars(received), vars(graph))


def test_a_local_class_and_a_lambda_arrive():
    class Local:
        def __init__(self):
            self.double = lambda x: 2 * x

    received = delivered(Local())
    assert type(received) is Local
    assert received.double(4) == 8


def test_an_object_that_a_batch_holds_twice_stays_one():
    batch = {"input": MATRIX, "target": MATRIX}
    batch["itself"] = batch
    received = delivered(batch)
    assert received["input"] is received["target"]
    assert received["itself"] is received


def test_a_channels_last_batch_stays_so():
    batch = torch.rand(4, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    assert delivered(batch).stride() == batch.stride()


def test_without_workers_a_batch_is_handed_over_as_it_is():
    batch = Graph(MATRIX, np.ones(1), "grid")
    assert delivered(batch, num_workers=0) is batch


def test_a_collate_fn_may_reuse_its_buffer():
    buffer = torch.empty(2, LARGE)
    options = {"collate_fn": lambda rows: torch.stack(rows, out=buffer), "num_workers": 2}
    assert_whole_epoch(list(hr.DataLoader(Filled(24, LARGE), 2, **options)), LARGE)


def test_a_collate_fn_may_keep_what_default_collate_gave_it():
    kept = []

    def with_the_first(samples):
        kept.append(data.default_collate(samples))
        return kept[0], kept[-1]

    loader = hr.DataLoader(Filled(24, LARGE), 2, collate_fn=with_the_first, num_workers=1)
    for index, batch in enumerate(loader):
        assert_same(batch, (filled(0, LARGE), filled(index, LARGE)))


def test_batches_may_grow_and_shrink(anywhere):
    rows = [torch.arange(size) for size in [10, 200_000, 0, 5000, 900_000, 1, 70_000] * 2]
    for row, batch in zip(rows, hr.DataLoader(rows, **anywhere), strict=True):
        assert_same(batch, row[None])


@either_size
def test_writing_to_a_batch_changes_nothing_else(width, anywhere):
    rows = torch.ones(12, width)
    loader = hr.DataLoader(data.TensorDataset(rows, rows), 2, **anywhere)
    for _ in range(2):
        for written, other in loader:
            written.mul_(3).numpy()[0] += 1
            assert written.unique().tolist() == [3, 4]
            assert other.unique().tolist() == [1]
    assert rows.unique().tolist() == [1]


@either_size
def test_a_batch_is_contiguous_and_aligned_as_torchs(width, anywhere):
    sample = (torch.ones(3, dtype=torch.uint8), torch.ones(width + 1), torch.ones(width + 3))
    for part in next(iter(hr.DataLoader([sample] * 3, 3, **anywhere))):
        assert (part.is_contiguous(), part.storage_offset(), part.data_ptr() % 64) == (True, 0, 0)


@either_size
def test_a_batch_takes_gradients(width, anywhere):
    batch = next(iter(hr.DataLoader(Filled(2, width), 2, **anywhere))).requires_grad_()
    batch.square().sum().backward()
    assert_same(batch.grad, 2 * filled(0, width))


def test_a_graph_keeps_its_batches_until_backward(anywhere):
    weight = torch.ones(LARGE, requires_grad=True)
    loss = sum((batch * weight).sum() for batch in hr.DataLoader(Filled(40, LARGE), 2, **anywhere))
    loss.backward()
    assert weight.grad.unique().tolist() == [sum(range(40))]


@either_size
def test_saving_a_tensor_writes_only_its_own_bytes(width, anywhere):
    dataset = [(row, torch.ones(4 * LARGE)) for row in filled(0, width)]
    batch, _ = next(iter(hr.DataLoader(dataset, 2, **anywhere)))
    torch.save(batch, file := io.BytesIO())
    assert file.tell() < batch.nbytes + 4096
    assert_same(torch.load(io.BytesIO(file.getvalue())), filled(0, width))


@either_size
def test_a_batch_can_be_pickled_copied_and_shared(width, anywhere):
    batch = next(iter(hr.DataLoader(Filled(2, width), 2, **anywhere)))
    assert_same(pickle.loads(pickle.dumps(batch)), filled(0, width))
    assert_same(copy.deepcopy(batch), filled(0, width))
    assert batch.share_memory_().is_shared()
    assert_same(batch, filled(0, width))


@either_size
def test_batches_can_be_kept_for_ever(width, anywhere):
    loader = hr.DataLoader(Filled(60, width), 2, **anywhere)
    epochs = [list(loader) for _ in range(3)]
    loader.close()
    del loader
    gc.collect()
    for batches in epochs:
        assert len(batches) == 30
        assert_whole_epoch(batches, width)


@each(
    "keep",
    {
        "slice": lambda batch: batch[1, :5],
        "array": lambda batch: batch.numpy()[1, :5],
        "capsule": lambda batch: torch.from_dlpack(batch)[1, :5],
    },
)
def test_a_view_keeps_its_part_of_a_batch(keep, anywhere):
    views = [keep(batch) for batch in hr.DataLoader(Filled(40, LARGE), 2, **anywhere)]
    assert [view.tolist() for view in views] == [[row] * 5 for row in range(1, 40, 2)]


def test_kept_batches_cost_no_descriptors(anywhere):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    batches = iter(hr.DataLoader(Filled(400, LARGE), **anywhere))
    kept = [next(batches) for _ in range(300)]
    assert len(os.listdir("/proc/self/fd")) - before < len(kept) / 10


def test_a_forked_childs_copy_of_a_batch_is_never_overwritten(anywhere):
    context = multiprocessing.get_context("fork")
    has_moved_on, verdict = context.Event(), context.SimpleQueue()
    batches = iter(hr.DataLoader(Filled(60, LARGE), 2, **anywhere))
    held = [next(batches)]

    def look_later():
        has_moved_on.wait()
        verdict.put(np.unique(held[0].numpy()).tolist())

    child = context.Process(target=look_later, daemon=True)
    child.start()
    held.clear()
    assert sum(1 for _ in batches) == 29
    has_moved_on.set()
    child.join()
    assert child.exitcode == 0
    assert verdict.get() == [0, 1]


def test_one_loaders_batches_can_be_anothers_dataset(anywhere):
    cached = list(hr.DataLoader(Filled(12, LARGE), 2, **anywhere))
    assert_whole_epoch(list(hr.DataLoader(cached, batch_size=None, num_workers=2)), LARGE)
    assert_whole_epoch(cached, LARGE)
