"""examples/pretrain_lm.py as a rank of torchrun. It reports its batches, and one rank may die."""

import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist

from jobs.common import rank, report

sys.path.append(str(Path(__file__).parents[3] / "examples"))

import pretrain_lm

FATAL_STEP = 13  # of a job with 2 ranks


def as_rows(batch):
    return list(zip(*(column.tolist() for column in batch.values()), strict=True))


def main():
    batches, train_step = [], pretrain_lm.train_step

    def recorded_step(model, optimizer, batch):
        batches.append(as_rows(batch))
        report("batches", list, batches)
        dist.barrier()
        if (dist.get_world_size(), rank(), len(batches)) == (2, 1, FATAL_STEP):
            os.kill(os.getpid(), signal.SIGKILL)
        return train_step(model, optimizer, batch)

    pretrain_lm.train_step = recorded_step
    pretrain_lm.main()


if __name__ == "__main__":
    main()
