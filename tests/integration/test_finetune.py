"""The language-model example, and caches of what a real Hugging Face tokenizer gives."""

import copy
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
    assert "120 rows" in capsys.readouterr().out
    assert identity(folder / "tokens.arrow") == before


def test_labels_are_the_answer_and_minus_100_elsewhere(first_run, example, tokenizer, tmp_path):
    table = example["prepare"](first_run[0] / "sums.jsonl", tmp_path / "cache", tokenizer)
    batch = next(iter(hr.DataLoader(table, batch_size=3)))
    ids, labels, mask = batch["input_ids"], batch["labels"], batch["attention_mask"]
    assert tokenizer.decode(ids[0][mask[0]]) == "What is 0 plus 3? It is 3.<|endoftext|>"
    assert tokenizer.decode(labels[0][labels[0] != -100]) == " It is 3.<|endoftext|>"
    assert labels[~mask].unique().tolist() == [-100]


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
