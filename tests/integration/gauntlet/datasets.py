"""Data that scenarios of several topics load."""

import threading

import torch

from gauntlet.checks import scratch


def announce_worker():
    scratch(f"worker-{threading.get_native_id()}").touch()


class Rows(torch.utils.data.Dataset):
    """Row i is i. Subclasses do their mischief in visit()."""

    def __init__(self, size=64):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.visit(index)
        return index

    def visit(self, index):
        pass


def write_soma_frame(size):
    import pyarrow as pa
    import tiledbsoma

    uri = str(scratch("frame"))
    ids = pa.array(range(size), pa.int64())
    table = pa.table({"soma_joinid": ids, "value": ids})
    with tiledbsoma.DataFrame.create(uri, schema=table.schema, domain=[(0, size)]) as frame:
        frame.write(table)
    return uri


def read_soma_frame(uri, ids):
    import tiledbsoma

    with tiledbsoma.DataFrame.open(uri) as frame:
        return frame.read(coords=[ids]).concat()["value"].to_pylist()
