"""Fine-tune a tiny language model on packed chats, with a loss only on the assistant's tokens.

    python examples/finetune_lm.py [chats.jsonl]

Each line is {"messages": [{"role": ..., "content": ...}, ...]}. Without a file, it writes some sums
to learn. The first run tokenises into a cache; later runs map that, until the file, the tokenizer
or `tokenize` changes. The model starts from random weights, so as to take seconds on a CPU;
`AutoModelForCausalLM.from_pretrained(NAME)` can take its place.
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
LENGTH = 96

# This tokenizer has no template of its own. The generation block makes the loss mask.
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:"
    "{% if message.role == 'assistant' %}"
    "{% generation %} {{ message.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %} {{ message.content }}\n{% endif %}{% endfor %}"
)


def write_sums(path: Path) -> None:
    with path.open("w") as file:
        for row in range(120):
            terms = [(row // 3 + 3 * place) % 10 for place in range(2 + row % 3)]
            messages = [
                {"role": "user", "content": f"What is {' plus '.join(map(str, terms))}?"},
                {"role": "assistant", "content": f"It is {sum(terms)}."},
            ]
            print(json.dumps({"messages": messages}), file=file)


def prepare(data: Path, cache: Path, tokenizer: Any) -> hr.Table:
    def tokenize(rows: pa.RecordBatch) -> dict[str, pa.Array]:
        chats = tokenizer.apply_chat_template(
            rows["messages"].to_pylist(),
            chat_template=CHAT_TEMPLATE,
            return_dict=True,
            return_assistant_tokens_mask=True,
        )
        labels = [
            [token if is_learned else IGNORED for token, is_learned in zip(ids, mask, strict=True)]
            for ids, mask in zip(chats["input_ids"], chats["assistant_masks"], strict=True)
        ]
        kind = pa.list_(pa.int32())
        return {"input_ids": pa.array(chats["input_ids"], kind), "labels": pa.array(labels, kind)}

    chats = hr.read_jsonl(data).map(tokenize).select(["input_ids", "labels"]).cache(cache)
    return chats.pack(LENGTH, split=False, seed=0, flatten=True)


def tiny_model(tokenizer: Any) -> GPT2LMHeadModel:
    sizes = {"n_positions": LENGTH, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes))


def train(model: Any, table: hr.Table, epochs: int, batch_size: int) -> None:
    loader = hr.DataLoader(table, batch_size, shuffle=True, seed=0)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)  # 5e-5 suits a pretrained model
    model.config.use_cache = False  # with a cache, transformers lets chats attend to each other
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
    parser.add_argument("--batch-size", type=int, default=2, help=f"rows of {LENGTH} tokens")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    data = options.data or options.folder / "chats.jsonl"
    if not options.data and not data.exists():
        write_sums(data)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    table = prepare(data, options.folder / "tokens.arrow", tokenizer)
    print(table)
    torch.manual_seed(0)
    train(tiny_model(tokenizer), table, options.epochs, options.batch_size)


if __name__ == "__main__":
    main()
