"""Accelerate, alone or as a rank of torchrun: first without install(), and then with it."""

import itertools
import json

import psutil
import torch
from accelerate import Accelerator, DataLoaderConfiguration

import headrace as hr
from jobs.common import (
    BATCH,
    ORDERS,
    RANKS,
    STREAM_ORDER,
    UNEVEN,
    Rows,
    loader_of,
    mixture,
    plain,
    rank,
    read,
    report,
    workers_left,
)
from jobs.streams import Stream


def accelerator_of(**options):
    return Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))


def two_epochs(loader, **options):
    prepared = accelerator_of(**{"even_batches": False, **options}).prepare(loader)
    return [read(prepared), read(prepared)]


def second_epoch_resumed(loader, **options):
    """As the Trainer does it: the epoch is set on the loader that skips."""
    accelerator = accelerator_of(**{"even_batches": False, **options})
    rest = accelerator.skip_first_batches(accelerator.prepare(loader), 2)
    rest.set_epoch(1)
    return read(rest)


def gathered(loader):
    accelerator = accelerator_of()
    batches = accelerator.prepare(loader)
    return [row for each in batches for row in accelerator.gather_for_metrics(each["row"]).tolist()]


def refusal(loader, **options):
    try:
        two_epochs(loader, **options)
    except ValueError as error:
        return str(error)
    return None


def lengths(loader, **options):
    """What len() says before each of three epochs, and the steps that come."""
    prepared = accelerator_of(**options).prepare(loader)
    return [(len(prepared), len(list(prepared))) for _ in range(3)]


def resumed_by_state(make, **options):
    """Three epochs; and the rest of them, from a state after two steps of the second."""
    accelerator = accelerator_of(**{"even_batches": False, **options})
    prepared, whole = accelerator.prepare(make()), []
    for epoch in range(3):
        whole.append([])
        for batch in prepared:
            whole[-1].append(plain(batch))
            if (epoch, len(whole[-1])) == (1, 2):
                state = json.dumps(prepared.state_dict())
    prepared = accelerator.prepare(original := make())
    original.load_state_dict(json.loads(state))
    return whole, [read(prepared), read(prepared)]


def left_early(dataset=None):
    prepared = accelerator_of().prepare(loader_of(dataset, **ORDERS["seed"]))
    return [read(itertools.islice(prepared, steps)) for steps in (1, 3, 3)]


def killed():
    prepared, batches = accelerator_of(even_batches=False).prepare(loader_of(**ORDERS["seed"])), []
    for batch in prepared:
        batches.append(plain(batch))
        if len(batches) == 1:
            psutil.Process().children()[-1].kill()
    return batches


def mixed(rows=48, **options):
    return loader_of(mixture(rows), **ORDERS["seed"], **options)


def state_after_two_steps():
    prepared = accelerator_of().prepare(mixed())
    batches = iter(prepared)
    next(batches), next(batches)
    return prepared.state_dict()


def mixtures():
    report("mixture", two_epochs, mixed())
    report("mixture split", two_epochs, mixed(batch_size=BATCH * RANKS), split_batches=True)
    report("mixture dispatched", two_epochs, mixed(), dispatch_batches=True)
    report("mixture padded", two_epochs, mixed(43), even_batches=True)
    report("mixture gathered", gathered, mixed(43))
    report("mixture resumed", second_epoch_resumed, mixed())
    report("mixture left early", left_early, mixture())
    report("mixture sharded", refusal, mixed(shard=True))
    report("mixture state", state_after_two_steps)
    report("state mixture", resumed_by_state, mixed)


def scenarios(mode):
    for name, order in ORDERS.items():
        report(f"{mode} {name}", two_epochs, loader_of(**order))
        report(f"{mode} {name} resumed", second_epoch_resumed, loader_of(**order))
        report(f"{mode} {name} padded", two_epochs, loader_of(**order), even_batches=True)
    report(f"{mode} persistent", two_epochs, loader_of(**ORDERS["seed"], persistent_workers=True))
    report(f"{mode} gathered", gathered, loader_of(**ORDERS["bucket"]))
    report(f"{mode} split", two_epochs, loader_of(**ORDERS["seed"]), split_batches=True)
    for name, dispatches in {"dispatched": True, "shared out": False}.items():
        for suffix, scenario in {"": two_epochs, " resumed": second_epoch_resumed}.items():
            stream = loader_of(Stream(48), **STREAM_ORDER)
            report(f"{mode} {name}{suffix}", scenario, stream, dispatch_batches=dispatches)
    sharded = {**ORDERS["seed"], "shard": True}
    report(f"{mode} sharded", refusal, loader_of(**sharded))
    report(f"{mode} sharded, dispatched", refusal, loader_of(**sharded), dispatch_batches=True)
    report(f"{mode} no seed", refusal, loader_of(shuffle=hr.Blocks(3, 6)))
    report(f"{mode} bad row", two_epochs, loader_of(Rows(bad=[5]), seed=7, on_error="skip"))
    sampler = torch.utils.data.DistributedSampler(Rows(), RANKS, rank())
    report(f"{mode} sampler", refusal, loader_of(sampler=sampler))
    counted = {**ORDERS["seed"], "batches_per_epoch": 20}
    report(f"{mode} uneven, dispatched", refusal, loader_of(**counted), dispatch_batches=True)
    report(f"{mode} length counted", lengths, loader_of(**counted))
    for name, order in UNEVEN.items():
        report(f"{mode} length {name}", lengths, loader_of(**order))
    stream = loader_of(Stream(48), **STREAM_ORDER, batches_per_epoch=8, last_batch="rollover")
    report(f"{mode} length stream", lengths, stream)
    report(f"{mode} left early", left_early)
    report(f"{mode} killed", killed)
    torch.manual_seed(0)
    report(
        f"{mode} torch", two_epochs, torch.utils.data.DataLoader(Rows(), BATCH, True, num_workers=2)
    )


if __name__ == "__main__":
    scenarios("stock")
    report("state ours", resumed_by_state, lambda: loader_of(**ORDERS["bucket"]))
    report("state torch", resumed_by_state, lambda: loader_of(shuffle=True))
    report("state stream", resumed_by_state, lambda: loader_of(Stream(48), **STREAM_ORDER))
    mixtures()
    if RANKS == 1:
        unbatched = loader_of(**ORDERS["seed"], batch_size=None)
        report("unbatched", lambda: [each["row"] for each in accelerator_of().prepare(unbatched)])
    hr.install()
    scenarios("installed")
    report("workers", workers_left)
    accelerator_of().end_training()
