"""Hugging Face's datasets, in memory and streamed from files."""

import json
import warnings

import datasets
import datasets.distributed
import torch

import headrace as hr
from jobs.common import BATCH, ORDERS, ROWS, folder, loader_of, plain, read, report, sample

FILES = 4


def transform(columns):
    samples = [sample(row) for row in columns["row"]]
    return {name: [each[name] for each in samples] for name in samples[0]}


def noted(each):
    with (folder() / "fetched").open("a") as file:
        print(each["row"], file=file)
    return sample(each["row"])


def table():
    return datasets.Dataset.from_dict({"row": range(ROWS)}).with_transform(transform)


def stream(*, shuffles=False):
    paths = [folder() / f"part{number}.jsonl" for number in range(FILES)]
    for number, path in enumerate(paths):
        path.write_text("".join(f'{{"row": {row}}}\n' for row in range(number, ROWS, FILES)))
    rows = datasets.IterableDataset.from_generator(lines, gen_kwargs={"paths": paths})
    return (
        rows.shuffle(seed=1, buffer_size=4, max_buffer_input_shards=1) if shuffles else rows
    ).map(noted)


def lines(paths):
    for path in paths:
        yield from map(json.loads, path.read_text().splitlines())


def beside_torch(make, **options):
    """Two epochs of our loader, and two of PyTorch's."""
    runs = []
    for kind in (hr.DataLoader, torch.utils.data.DataLoader):
        torch.manual_seed(0)
        dataset = make()
        loader = kind(dataset, BATCH, num_workers=2, **options)
        runs.append([])
        for epoch in range(2):
            if hasattr(dataset, "set_epoch"):
                (loader if kind is hr.DataLoader else dataset).set_epoch(epoch)
            runs[-1].append(read(loader))
    return runs


def resume(make, *, sets_epoch, **options):
    """Three epochs, and those of a new loader that takes over in the second."""

    def epochs(loader, first):
        for epoch in range(first, 3):
            if sets_epoch:
                loader.set_epoch(epoch)
            yield [(plain(batch), json.dumps(loader.state_dict())) for batch in loader]

    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.filterwarnings("ignore", "A shuffled stream's state lacks its buffer")
        with loader_of(make(), **options) as loader:
            whole = list(epochs(loader, 0))
        (folder() / "fetched").write_text("")
        with loader_of(make(), **options) as loader:
            loader.load_state_dict(json.loads(whole[1][2][1]))
            later = epochs(loader, 1)
            rest = [next(later)]
            fetched = sorted(map(int, (folder() / "fetched").read_text().split()))
            rest += later
    whole, rest = ([[batch for batch, _ in epoch] for epoch in run] for run in (whole, rest))
    return whole, rest, fetched


class Wrapper(torch.utils.data.IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        return iter(self.inner)

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)


def killed(change):
    dataset = change(datasets.Dataset.from_dict({"x": range(800)}).to_iterable_dataset(8))
    with hr.DataLoader(dataset, 10, num_workers=2, persistent_workers=True) as loader:
        rows = []
        for number, batch in enumerate(batches := iter(loader)):
            rows += batch["x"].tolist()
            if number == 20:
                batches._workers[0].kill()
        return rows, [row for batch in loader for row in batch["x"].tolist()]


def split():
    share = datasets.distributed.split_dataset_by_node(stream(), 1, 2)
    return [row for batch in hr.DataLoader(share, shard=(1, 2)) for row in batch["row"].tolist()]


def padded():
    tokens = datasets.Dataset.from_dict({"tokens": [[1], [2, 3, 4], [5, 6]], "label": [0, 1, 0]})
    collate = hr.collate({"tokens": hr.Pad(0), "label": None})
    (batch,) = hr.DataLoader(tokens, 3, num_workers=1, collate_fn=collate)
    return {name: values.tolist() for name, values in batch.items()}


def main():
    def shuffled():
        return stream(shuffles=True)

    report("table", beside_torch, table, shuffle=True)
    report("table resumed", resume, table, sets_epoch=False, **ORDERS["bucket"])
    report("padded", padded)
    report("split", split)
    report("killed plain", killed, lambda rows: rows)
    report("killed shuffled", killed, lambda rows: rows.shuffle(seed=0, buffer_size=100))
    report("killed wrapped", killed, lambda rows: Wrapper(rows.shuffle(seed=0, buffer_size=100)))
    report("stream", beside_torch, stream)
    report("shuffled", beside_torch, shuffled)
    report("shuffled, persistent", beside_torch, shuffled, persistent_workers=True)
    report("shuffled resumed", resume, shuffled, sets_epoch=True)
    report("windows", resume, stream, sets_epoch=True, seed=7, shuffle=hr.Blocks(1, 8))
    for name, options in {
        "workers": {},
        "persistent": {"persistent_workers": True},
        "inline": {"num_workers": 0},
    }.items():
        report(f"{name} told", resume, stream, sets_epoch=True, **options)
        report(f"{name} untold", resume, stream, sets_epoch=False, **options)


if __name__ == "__main__":
    main()
