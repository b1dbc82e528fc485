"""Lightning's Trainer, alone or as a rank of torchrun."""

import contextlib
import functools
import itertools
import logging
import sys

import lightning
import torch
from lightning.pytorch.callbacks import (
    BasePredictionWriter,
    Checkpoint,
    ModelCheckpoint,
    OnExceptionCheckpoint,
)
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DistributedSampler

import headrace as hr
from jobs.common import (
    BATCH,
    ORDERS,
    RANKS,
    STREAM_ORDER,
    UNEVEN,
    Rows,
    folder,
    hearing,
    loader_of,
    mixture,
    plain,
    rank,
    read,
    report,
    rows_of,
    workers_left,
)
from jobs.streams import SizedStream, Stream, Unrepeatable, WithArrays


class Model(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.make_loader = make_loader
        self.trained, self.validated = [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        self.trained.append(plain(batch))
        return self.layer(batch["row"].float()[:, None]).mean()

    def validation_step(self, batch):
        self.validated.append(plain(batch))

    def predict_step(self, batch):
        return plain(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Indices(BasePredictionWriter):
    def __init__(self):
        super().__init__("batch")
        self.seen = []

    def write_on_batch_end(self, trainer, model, prediction, batch_indices, *_):
        self.seen.append(list(batch_indices))


def trainer_of(*callbacks, **options):
    return lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp" if RANKS > 1 else "auto",
        default_root_dir=folder(),
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"max_epochs": 2, **options},
    )


def fit(make_loader, *, in_hook=True, **options):
    model = Model(make_loader)
    trainer_of(**options).fit(model, None if in_hook else make_loader())
    return model.trained


def fit_and_validate(**options):
    model, trainer = Model(None), trainer_of()
    loaders = loader_of(**ORDERS["seed"], **options), loader_of(seed=7, **options)
    trainer.fit(model, *loaders)
    trainer.validate(model, loaders[1], verbose=False)
    return model.trained, model.validated, workers_left()


def predict(make_loader):
    indices = Indices()
    return trainer_of(indices).predict(Model(None), make_loader()), indices.seen


def resume(name, make_loader, **options):
    """A run of three epochs, and what follows some of the checkpoints of its second."""
    keep = {"dirpath": folder() / name, "save_top_k": -1}
    by_step = ModelCheckpoint(filename="{step}", every_n_train_steps=1, **keep)
    by_epoch = ModelCheckpoint(filename="{epoch}", **keep)
    model = Model(make_loader)
    trainer_of(by_step, by_epoch, max_epochs=3, **options).fit(model)
    runs = {"whole": model.trained}
    steps = len(model.trained) // 3
    for moment, file in {
        "middle": f"step={steps + 2}",
        "last batch": f"step={2 * steps}",
        "end": "epoch=1",
    }.items():
        torch.manual_seed(len(runs))
        model = Model(make_loader)
        trainer = trainer_of(max_epochs=3, **options)
        trainer.fit(model, ckpt_path=folder() / name / f"{file}.ckpt")
        runs[moment] = model.trained
    return runs


def resume_after_each_validation():
    """Each run is one job of a chain: it saves after one more validation, and is cut off."""

    class CutOff(lightning.Callback):
        def on_train_batch_start(self, trainer, *_):
            if checkpoints.best_model_path not in ("", latest):
                raise InterruptedError

    runs, latest = [], None
    while True:
        checkpoints = ModelCheckpoint(folder() / "chain", save_on_train_epoch_end=False)
        model = Model(maker(**ORDERS["seed"]))
        runs.append(model.trained)
        trainer = trainer_of(checkpoints, CutOff(), val_check_interval=0.5, num_sanity_val_steps=0)
        try:
            trainer.fit(model, val_dataloaders=loader_of(Rows(2), num_workers=0), ckpt_path=latest)
        except InterruptedError:
            latest = checkpoints.best_model_path
        else:
            return runs


def resume_after_max_steps():
    first, second = Model(maker(**ORDERS["seed"])), Model(maker(**ORDERS["seed"]))
    checkpoints = ModelCheckpoint(folder() / "max_steps")
    trainer_of(checkpoints, max_steps=2, max_epochs=None).fit(first)
    steps = 12 // RANKS
    trainer_of(max_steps=steps, max_epochs=None).fit(second, ckpt_path=checkpoints.best_model_path)
    return first.trained + second.trained


class Fails(lightning.Callback):
    """In the middle of a step, once the run has taken so many."""

    def __init__(self, steps):
        self.steps = steps

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == self.steps:
            raise InterruptedError


class KillsAWorker(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == 1:
            trainer.fit_loop._combined_loader._iterator.iterators[0]._workers[0].kill()


class Estimating(Model):
    """As one with a schedule does, it has the loaders set up before the checkpoint is restored."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


def interrupt(name, make_first, make_second=None, *callbacks, model=Model, **options):
    """Two epochs, in a run that fails in its fourth step and one that goes on; and its warnings."""
    first, second = model(make_first), model(make_second or make_first)
    saves = OnExceptionCheckpoint(folder() / name)
    with contextlib.suppress(InterruptedError), hearing():
        trainer_of(saves, Fails(3), *callbacks, **options).fit(first)
    torch.manual_seed(5)
    with hearing() as heard:
        trainer_of(**options).fit(second, ckpt_path=saves.ckpt_path)
    return first.trained, second.trained, [each for each in heard if "epoch again" in each]


def chain_of_max_steps():
    runs, path = [], None
    for steps in (2, 4, 12 // RANKS, 24 // RANKS):
        model = Model(maker(**ORDERS["seed"]))
        trainer = trainer_of(max_steps=steps, max_epochs=None)
        trainer.fit(model, ckpt_path=path)
        trainer.save_checkpoint(path := folder() / f"after {steps}.ckpt")
        runs += model.trained
    return runs


def fit_uneven_epochs(**options):
    """The batches of four epochs, and how many had been trained on at each validation."""
    validated = []

    class Notes(lightning.Callback):
        def on_validation_start(self, *_):
            validated.append(len(model.trained))

    model = Model(None)
    trainer = trainer_of(Notes(), max_epochs=4, num_sanity_val_steps=0)
    trainer.fit(model, loader_of(**options, num_workers=0), loader_of(Rows(2), num_workers=0))
    return model.trained, validated


class Peeks(lightning.Callback):
    def on_train_batch_end(self, trainer, *_):
        next(iter(trainer.train_dataloader))


def fit_after_lr_find():
    model, trainer, loader = Model(None), trainer_of(), loader_of(Stream(48))
    Tuner(trainer).lr_find(model, loader, num_training=3, update_attr=False)
    model.trained = []
    trainer.fit(model, loader)
    return model.trained


def resume_beside_a_longer_loader():
    class Both(Model):
        def training_step(self, batches):
            return sum(Model.training_step(self, each) for each in batches if each is not None)

    def make():
        return CombinedLoader([loader_of(), loader_of(Rows(8))], "max_size")

    return interrupt("max_size", make, model=Both)


def resume_in_fabric():
    def make():
        loader = loader_of(**ORDERS["seed"])
        return loader, lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)

    (first, wrapper), (second, resumed) = make(), make()
    batches = [*read(wrapper), *read(itertools.islice(wrapper, 2))]
    second.load_state_dict(first.state_dict())
    return [*batches, *read(resumed), *read(resumed)]


def resume_a_sampler_in_fabric_between_epochs():
    def make():
        loader = loader_of(sampler=DistributedSampler(Rows(), 2, 0), num_workers=0)
        return loader, lightning.Fabric(accelerator="cpu").setup_dataloaders(loader)

    (first, wrapper), (second, resumed) = make(), make()
    read(wrapper), read(wrapper)
    second.load_state_dict(first.state_dict())
    return [rows_of(read(each)) for each in (wrapper, wrapper, resumed, resumed)]


def interruptions():
    class Generating(hr.DataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)

        def __iter__(self):
            yield from super().__iter__()

    stream = functools.partial(Stream, 48)
    for name, (first, second) in {
        "ours": (maker(**ORDERS["seed"]), None),
        "stream": (maker(stream), None),
        "unordered": (maker(shuffle=True, in_order=False), None),
        "smaller batches": (maker(shuffle=True), maker(shuffle=True, batch_size=2)),
        "larger batches": (maker(**ORDERS["seed"]), maker(**ORDERS["seed"], batch_size=8)),
        "another seed": (maker(**ORDERS["seed"]), maker(seed=8, shuffle=True)),
        "other workers": (maker(stream), maker(stream, num_workers=1)),
        "unrepeatable": (maker(functools.partial(Unrepeatable, 48)), None),
        "arrays in its state": (maker(functools.partial(WithArrays, 48)), None),
        "from pytorch": (lambda: torch.utils.data.DataLoader(Rows(), BATCH), maker()),
    }.items():
        report(f"interrupted {name}", interrupt, name, first, second)
    report("interrupted killed", interrupt, "killed", maker(stream), None, KillsAWorker())
    ours = maker(**ORDERS["seed"])
    report("interrupted peeking", interrupt, "peeking", ours, None, Peeks())
    report(
        "interrupted subclass",
        interrupt,
        "sub",
        lambda: Generating(Rows(), BATCH, True, seed=7),
    )
    report("interrupted generating", interrupt, "gen", lambda: Generating(Stream(48), BATCH))
    report("interrupted estimating", interrupt, "estimating", ours, model=Estimating)


def fit_pytorchs_loader():
    torch.manual_seed(0)
    options = {"shuffle": True, "num_workers": 2, "persistent_workers": True}
    return fit(lambda: torch.utils.data.DataLoader(Rows(), BATCH, **options)), workers_left()


def maker(dataset=Rows, **options):
    return lambda: loader_of(dataset(), **options)


def main():
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    # The class is made on first use, and so here while Lightning is watching constructors.
    assert "headrace._torch.dataloader" not in sys.modules
    report("first use", fit, maker(**ORDERS["bucket"]))
    report("by position", fit, lambda: hr.DataLoader(Rows(), BATCH, True, num_workers=2, seed=7))
    for name, order in ORDERS.items():
        report(f"{name} inside", fit, maker(**order))
        report(f"{name} outside", fit, maker(**order), in_hook=False)
        report(f"{name} inside, sharded", fit, maker(**order, shard=True))
        report(f"{name} outside, sharded", fit, maker(**order, shard=True), in_hook=False)
    report("drop", fit, maker(**ORDERS["seed"], last_batch="drop"))
    report("counted", fit, maker(**ORDERS["tokens"], batches_per_epoch=7))
    report("no seed", fit, maker(shuffle=hr.Blocks(3, 6)))
    report("overfit", fit, maker(**ORDERS["seed"]), overfit_batches=2)
    report("validate", fit_and_validate)
    report("validate, persistent", fit_and_validate, persistent_workers=True)

    sampler = DistributedSampler(Rows(), RANKS, rank(), shuffle=False)
    for name, options in {
        "torch": {},
        "seed": {"seed": 7},
        "bucket": ORDERS["bucket"],
        "sharded": {"shard": True},
        "drop": {"seed": 7, "last_batch": "drop"},
        "single rows": {"shard": True, "batch_size": 1},
        "sampler": {"seed": 7, "sampler": sampler},
    }.items():
        report(f"predict {name}", predict, maker(**options))

    stream = functools.partial(Stream, 48)
    for name, make_loader in {
        "ours": maker(**ORDERS["bucket"]),
        "persistent": maker(**ORDERS["seed"], persistent_workers=True),
        "torch": maker(shuffle=True),
        "counted stream": maker(stream, **STREAM_ORDER, shard=True, batches_per_epoch=5),
    }.items():
        report(f"resume {name}", resume, name, make_loader)
    mixed = maker(mixture, **ORDERS["seed"])
    report("resume mixture", resume, "mixture", mixed)
    report("mixture sharded", fit, maker(mixture, **ORDERS["seed"], shard=True), in_hook=False)
    report("mixture limited", fit, mixed, limit_train_batches=3)
    halved = maker(mixture, **ORDERS["seed"], batch_size=BATCH // 2)
    report("interrupted mixture", interrupt, "interrupted mixture", mixed, halved)
    report("stock", fit_pytorchs_loader)
    hr.install()
    report("installed", fit_pytorchs_loader)
    hr.uninstall()
    report("max_steps", resume_after_max_steps)
    report("chain of max_steps", chain_of_max_steps)
    report("uneven tokens", fit_uneven_epochs, **UNEVEN["tokens"])
    report("uneven rollover", fit_uneven_epochs, **UNEVEN["rollover"])
    interruptions()
    if RANKS == 1:
        report("lr_find", fit_after_lr_find)
        report("max_size", resume_beside_a_longer_loader)
        report("fabric", resume_in_fabric)
        report("fabric sampler", resume_a_sampler_in_fabric_between_epochs)
        counted = maker(stream, batches_per_epoch=3)
        report("reloaded", fit, counted, max_epochs=4, reload_dataloaders_every_n_epochs=1)
        report("chain", resume_after_each_validation)
        report("resume limited", resume, "limited", maker(**ORDERS["seed"]), limit_train_batches=4)
        sized = functools.partial(SizedStream, 48)
        report("resume sized stream", resume, "sized", maker(sized, **STREAM_ORDER))
        report("resume plain stream", resume, "plain", maker(sized))
        report("resume endless", resume, "unsized", maker(stream, **STREAM_ORDER))


if __name__ == "__main__":
    main()
