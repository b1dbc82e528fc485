"""Accelerate, alone or as a rank of torchrun: first without install(), and then with it."""

import torch
from accelerate import Accelerator, DataLoaderConfiguration

import headrace as hr
from jobs.common import (
    BATCH,
    ORDERS,
    STREAM_ORDER,
    Rows,
    loader_of,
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
    report(f"{mode} bad row", refusal, loader_of(Rows(bad=range(8)), seed=7, on_error="skip"))
    torch.manual_seed(0)
    report(
        f"{mode} torch", two_epochs, torch.utils.data.DataLoader(Rows(), BATCH, True, num_workers=2)
    )


if __name__ == "__main__":
    scenarios("stock")
    hr.install()
    scenarios("installed")
    report("workers", workers_left)
    accelerator_of().end_training()
