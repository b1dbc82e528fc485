"""device= under Accelerate and Lightning, and with the batches of transformers."""

import threading

import torch
from transformers import BatchEncoding

import headrace as hr
from jobs.common import report
from jobs.with_accelerate import accelerator_of
from jobs.with_lightning import Model, trainer_of


class Moved:
    """Remembers the thread that first moved it."""

    def __init__(self, rows):
        self.rows, self.thread = rows, None

    def to(self, _device, **_):
        self.thread = self.thread or threading.current_thread().name
        return self

    def seen(self):
        return [self.rows, self.thread]


class Seeing(Model):
    def training_step(self, batch):
        self.trained.append(batch.seen())
        return self.layer(torch.ones(1)).mean()

    def predict_step(self, batch):
        return batch.seen()


def loader():
    return hr.DataLoader(range(6), 2, num_workers=2, collate_fn=Moved, device="cpu")


def accelerated():
    prepared = accelerator_of().prepare(loader())
    return [batch.seen() for batch in prepared]


def fitted():
    model = Seeing(loader)
    trainer_of(max_epochs=1).fit(model)
    return model.trained


def predicted():
    """For prediction, Lightning rebuilds the loader."""
    return trainer_of().predict(Seeing(loader), loader())


def encoded():
    def collate(rows):
        return BatchEncoding({"input_ids": torch.tensor(rows)})

    (batch,) = hr.DataLoader(range(2), 2, num_workers=1, collate_fn=collate, device="meta")
    return [type(batch).__name__, batch["input_ids"].device.type]


if __name__ == "__main__":
    for scenario in (accelerated, fitted, predicted, encoded):
        report(scenario.__name__, scenario)
