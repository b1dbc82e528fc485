"""To a transformers model, a packed batch is the same as its documents one by one."""

import random

import pyarrow as pa
import pytest
import torch
import transformers
from torch.utils.data._utils.collate import default_collate_fn_map

import headrace as hr

IGNORED, VOCABULARY, LENGTH = -100, 50, 16
_rng = random.Random(0)
DOCUMENTS = [_rng.choices(range(VOCABULARY), k=size) for size in (5, 1, 16, 7, 2, 11, 3, 6)]
LABELS = [[token if _rng.random() < 0.6 else IGNORED for token in each] for each in DOCUMENTS]

# The weights are large, so that any attention across documents changes the loss a lot.
SHARED = {"vocab_size": VOCABULARY, "initializer_range": 0.5, "bos_token_id": 0, "eos_token_id": 0}
CONFIGS = {
    "llama": transformers.LlamaConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2, **SHARED
    ),
    "gpt2": transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, **SHARED),
}


@pytest.fixture(scope="module", params=[("llama", "sdpa"), ("gpt2", "eager")], ids="-".join)
def model(request):
    name, attention = request.param
    torch.manual_seed(0)
    made = transformers.AutoModelForCausalLM.from_config(
        CONFIGS[name], attn_implementation=attention
    )
    return made.eval().requires_grad_(False)


def table_of(labels):
    columns = {"input_ids": DOCUMENTS} | ({"labels": labels} if labels else {})
    return hr.from_arrow(pa.table(columns))


def whole_batch(table):
    (batch,) = hr.DataLoader(table, len(table), shuffle=True, seed=0)
    return batch


def loss_one_by_one(model, documents, labels):
    """The mean over all tokens that have a label."""
    losses = []
    for ids, own in zip(documents, labels or documents, strict=True):
        logits = model(input_ids=torch.tensor([ids])).logits[0, :-1]
        targets = torch.tensor(own[1:], dtype=torch.int64)
        each = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        losses.append(each[targets != IGNORED])
    return pytest.approx(torch.cat(losses).mean().item(), rel=1e-5)


@pytest.mark.parametrize("labels", [None, LABELS], ids=["tokens", "masked"])
@pytest.mark.parametrize("flatten", [True, False])
def test_the_loss_of_whole_documents_is_unchanged(model, labels, flatten):
    expected = loss_one_by_one(model, DOCUMENTS, labels)
    options = {"split": False, "pad": 7, "seed": 1, "flatten": flatten}
    batch = whole_batch(table_of(labels).pack(LENGTH, **options))
    assert model(**batch, use_cache=False).loss.item() == expected
    without_positions = model(input_ids=batch["input_ids"], labels=batch["labels"])
    assert without_positions.loss.item() != expected

    batch = whole_batch(table_of(labels).pack(LENGTH, shift=True, **options))
    targets = batch.pop("labels").flatten()
    logits = model(**batch, use_cache=False).logits.flatten(0, 1)
    assert torch.nn.functional.cross_entropy(logits, targets).item() == expected


@pytest.mark.parametrize("flatten", [True, False])
def test_the_loss_of_split_documents_is_that_of_their_pieces(model, flatten):
    pieces, position = [], 0
    for document in DOCUMENTS:
        room = LENGTH - position % LENGTH
        pieces += filter(None, [document[:room], document[room:]])
        position += len(document)
    batch = whole_batch(table_of(None).pack(LENGTH, flatten=flatten))
    assert model(**batch, use_cache=False).loss.item() == loss_one_by_one(model, pieces, None)


def test_a_flattened_batch_is_what_transformers_collator_gives():
    (batch,) = hr.DataLoader(table_of(LABELS).pack(64, flatten=True), 2)
    collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    expected = collator(pa.table(table_of(LABELS)).to_pylist())
    assert list(batch) == list(expected)
    torch.testing.assert_close(batch, expected, rtol=0, atol=0)
    assert list(map(type, batch.values())) == list(map(type, expected.values()))


@pytest.mark.parametrize("flatten", [True, False])
def test_the_trainer_gets_the_same_loss(model, flatten, tmp_path, request):
    before = set(default_collate_fn_map)
    request.addfinalizer(
        lambda: [default_collate_fn_map.pop(kind) for kind in set(default_collate_fn_map) - before]
    )
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, report_to="none", disable_tqdm=True, remove_unused_columns=False
    )
    collator = torch.utils.data.default_collate if flatten else None
    trainer = transformers.Trainer(model, arguments, data_collator=collator)
    result = trainer.evaluate(table_of(LABELS).pack(LENGTH, split=False, flatten=flatten))
    assert result["eval_loss"] == loss_one_by_one(model, DOCUMENTS, LABELS)
