"""Sources whose rows say where they are from, and runs of several ranks in one process."""

import collections
import itertools
import json

import numpy as np
import pyarrow as pa

import headrace as hr


def source(name, rows):
    return hr.from_arrow(
        pa.table({"name": pa.array([name] * rows, pa.string()), "id": np.arange(rows)})
    )


def sources(**sizes):
    return {name: source(name, rows) for name, rows in sizes.items()}


def rows_in(batch):
    return list(zip(batch["name"], batch["id"].tolist(), strict=True))


def ranks(mixture, world, batch_size, state=None, **options):
    options = {"shuffle": True, "seed": 3, "num_workers": 0} | options
    loaders = [hr.Loader(mixture, batch_size, shard=(n, world), **options) for n in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def epoch_of(loaders, steps=None):
    """The global batches of one epoch."""
    each = zip(*loaders, strict=True)
    return [
        [row for batch in step for row in rows_in(batch)] for step in itertools.islice(each, steps)
    ]


def steps_of(loaders, steps):
    """That many global batches, from as many epochs as they take."""
    found = []
    while len(found) < steps:
        found += epoch_of(loaders, steps - len(found))
    return found


def state_of(loaders):
    states = [loader.state_dict() for loader in loaders]
    assert all(state == states[0] for state in states)
    return json.loads(json.dumps(states[0]))


def joined(batches):
    return [row for batch in batches for row in batch]


def by_source(rows):
    found = collections.defaultdict(list)
    for name, row in rows:
        found[name].append(row)
    return found


def first_rows(name, size, count, **options):
    """What a source gives, if it is alone."""
    alone = hr.mix({name: source(name, size)}, rows=count)
    return by_source(joined(epoch_of(ranks(alone, 1, count, **options))))[name]


def assert_no_source_repeats_or_skips(rows, sizes, **options):
    for name, given in by_source(rows).items():
        assert given == first_rows(name, sizes[name], len(given), **options), name
