"""A mixture of remote and local tables."""

import pyarrow as pa
import pyarrow.parquet as pq

import headrace as hr
from mixture_support import ranks, source, steps_of
from remote_support import either_scheme, forget_requests, read


@either_scheme
def test_remote_sources_give_the_batches_of_local_ones_and_are_fetched_once(server, scheme):
    folder = server.folder / "bucket"
    for name in "abc":
        pq.write_table(pa.table(source(name, 300)), folder / f"{name}.parquet", row_group_size=25)
    local = {name: hr.read_parquet(folder / f"{name}.parquet") for name in "abc"}
    local |= {"again": local["a"], "memory": source("memory", 50)}
    remote = {name: read(server, scheme, f"{name}.parquet") for name in "ab"}
    ours = ranks(hr.mix(local | remote | {"again": remote["a"]}), 1, 50, num_workers=2)
    theirs = ranks(hr.mix(local), 1, 50)
    assert steps_of(ours, 25) == steps_of(theirs, 25)
    forget_requests(server)
    assert steps_of(ours, 50) == steps_of(theirs, 50)
    assert not [request for request in server.requests if request.method == "GET"]
