"""Default collation makes what torch's default_collate makes, and refuses what it refuses."""

import collections
import enum
import types

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map

import headrace as hr
from support import LARGE, TORCH_DTYPES, assert_same, each, random_tensor

NUMPY_DTYPES = [np.dtype(code) for code in "?BHILbhilefdFD"]

VIEWS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, 2),
    "stepped": lambda x: x[:, ::2, 1::3],
    "offset": lambda x: x[1:],
    "column": lambda x: x[:, 0, 0],
    "element": lambda x: x[1, 1, 1, ...],
    "empty": lambda x: x[:, :0],
    "new axis": lambda x: x[:, None],
}

Point = collections.namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


class Tagged(torch.Tensor):
    pass


class Box:
    def __init__(self, value):
        self.value = value


def random_array(dtype, shape, seed):
    return random_tensor(torch.from_numpy(np.empty(0, dtype)).dtype, shape, seed).numpy()


def collated(samples, **options):
    (batch,) = hr.DataLoader(samples, len(samples), **options)
    return batch


def assert_collated_as_by_torch(groups, **options):
    """Each group of samples is a batch."""
    dataset = [sample for group in groups for sample in group]
    rows = iter(range(len(dataset)))
    batches = [[next(rows) for _ in group] for group in groups]
    loader = hr.DataLoader(dataset, batch_sampler=batches, **options)
    assert_same(list(loader), [data.default_collate(group) for group in groups], "batches")


# A schema is a strategy for samples that have one structure, and so can share a batch.


@st.composite
def array_schemas(draw):
    make, dtypes = draw(
        st.sampled_from([(random_tensor, TORCH_DTYPES), (random_array, NUMPY_DTYPES)])
    )
    dtype, view = draw(st.sampled_from(dtypes)), draw(st.sampled_from(list(VIEWS.values())))
    shape = draw(st.sampled_from([(2, 2, 2), (3, 4, 5), (5, 33, 70)]))
    return st.integers(0, 999).map(lambda seed: view(make(dtype, shape, seed)))


SCALAR_SCHEMAS = st.sampled_from(
    [
        st.booleans(),
        st.integers(-(2**63), 2**63 - 1),
        st.floats(),
        st.text(max_size=3),
        st.binary(max_size=3),
        st.integers(-128, 127).map(np.int8),
        st.integers(0, 2**40).map(np.int64),
        st.floats(width=32, allow_nan=False).map(np.float32),
        st.floats(allow_nan=False).map(np.float64),
        st.booleans().map(np.bool_),
        st.one_of(st.integers(0, 9), st.booleans(), st.floats(0, 9)),
    ]
)


def container_schemas(schemas):
    sequences = st.lists(schemas, max_size=3).map(lambda parts: st.tuples(*parts))
    keys = st.one_of(st.text("abc", max_size=2), st.integers(0, 3))
    mappings = st.dictionaries(keys, schemas, max_size=3).map(st.fixed_dictionaries)
    return st.one_of(
        sequences,
        sequences.map(lambda schema: schema.map(list)),
        sequences.map(lambda schema: schema.map(collections.deque)),
        st.tuples(schemas, schemas).map(lambda parts: st.builds(Point, *parts)),
        mappings,
        mappings.map(lambda schema: schema.map(collections.OrderedDict)),
        mappings.map(lambda schema: schema.map(collections.UserDict)),
    )


SCHEMAS = st.recursive(st.one_of(array_schemas(), SCALAR_SCHEMAS), container_schemas, max_leaves=6)
GROUPS = SCHEMAS.flatmap(lambda schema: st.lists(schema, min_size=1, max_size=4))
QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@settings(QUICK, max_examples=200)
@given(GROUPS)
def test_nested_samples_are_collated_as_by_torch(samples):
    assert_collated_as_by_torch([samples])


@settings(QUICK, max_examples=30)
@given(st.lists(GROUPS, min_size=4, max_size=8))
def test_nested_samples_are_collated_in_a_worker_as_by_torch(groups):
    assert_collated_as_by_torch(groups, num_workers=1)


