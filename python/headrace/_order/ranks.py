"""Which of a job's training processes this is."""

import os
import sys

from headrace._order.options import Shard

Place = tuple[int, int]  # a rank, and the world size


def in_process_group() -> Place | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _in_environment() -> Place:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None and world_size in (None, "1"):
        return 0, 1
    if rank and world_size and (rank + world_size).isdecimal() and int(rank) < int(world_size):
        return int(rank), int(world_size)
    raise ValueError(
        "shard=True needs torch.distributed to be initialised, or else RANK and WORLD_SIZE, "
        f"but the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}"
    )


def resolve(shard: Shard | None) -> Place | None:
    """What the option means now: a process group may have been set up since it was given."""
    if shard is True:
        return in_process_group() or _in_environment()
    return (int(shard[0]), int(shard[1])) if shard else None
