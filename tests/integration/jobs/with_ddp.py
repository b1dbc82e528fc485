"""Plain DistributedDataParallel on gloo. A rank with fewer steps than the others makes it fail."""

import datetime
import json
import os
import signal
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

import headrace as hr
from jobs.common import ORDERS, STREAM_ORDER, Rows, loader_of, plain, rank, read, report
from jobs.streams import Stream

FATAL_STEP = 1  # of the second epoch


def step(model, batch):
    model(batch["row"].float()[:, None]).mean().backward()
    return plain(batch)


def train(model, loader, before_epoch=lambda _: None):
    """The batches of each epoch, and what the loader said."""
    epochs, lengths = [], []
    with warnings.catch_warnings(record=True) as heard, loader:
        warnings.simplefilter("always", RuntimeWarning)
        for epoch in range(3):
            before_epoch(epoch)
            lengths.append(len(loader))
            epochs.append([step(model, batch) for batch in loader])
    return {
        "epochs": epochs,
        "lengths": lengths,
        "warnings": [str(each.message) for each in heard if each.category is RuntimeWarning],
        "skipped": loader.stats().skipped,
    }


def awkward_data(model, early):
    for name, order in ORDERS.items():
        report(name, train, model, loader_of(**order, shard=True))
    ours = {**ORDERS["seed"], "shard": True}
    report("early", train, model, early)
    report("skips", train, model, loader_of(Rows(bad={5, 31}), **ours, on_error="skip"))
    report("short tail", train, model, loader_of(Rows(25), **ours))
    report("single rows", train, model, loader_of(Rows(10), **ours, batch_size=1))
    stream = loader_of(Stream(37), **STREAM_ORDER, shard=True, batches_per_epoch=5)
    report("stream", train, model, stream)

    peeked = loader_of(**ours)
    if rank() == 0:
        next(iter(peeked))
    report("peek", train, model, peeked)
    sampler = DistributedSampler(Rows(), seed=7)
    report("sampler", train, model, loader_of(sampler=sampler, seed=7), sampler.set_epoch)
    report("unchanged", read, DataLoader(Rows(), 4, sampler=sampler, num_workers=2))


def with_checkpoints(model, store, *, is_doomed):
    """A step counts once rank 0 has saved it, with the rows that each rank had in it."""
    loaders = {name: loader_of(**order, shard=True) for name, order in ORDERS.items()}
    saved = {name: {"epoch": 0, "steps": []} for name in loaders}
    if store.exists():
        saved = json.loads(store.read_text())

    def steps_of(loader, progress):
        if "loader" in progress:
            loader.load_state_dict(progress["loader"])
        for epoch in range(progress["epoch"], 3):
            loader.set_epoch(epoch)
            for number, batch in enumerate(loader):
                if is_doomed and (epoch, number) == (1, FATAL_STEP):
                    yield
                everyones = [None] * dist.get_world_size()
                dist.all_gather_object(everyones, (step(model, batch), loader.state_dict()))
                batches, states = zip(*everyones, strict=True)
                assert all(state == states[0] for state in states)
                progress["steps"].append(batches)
                progress.update(epoch=epoch, loader=states[0])
                if rank() == 0:
                    store.with_suffix(".new").write_text(json.dumps(saved))
                    store.with_suffix(".new").replace(store)
                dist.barrier()

    # Each order is taken as far as the fatal step, so that one death interrupts them all.
    runs = [steps_of(loaders[name], saved[name]) for name in loaders]
    for run in runs:
        next(run, None)
    if is_doomed and rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def main(store, fate):
    early = hr.DataLoader(Rows(), 4, num_workers=2, **ORDERS["seed"], shard=True)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    if fate == "doomed":
        awkward_data(model, early)
    with_checkpoints(model, Path(store), is_doomed=fate == "doomed")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
