"""Ordinary callers, as a control, and awkward ones."""

import multiprocessing

from gauntlet.checks import run_epoch
from gauntlet.datasets import Rows
from gauntlet.registry import scenario


@scenario("plain_spawn", "spawn")
@scenario("plain_fork", "fork")
def plain(make_loader, method):
    """An ordinary epoch completes."""
    return run_epoch(make_loader, Rows(), multiprocessing_context=method)


@scenario("daemonic_parent")
def daemonic_parent(make_loader):
    """The loader works inside a multiprocessing.Pool worker."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(run_epoch, (make_loader, Rows()))


@scenario("lambda_collate_spawn")
def lambda_collate_spawn(make_loader):
    """A lambda works as collate_fn under spawn."""
    return run_epoch(
        make_loader, Rows(), collate_fn=lambda rows: (*rows,), multiprocessing_context="spawn"
    )
