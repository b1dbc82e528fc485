"""Parquet files, and Arrow arrays as indices."""

import torch

from gauntlet.checks import flatten, require_epoch, scratch
from gauntlet.datasets import read_soma_frame, write_soma_frame
from gauntlet.registry import scenario


class ParquetStream(torch.utils.data.IterableDataset):
    def __init__(self, path):
        self.path = path

    def __iter__(self):
        import pyarrow.parquet as pq

        worker = torch.utils.data.get_worker_info()
        first, step = (worker.id, worker.num_workers) if worker else (0, 1)
        return iter(pq.read_table(self.path)["id"].to_pylist()[first::step])


@scenario("parquet_few_rows", needs=("pyarrow",), limit=25)
def parquet_few_rows(make_loader):
    """With more workers than rows, each of 20 epochs has every row once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = str(scratch("rows.parquet"))
    pq.write_table(pa.table({"id": [0, 1, 2]}), path, row_group_size=1)
    for workers in [0] + [4] * 20:
        loader = make_loader(ParquetStream(path), batch_size=13, num_workers=workers)
        require_epoch(flatten(loader), 3, ordered=False)
    return "20 epochs of 3 rows on 4 workers"


class SliceLookup(torch.utils.data.Dataset):
    def __init__(self, uri):
        self.uri = uri

    def __getitem__(self, ids):
        return read_soma_frame(self.uri, ids) if self.uri else ids.to_pylist()


@scenario("arrow_slices_soma", True, needs=("pyarrow", "tiledbsoma"), limit=25)
@scenario("arrow_slices", False, needs=("pyarrow",))
def arrow_slices(make_loader, through_soma):
    """Slices of one Arrow array, used as indices, keep their offsets across spawn."""
    import pyarrow as pa

    ids = pa.array(range(40))
    loader = make_loader(
        SliceLookup(write_soma_frame(40) if through_soma else None),
        sampler=[ids[start : start + 10] for start in range(0, 40, 10)],
        batch_size=None,
        num_workers=2,
        multiprocessing_context="spawn",
    )
    return require_epoch(flatten(loader), 40)