@pytest.mark.parametrize("shape", [(3, 4, 5), (9, 40, 70)], ids=["small", "large"])
@each("kind", {"tensor": (random_tensor, TORCH_DTYPES), "array": (random_array, NUMPY_DTYPES)})
def test_every_dtype_is_stacked_from_every_stride(kind, shape, anywhere):
    make, dtypes = kind
    wholes = [[make(dtype, shape, seed) for seed in range(3)] for dtype in dtypes]
    groups = [list(map(view, group)) for group in wholes for view in VIEWS.values()]
    assert_collated_as_by_torch(groups, **anywhere)


SQUARE = torch.arange(9.0).reshape(3, 3)
COMPLEX = SQUARE * (1 + 2j)
ODD_GROUPS = {
    "mixed strides": [SQUARE, SQUARE.T, SQUARE[:1].expand(3, 3), SQUARE],
    "broadcast": [SQUARE[0].expand(4000, 3)] * 2,
    "overlapping windows": [torch.arange(9).unfold(0, 4, 1)] * 2,
    "conjugate": [COMPLEX, COMPLEX.conj()],
    "negated": [COMPLEX.conj().imag, SQUARE],
    "many dimensions": [torch.ones([1] * 40 + [2])] * 2,
    "subclass": [SQUARE.as_subclass(Tagged)] * 2,
    "frozen parameter": [torch.nn.Parameter(SQUARE, requires_grad=False)] * 2,
    "mixed dtypes": [SQUARE.long(), SQUARE + 0.5, SQUARE.double()],
    "mixed array dtypes": [np.int32([1]), np.float32([1.5])],
    "array, then tensor": [SQUARE.numpy(), SQUARE],
    "unaligned array": [np.frombuffer(bytearray(range(33)), np.int64, offset=1)] * 2,
    "array subclass": [np.ma.masked_array([1, 2])] * 2,
    "int, then float": [1, 2.5],
    "float, then int": [2.5, 1],
    "bool, then int": [True, 2],
    "mixed scalars": [np.float32(1.5), np.int64(2), 3],
    "numpy scalars": [[dtype.type(1) for dtype in NUMPY_DTYPES if dtype != np.uint64]] * 2,
    "numpy strings": [np.str_("a"), np.str_("b")],
    "enum": [Colour.RED, Colour.BLUE],
    "str, then anything": ["a", None, 3],
    "strings in tuples": [("a", [b"b"], {"c": "d"})] * 2,
    "tuple, then list": [(1, 2), [3, 4]],
    "namedtuple, then tuple": [Point(1, 2), (3, 4)],
    "keys in another order": [{"a": 1, "b": 2}, {"b": 3, "a": 4, "extra": 5}],
    "defaultdict": [collections.defaultdict(int, a=1), collections.defaultdict(int)],
    "range": [range(3), range(1, 4)],
    "size": [SQUARE.shape] * 2,
    "bytearray": [bytearray(b"ab")] * 2,
    "empty containers": [({}, [], ())] * 2,
    "wide": [list(range(500))] * 2,
}


@each("samples", ODD_GROUPS)
def test_odd_samples_are_collated_as_by_torch(samples, num_workers):
    assert_collated_as_by_torch([samples], num_workers=num_workers)


def test_a_large_tensor_deep_in_containers_is_collated(num_workers):
    sample = torch.rand(LARGE)
    for depth in range(40):
        sample = {"inner": sample} if depth % 2 else [sample]
    assert_collated_as_by_torch([[sample, sample]], num_workers=num_workers)


def test_a_read_only_mapping_keeps_its_type():
    assert_collated_as_by_torch([[types.MappingProxyType({"a": 1})] * 2])


