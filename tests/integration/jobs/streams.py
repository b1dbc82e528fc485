"""Iterable datasets for the jobs that use torch."""

import random

import numpy as np
from torch.utils.data import IterableDataset

import headrace as hr
from jobs.common import ROWS, sample


class Stream(IterableDataset):
    def __init__(self, length=ROWS):
        self.length = length
        self.taken = 0

    def __iter__(self):
        for row in list(hr.shard_iterable(range(self.length)))[self.taken :]:
            self.taken += 1
            yield sample(row)
        self.taken = 0

    def state_dict(self):
        return {"taken": self.taken}

    def load_state_dict(self, state):
        self.taken = state["taken"]


class SizedStream(Stream):
    def __len__(self):
        return self.length


class Unrepeatable(Stream):
    def __iter__(self):
        share = list(hr.shard_iterable(range(self.length)))
        return map(sample, random.SystemRandom().sample(share, len(share)))


class WithArrays(Stream):
    """torch.load refuses its state."""

    def state_dict(self):
        return {"taken": self.taken, "array": np.zeros(2)}
