"""The Hugging Face Trainer, alone or as a rank of torchrun. Its scripts never name a loader."""

import datasets
import torch
import transformers

import headrace as hr
from jobs.common import (
    BATCH,
    ORDERS,
    RANKS,
    Rows,
    folder,
    loader_of,
    plain,
    report,
    sample,
    workers_left,
)

SAVE_EVERY = 2


class Trainer(transformers.Trainer):
    order = None

    def get_train_dataloader(self):
        if self.order is None:
            return super().get_train_dataloader()
        return self.accelerator.prepare(loader_of(**self.order))

    def compute_loss(self, model, inputs, **_):
        self.trained.append(plain(inputs))
        tokens = inputs["row"][:, None].expand(-1, 3).contiguous()
        return model(input_ids=tokens, labels=tokens).loss


def train(name, dataset, order=None, checkpoint=None, **options):
    transformers.set_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64, n_positions=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    arguments = transformers.TrainingArguments(
        output_dir=folder() / name,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        num_train_epochs=3,
        per_device_train_batch_size=BATCH,
        dataloader_num_workers=2,
        dataloader_pin_memory=False,
        remove_unused_columns=False,
        save_steps=SAVE_EVERY,
        save_strategy="no" if checkpoint else "steps",
        **options,
    )
    trainer = Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=dataset)
    trainer.order, trainer.trained = order, []
    trainer.train(checkpoint and str(folder() / name / f"checkpoint-{checkpoint}"))
    return trainer.trained


def resume(name, dataset, order=None, **options):
    """A whole run, a step in its second epoch, and the run that goes on from there."""
    whole = train(name, dataset, order, **options)
    step = len(whole) // 3 + SAVE_EVERY
    return whole, step, train(name, dataset, order, step, **options)


def main():
    table = datasets.Dataset.from_dict({"row": range(48)})
    stream = (
        table.to_iterable_dataset(4)
        .shuffle(seed=1, buffer_size=8)
        .map(lambda each: sample(each["row"]))
    )
    steps = {"max_steps": 36 // RANKS}
    report("stock", resume, "stock", Rows())
    report("stock stream", resume, "stock stream", stream, **steps)
    hr.install()
    report("installed", resume, "installed", Rows())
    report("installed stream", resume, "installed stream", stream, **steps)
    report("ours", resume, "ours", Rows(), ORDERS["bucket"])
    report("workers", workers_left)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