@each(
    "samples",
    {
        "shapes": [torch.ones(2), torch.ones(3)],
        "dimensions": [torch.ones(2), torch.ones(2, 1)],
        "array shapes": [np.ones((2, 3)), np.ones((3, 2))],
        "lengths": [(1, 2), (1,)],
        "missing key": [{"a": 1}, {"b": 1}],
        "None": [None, None],
        "None inside": [{"a": 1}, {"a": None}],
        "tensor, then array": [torch.ones(2), np.ones(2)],
        "object": [Box(1), Box(2)],
        "set": [{1}, {2}],
        "complex": [1j, 2j],
        "huge int": [1, 2**70],
        "array of strings": [np.array(["a"])] * 2,
        "array of dates": [np.array([0], "datetime64[s]")] * 2,
        "swapped bytes": [np.ones(2, ">f4")] * 2,
        "sparse": [SQUARE.to_sparse()] * 2,
    },
)
def test_what_torch_cannot_collate_raises_torchs_error(samples, num_workers):
    with pytest.raises((TypeError, ValueError, KeyError, RuntimeError)) as theirs:
        data.default_collate(samples)
    with pytest.raises(theirs.type) as ours:
        collated(samples, num_workers=num_workers)
    assert str(theirs.value) in str(ours.value)


def test_arrays_with_negative_strides_are_stacked(num_workers):
    flipped = [np.arange(6).reshape(2, 3)[::-1, ::-1]] * 2
    assert_same(collated(flipped, num_workers=num_workers), torch.from_numpy(np.stack(flipped)))


def test_gradients_flow_back_through_collation_without_workers():
    weight = torch.ones(3, requires_grad=True)
    collated([weight * 2, weight * 3]).sum().backward()
    assert weight.grad.tolist() == [5, 5, 5]


def test_images_that_are_channels_last_are_batched_with_torchs_strides(num_workers):
    images = [torch.rand(4, 5, 3).permute(2, 0, 1)] * 2
    (theirs,) = data.DataLoader(images, 2, num_workers=num_workers)
    assert collated(images, num_workers=num_workers).stride() == theirs.stride()


def test_without_a_batch_size_samples_are_converted_as_by_torch(anywhere):
    samples = [np.arange(3), np.float32(1), (1, "a", np.ones(2)), Point(np.ones(1), 2.5), None]
    samples += [{"a": (SQUARE.T,)}, np.array(["text"]), torch.rand(LARGE)]
    loader = hr.DataLoader(samples, batch_size=None, **anywhere)
    assert_same(list(loader), [data.default_convert(sample) for sample in samples])


def keep_apart(batch, *, collate_fn_map):
    return list(batch)


def unbox(batch, *, collate_fn_map):
    return data.default_collate([box.value for box in batch])


@pytest.mark.parametrize(
    "kind", [torch.Tensor, np.ndarray, np.float32, int, bool, float, str, list]
)
@pytest.mark.usefixtures("forking")
def test_default_collate_fn_map_can_be_overridden(kind, num_workers, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, kind, keep_apart)
    sample = (torch.rand(LARGE), np.ones(2), np.float32(1), np.float64(1), 1, True, 1.5, "a", [1])
    assert_collated_as_by_torch([[sample] * 2], num_workers=num_workers)


@pytest.mark.usefixtures("forking")
def test_default_collate_fn_map_can_learn_new_types(anywhere, monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, Box, unbox)
    monkeypatch.setitem(default_collate_fn_map, type(None), keep_apart)
    sample = {"box": Box(torch.rand(LARGE)), "nothing": None, "plain": torch.rand(LARGE)}
    assert_collated_as_by_torch([[sample] * 2], **anywhere)


@pytest.mark.usefixtures("forking")
def test_an_edit_of_default_collate_fn_map_counts_from_the_next_epoch(num_workers, monkeypatch):
    loader = hr.DataLoader(data.TensorDataset(SQUARE), 3, num_workers=num_workers)
    assert_same(list(loader), [[SQUARE]])
    monkeypatch.setitem(default_collate_fn_map, torch.Tensor, keep_apart)
    assert_same(list(loader), [[list(SQUARE)]])


def test_loading_leaves_default_collate_fn_map_alone(anywhere):
    before = dict(default_collate_fn_map)
    collated([Point(SQUARE, 1)] * 2, **anywhere)
    assert default_collate_fn_map == before
