"""Descriptors, shared memory, and files that the parent opened."""

import gc
import io
import itertools
import os
import resource
import time
import zipfile

import psutil
import torch

from gauntlet.checks import (
    MB,
    SHM,
    Fail,
    brief,
    descendants,
    flatten,
    require,
    require_epoch,
    scratch,
)
from gauntlet.datasets import Rows
from gauntlet.registry import scenario


class TensorRows(Rows):
    def __init__(self, size, floats):
        super().__init__(size)
        self.floats = floats

    def __getitem__(self, index):
        return torch.full((self.floats,), float(index))


def tensor_rows(batches):
    rows = []
    for batch in batches:
        require(bool((batch == batch[:, :1]).all()), "a batch was corrupted")
        rows += flatten([batch[:, 0]])
    return rows


def resources_in_use():
    gc.collect()
    me = psutil.Process()
    mappings = me.memory_maps(grouped=False)
    return {
        "fds": me.num_fds(),
        "processes": len(me.children(recursive=True)),
        "threads": me.num_threads(),
        "shm files": len(os.listdir(SHM)),
        "shared mappings": sum(mapping.perms.endswith("s") for mapping in mappings),
    }


@scenario("early_break", limit=25)
def early_break(make_loader):
    """Abandoning 200 epochs grows no descriptors, processes, threads or shared memory."""
    loader = make_loader(TensorRows(1000, 1024), batch_size=4, num_workers=2)

    def abandon(epochs):
        for _ in range(epochs):
            for _ in loader:
                break
        time.sleep(0.5)
        return resources_in_use()

    before = abandon(5)
    start = time.monotonic()
    after = abandon(200)
    growth = {name: after[name] - before[name] for name in before}
    seen = ", ".join(f"{name} {change:+d}" for name, change in growth.items())
    if growth["shm files"] > 0:
        seen += f" (e.g. {os.listdir(SHM)[0]})"
    require(max(growth.values()) <= 2, seen)  # slack for pools that fill lazily
    return f"{seen}, in {time.monotonic() - start:.1f} s"


@scenario("hold_3000_batches", limit=20)
def hold_batches(make_loader):
    """3000 batches can be kept, intact, with only 256 file descriptors."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    kept = []
    try:
        for batch in make_loader(TensorRows(6000, 1024), batch_size=2, num_workers=2):
            kept.append(batch)
    except Exception as error:
        count = len(kept)
        kept.clear()
        raise Fail(f"after {count} batches: {brief(error)}") from error
    return require_epoch(tensor_rows(kept), 6000)


@scenario("small_shm", shm_size="64m")
def small_shm(make_loader):
    """40 MB batches load though the shared memory mount holds only 64 MB."""
    loader = make_loader(TensorRows(60, MB), batch_size=10, num_workers=2)
    return require_epoch(tensor_rows(loader), 60)


def record(index):
    return index.to_bytes(4, "little") * 4096


class FileRows(Rows):
    def __init__(self):
        super().__init__(400)
        scratch("records").write_bytes(b"".join(map(record, range(self.size))))
        self.file = scratch("records").open("rb")

    def __getitem__(self, index):
        self.file.seek(index * len(record(0)))
        time.sleep(0.001)
        return self.file.read(len(record(0))) == record(index)


class SlowFile(io.FileIO):
    """Widens the gap between a seek and its read, so that a race shows reliably."""

    def read(self, size=-1):
        time.sleep(0.001)
        return super().read(size)


class ZipRows(Rows):
    def __init__(self):
        super().__init__(200)
        with zipfile.ZipFile(scratch("records.zip"), "w") as archive:
            for index in range(self.size):
                archive.writestr(str(index), record(index))
        self.archive = zipfile.ZipFile(SlowFile(scratch("records.zip")))

    def __getitem__(self, index):
        return self.archive.read(str(index)) == record(index)


@scenario("shared_offset_zip", ZipRows)
@scenario("shared_offset_file", FileRows)
def shared_offset(make_loader, dataset_class):
    """Workers read the right bytes from a file that the parent opened."""
    dataset = dataset_class()
    right = sum(flatten(make_loader(dataset, batch_size=4, num_workers=2)))
    require(right == len(dataset), f"{len(dataset) - right} of {len(dataset)} rows silently wrong")
    return f"{right} rows right"


class ObjectRows(Rows):
    def __init__(self):
        super().__init__(2000)
        self.names = [f"sample-{number:040d}" for number in range(self.size * 1000)]

    def visit(self, index):
        sum(map(len, self.names[index :: self.size]))


def total_pss():
    processes = [psutil.Process(), *descendants()]
    return sum(process.memory_full_info().pss for process in processes) // MB


@scenario("copy_on_write", limit=25)
def copy_on_write(make_loader):
    """Informational: total PSS before and late in an epoch over two million Python strings."""
    empty = total_pss()
    dataset = ObjectRows()
    before = total_pss()
    batches = iter(make_loader(dataset, batch_size=4, num_workers=2))
    rows = flatten(itertools.islice(batches, 490))
    late = total_pss()
    require_epoch(rows + flatten(batches), len(dataset))
    return f"list {before - empty} MB; PSS {before} -> {late} MB with 2 workers"
