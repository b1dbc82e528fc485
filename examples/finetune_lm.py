"""Fine-tune a tiny language model on JSON Lines of the form {"prompt": ..., "answer": ...}.

    python examples/finetune_lm.py [data.jsonl]

Without a file, it writes some sums to learn. The first run tokenises into a cache; later runs map
that, until the file, the tokenizer or `tokenize` changes. The model starts from random weights, so
as to take seconds on a CPU; `AutoModelForCausalLM.from_pretrained(NAME)` can take its place.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

import headrace as hr

NAME = "distilbert/distilgpt2"
IGNORED = -100  # a label that adds nothing to the loss
MAX_LENGTH = 128


def write_sums(path: Path) -> None:
    with path.open("w") as file:
        for row in range(120):
            terms = [(row // 3 + 3 * place) % 10 for place in range(2 + row % 3)]
            prompt = f"What is {' plus '.join(map(str, terms))}?"
            print(json.dumps({"prompt": prompt, "answer": f" It is {sum(terms)}."}), file=file)


def prepare(data: Path, cache: Path, tokenizer: Any) -> hr.Table:
    def tokenize(rows: pa.RecordBatch) -> dict[str, pa.Array]:
        prompts = tokenizer(rows["prompt"].to_pylist())["input_ids"]
        answers = tokenizer(rows["answer"].to_pylist())["input_ids"]
        pairs = [(p, [*a, tokenizer.eos_token_id]) for p, a in zip(prompts, answers, strict=True)]
        tokens = pa.list_(pa.int32())
        return {
            "input_ids": pa.array([p + a for p, a in pairs], tokens),
            "labels": pa.array([[IGNORED] * len(p) + a for p, a in pairs], tokens),
        }

    padding = {"max_length": MAX_LENGTH, "dtype": torch.int64}
    return (
        hr.read_jsonl(data)
        .map(tokenize)
        .select(["input_ids", "labels"])
        .cache(cache)
        .with_fields(
            input_ids=hr.Pad(tokenizer.eos_token_id, mask="attention_mask", **padding),
            labels=hr.Pad(IGNORED, **padding),
        )
    )


def tiny_model(tokenizer: Any) -> GPT2LMHeadModel:
    sizes = {"n_positions": MAX_LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes))


def train(model: Any, table: hr.Table, epochs: int, max_tokens: int) -> None:
    bucket = hr.Bucket("input_ids", max_tokens=max_tokens)
    loader = hr.DataLoader(table, shuffle=True, seed=0, bucket=bucket)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)  # 5e-5 suits a pretrained model
    model.train()
    for epoch in range(epochs):
        losses, largest = [], 0
        for batch in loader:
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            largest = max(largest, batch["input_ids"].numel())
        print(
            f"epoch {epoch}: loss {statistics.mean(losses):.3f}, "
            f"{len(losses)} batches of up to {largest} tokens"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "finetune_lm"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=192, help="in a batch, with its padding")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    data = options.data or options.folder / "sums.jsonl"
    if not options.data and not data.exists():
        write_sums(data)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    table = prepare(data, options.folder / "tokens.arrow", tokenizer)
    print(table)
    torch.manual_seed(0)
    train(tiny_model(tokenizer), table, options.epochs, options.max_tokens)


if __name__ == "__main__":
    main()
