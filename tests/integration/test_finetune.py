"""The language-model example, and caches of what a real Hugging Face tokenizer gives."""

import copy
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import headrace as hr

EXAMPLE = Path(__file__).parents[2] / "examples" / "finetune_lm.py"
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


def identity(path):
    return path.stat().st_ino, path.stat().st_mtime_ns


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """In a process of its own, which also downloads the tokenizer."""
    folder = tmp_path_factory.mktemp("finetune")
    done = subprocess.run(
        [sys.executable, EXAMPLE, "--folder", folder, "--epochs", "2"],
        env=os.environ | QUIET | {"HF_HUB_OFFLINE": "0", "PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "RuntimeWarning" not in done.stderr
    return folder, re.findall(r"loss (\S+), \d+ batches of up to (\d+) tokens", done.stdout)


@pytest.fixture(scope="module")
def example(first_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("TOKENIZERS_PARALLELISM", "false")
        yield runpy.run_path(str(EXAMPLE))


@pytest.fixture
def tokenizer(example):
    return example["AutoTokenizer"].from_pretrained(example["NAME"], local_files_only=True)


def test_the_loss_falls_in_batches_that_keep_to_the_budget(first_run):
    (first, _), (last, _) = epochs = first_run[1]
    assert float(last) < 0.8 * float(first)
    assert all(96 < int(tokens) <= 192 for _, tokens in epochs)


def test_a_second_run_reuses_the_cache(first_run, example, monkeypatch, capsys):
    folder, _ = first_run
    before = identity(folder / "tokens.arrow")
    monkeypatch.setattr(sys, "argv", ["finetune_lm.py", "--folder", str(folder), "--epochs", "0"])
    example["main"]()
    assert "position_ids" in capsys.readouterr().out
    assert identity(folder / "tokens.arrow") == before


def test_every_chat_comes_whole_with_labels_only_on_its_answer(first_run, example, tokenizer):
    folder, _ = first_run
    table = example["prepare"](folder / "chats.jsonl", folder / "tokens.arrow", tokenizer)
    chats = []
    for batch in hr.DataLoader(table, batch_size=3):
        sizes = batch["cu_seq_lens_q"].diff().tolist()
        pairs = zip(
            batch["input_ids"][0].split(sizes), batch["labels"][0].split(sizes), strict=True
        )
        chats += [(tokenizer.decode(ids), tokenizer.decode(own[own != -100])) for ids, own in pairs]
    lines = map(json.loads, (folder / "chats.jsonl").read_text().splitlines())
    texts = [[message["content"] for message in line["messages"]] for line in lines]
    answers = [(question, f" {answer}<|endoftext|>") for question, answer in texts]
    assert sorted(chats) == sorted((f"user: {q}\nassistant:{a}", a) for q, a in answers)


def test_using_a_tokenizer_keeps_the_cache_and_changing_it_does_not(tokenizer, tmp_path):
    def tokenize(rows):
        return tokenizer(rows["text"].to_pylist(), truncation=True, max_length=3)

    def cache():
        table = hr.from_arrow(pa.table({"text": ["a headrace feeds the wheel"]}))
        return table.map(tokenize).cache(tmp_path / "cache")[0]["input_ids"].tolist()

    tokenizer.pad_token = tokenizer.eos_token
    ids, before = cache(), identity(tmp_path / "cache")
    mapped = hr.from_arrow(pa.table({"text": ["a headrace feeds the wheel"]})).map(tokenize)
    tokenizer(["long " * 2000])
    tokenizer(["a", "b c"], padding=True)
    mapped.cache(tmp_path / "cache")
    assert identity(tmp_path / "cache") == before
    tokenizer.add_tokens(["headrace"])
    added = cache()
    tokenizer.truncation_side = "left"
    assert ids != added != cache()


def test_the_settings_of_a_bare_tokenizer_count(tokenizer, tmp_path):
    bare = copy.deepcopy(tokenizer.backend_tokenizer)
    table = hr.from_arrow(pa.table({"text": ["one two three"]})).map(
        lambda rows: {"ids": [each.ids for each in bare.encode_batch(rows["text"].to_pylist())]}
    )
    assert len(table.cache(tmp_path / "cache")[0]["ids"]) == 3
    bare.enable_truncation(2)
    assert len(table.cache(tmp_path / "cache")[0]["ids"]) == 2
