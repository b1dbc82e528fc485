"""Finding the rank of this training process, and the world size."""

import os
import sys

Shard = bool | tuple[int, int]
Ranks = tuple[int, int]  # a rank, and the world size


def in_process_group() -> Ranks | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def current() -> Ranks:
    return in_process_group() or (0, 1)


def _in_environment() -> Ranks:
    rank, world_size = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if rank is None and world_size in (None, "1"):
        return 0, 1
    if rank and world_size and (rank + world_size).isdecimal() and int(rank) < int(world_size):
        return int(rank), int(world_size)
    raise ValueError(
        "shard=True needs torch.distributed to be initialised, or else RANK and WORLD_SIZE, "
        f"but the environment has RANK={rank!r} and WORLD_SIZE={world_size!r}"
    )


def resolve(shard: Shard | None) -> Ranks | None:
    """The current meaning of shard=. A process group may be created after the loader is."""
    if shard is True:
        return in_process_group() or _in_environment()
    return (int(shard[0]), int(shard[1])) if shard else None
