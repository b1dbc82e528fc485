"""Comparisons and datasets for all of the tests. They are importable, so spawned workers work."""

import os
import random
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

SMALL = 8  # floats in a row, whose batches are copied out of the loader's memory
LARGE = 16384  # floats in a row, whose batches are views of it

TORCH_DTYPES = [
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16),
    *(torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
]


def _bytes_of(tensor):
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    return torch.empty(plain.shape, dtype=plain.dtype).copy_(plain).reshape(-1).view(torch.uint8)


def _assert_same_tensors(a, b, where):
    assert (a.dtype, a.layout, a.device) == (b.dtype, b.layout, b.device), where
    assert (a.requires_grad, a.is_nested) == (b.requires_grad, b.is_nested), where
    if a.is_nested:
        assert_same(a.unbind(), b.unbind(), where)
    elif a.layout != torch.strided:
        assert_same(a.to_dense(), b.to_dense(), where)
    elif a.is_quantized:
        assert_same(a.dequantize(), b.dequantize(), where)
    else:
        assert a.shape == b.shape, where
        is_equal = torch.equal(_bytes_of(a), _bytes_of(b))
        assert is_equal, f"{where}: {a} != {b}"


def _assert_same_arrays(a, b, where):
    assert (a.dtype, a.shape) == (b.dtype, b.shape), where
    if a.dtype.hasobject:
        assert_same(a.tolist(), b.tolist(), where)
    else:
        np.testing.assert_array_equal(a, b, where)


def assert_same(a, b, where="batch"):
    """The same types, keys, dtypes, shapes and values all the way down; tensors bit for bit."""
    assert type(a) is type(b), where
    if isinstance(a, torch.Tensor):
        _assert_same_tensors(a, b, where)
    elif isinstance(a, np.ndarray | np.generic):
        _assert_same_arrays(a, b, where)
    elif isinstance(a, Mapping):
        assert list(a) == list(b), where
        for key in a:
            assert_same(a[key], b[key], f"{where}[{key!r}]")
    elif isinstance(a, Sequence) and not isinstance(a, str | bytes):
        assert len(a) == len(b), where
        for i, (ours, theirs) in enumerate(zip(a, b, strict=True)):
            assert_same(ours, theirs, f"{where}[{i}]")
    else:
        assert a == b or (a != a and b != b), where


def random_tensor(dtype, shape, seed):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) * 100
    if dtype == torch.bool:
        return values > 50
    return (values * (1 + 2j) if dtype.is_complex else values).to(dtype)


def seed_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def draw():
    """One number from each of the global generators."""
    return random.random(), np.random.random(), torch.rand(()).item()


def outcomes(batches):
    """An epoch's batches, with the exception in the place of each that failed."""
    iterator, results = iter(batches), []
    while len(results) < 1000:
        try:
            results.append(next(iterator))
        except StopIteration:
            return results
        except Exception as error:
            results.append(error)
    raise AssertionError(f"the epoch does not end; its last outcome is {results[-1]!r}")


def as_lists(results):
    """Outcomes that can be compared with ==: batches of numbers, and types of exceptions."""
    return [type(each) if isinstance(each, Exception) else each.tolist() for each in results]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


def run_script(folder, source):
    """What a program prints, in an interpreter of its own that must exit cleanly."""
    path = folder / "script.py"
    path.write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


# For tests of one rank's share of a stream.
uneven_ranks = pytest.mark.filterwarnings("ignore:The ranks' shares of a stream")


def each(name, cases):
    """Parametrizes a test by a dict of named cases."""
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


def unchanged(samples):
    return samples


class Rows(Dataset):
    """Each sample is its index."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index


class Noisy(Rows):
    def __getitem__(self, index):
        return {"index": index, "noise": draw()}


class Filled(Rows):
    """Each sample is a row of floats that all equal its index."""

    def __init__(self, length, width):
        super().__init__(length)
        self.width = width

    def __getitem__(self, index):
        return torch.full((self.width,), float(index))


class Pids(Rows):
    def __getitem__(self, index):
        return os.getpid()


class Faulty(Rows):
    """Raises what `make_error` makes of each of the `bad` indices."""

    def __init__(self, length, bad, make_error=ValueError):
        super().__init__(length)
        self.bad = bad
        self.make_error = make_error

    def __getitem__(self, index):
        if index in self.bad:
            raise self.make_error(f"sample {index} is bad")
        return index


class Stream(IterableDataset):
    """The samples of a map-style dataset, shared out between the workers."""

    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        info = get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        for index in range(first, len(self.samples), step):
            yield self.samples[index]
