"""Pre-train a tiny language model on a mixture of three packed corpora.

    torchrun --nproc-per-node=2 examples/pretrain_lm.py

It writes three small token files to learn from, and saves a checkpoint every few steps. Stop it at
any time, and start it again with any number of ranks that divides the batch size. It continues
with exactly the batches of a run that was never stopped.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import headrace as hr

EOS, VOCABULARY, LENGTH, WIDTH = 0, 64, 32, 32
IGNORED = -100  # the label of padding, and of the end of a document
DOCUMENTS = {"web": 600, "code": 200, "math": 20}


def write_corpora(folder: Path) -> None:
    """Each corpus counts through the vocabulary with a stride of its own."""
    rng = np.random.default_rng(0)
    for stride, (name, count) in enumerate(DOCUMENTS.items(), start=1):
        documents = [
            [*(1 + (first + stride * np.arange(length)) % (VOCABULARY - 1)), EOS]
            for first, length in rng.integers(4, VOCABULARY, (count, 2))
        ]
        np.save(folder / f"{name}.npy", np.concatenate(documents).astype(np.uint16))


def make_mixture(folder: Path, rows: int) -> hr.Mixture:
    corpora = {
        name: hr.read_tokens(folder / f"{name}.npy", eos=EOS).pack(LENGTH, shift=True)
        for name in DOCUMENTS
    }
    schedule = [
        (0, {"web": 0.7, "code": 0.25, "math": 0.05}),
        (rows * 3 // 4, {"web": 0.4, "code": 0.3, "math": 0.3}),  # the last quarter has more math
    ]
    return hr.mix(corpora, schedule, rows=rows)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, input_ids: torch.Tensor, position_ids: torch.Tensor) -> torch.Tensor:
        # A token sees those before it, back to the start of its own document.
        distance = torch.arange(LENGTH)[:, None] - torch.arange(LENGTH)
        hidden = (distance < 0) | (distance > position_ids[:, :, None])
        return self.head(self.layer(self.tokens(input_ids) + self.positions(position_ids), hidden))


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, torch.Tensor]
) -> float:
    """Returns the mean loss of the labels of all ranks."""
    logits = model(batch["input_ids"], batch["position_ids"])
    loss = nn.functional.cross_entropy(logits.mT, batch["labels"], reduction="sum")
    totals = torch.stack([loss.detach(), (batch["labels"] != IGNORED).sum()])
    dist.all_reduce(totals)
    optimizer.zero_grad()
    (loss * dist.get_world_size() / totals[1]).backward()
    optimizer.step()
    return float(totals[0] / totals[1])


def train(folder: Path, steps: int, batch_size: int, save_every: int) -> None:
    is_first, ranks = dist.get_rank() == 0, dist.get_world_size()
    if batch_size % ranks:
        raise SystemExit(f"{ranks} ranks cannot share a batch of {batch_size} rows evenly")
    mixture = make_mixture(folder, steps * batch_size)
    loader = hr.DataLoader(mixture, batch_size // ranks, shuffle=True, seed=0, shard=True)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    step, checkpoint = 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    for batch in loader if step < steps else ():
        loss = train_step(model, optimizer, batch)
        step += 1
        if is_first and (step % save_every == 0 or step == steps):
            print(f"step {step} on {ranks} ranks: loss {loss:.3f}", flush=True)
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step, **states}, folder / "checkpoint.new")
            (folder / "checkpoint.new").replace(checkpoint)
    for name, source in loader.stats().sources.items() if is_first else ():
        print(f"{name}: {source.rows} rows, {source.passes:.2f} passes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "pretrain_lm"))
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=12, help="of all ranks together")
    parser.add_argument("--save-every", type=int, default=20)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        options.folder.mkdir(parents=True, exist_ok=True)
        write_corpora(options.folder)
    dist.barrier()
    train(options.folder, options.steps, options.batch_size, options.save_every)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
