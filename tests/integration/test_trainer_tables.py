"""The Hugging Face Trainer over a Parquet table, under install()."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from transformers.trainer_utils import RemoveColumnsCollator

import headrace as hr
from headrace import _frameworks
from headrace._formats.parquet.reader import ParquetFiles
from headrace._table import loading, ordering
from headrace._table.base import split_rows
from support import assert_same, each

pytestmark = pytest.mark.timeout(600)

ROWS, GROUP = 600, 20


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, row, x, kind, labels):
        noise = torch.rand(())  # it shows whether a worker has touched the global generator
        self.seen.append({"row": row, "x": x, "kind": kind, "labels": labels, "noise": noise})
        return {"loss": self.weight * x.mean()}


def train(dataset, folder, workers):
    arguments = transformers.TrainingArguments(
        folder / "run",
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        save_strategy="no",
        num_train_epochs=2,
        per_device_train_batch_size=32,
        dataloader_num_workers=workers,
    )
    transformers.Trainer(model := Model(), arguments, train_dataset=dataset).train()
    return model.seen


@pytest.mark.parametrize("workers", [0, 2])
def test_the_trainer_gets_its_own_batches_and_each_row_group_is_decoded_once(
    tmp_path, monkeypatch, workers
):
    monkeypatch.setattr(ordering, "window_rows", lambda _: GROUP)  # the table counts as large
    monkeypatch.setattr(loading, "CHUNK_BYTES", 0)
    rows = np.arange(ROWS)
    columns = {
        "row": rows,
        "x": pa.FixedSizeListArray.from_arrays(np.arange(4 * ROWS, dtype="float32"), 4),
        "kind": pa.array([f"kind {row // 100}" for row in rows]).dictionary_encode(),
        "label": (rows % 3).astype("int8"),
        "unused": [[0] * (row % 3) for row in rows],
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet", GROUP)
    log, read = tmp_path / "decoded", ParquetFiles.read

    def noting(self, number, names):
        if "row" in names:
            with log.open("a") as file:
                file.write(f"{number}\n")
        return read(self, number, names)

    monkeypatch.setattr(ParquetFiles, "read", noting)
    monkeypatch.setattr(ParquetFiles, "joins_chunks", False)
    table = hr.read_parquet(tmp_path / "rows.parquet")
    stock = train(list(hr.from_arrow(pa.table(columns))), tmp_path, workers)
    hr.install()
    try:
        assert_same(train(table, tmp_path, workers), stock)
    finally:
        hr.uninstall()
    assert sorted(map(int, log.read_text().split())) == list(range(ROWS // GROUP))


NUMBERS = np.arange(3)
BY_COLUMNS = {
    "integer label": {"x": NUMBERS.astype("float64"), "label": NUMBERS.astype("uint8")},
    "float label": {"label": NUMBERS / 3, "flag": NUMBERS > 0, "text": ["a", None, "c"]},
    "label_ids": {"ids": np.eye(3, dtype="int32"), "label_ids": np.eye(3, dtype="int16")},
    "labels": {"labels": np.eye(3, dtype="float16"), "x": NUMBERS.astype("int32")},
}


@each("batch", BY_COLUMNS)
@pytest.mark.parametrize(
    "collate_fn",
    [
        transformers.default_data_collator,
        transformers.DefaultDataCollator(),
        RemoveColumnsCollator(transformers.default_data_collator, ["x", "label", "label_ids"]),
    ],
    ids=["function", "object", "wrapped"],
)
def test_only_the_first_batch_of_the_default_collator_is_taken_apart(batch, collate_fn):
    splits = []
    ours = _frameworks.ColumnCollator.of(collate_fn, lambda *a: splits.append(a) or split_rows(*a))
    for _ in range(2):
        assert_same(ours(batch), collate_fn(split_rows(batch, 3)))
    assert len(splits) == 1


def test_other_batches_and_other_collators_get_rows():
    ours = _frameworks.ColumnCollator.of(transformers.default_data_collator, split_rows)
    for _ in range(2):
        assert ours({"x": [np.ones(2), np.zeros(2)]})["x"].tolist() == [[1, 1], [0, 0]]
    for other in (transformers.DefaultDataCollator("np"), RemoveColumnsCollator(list, ["x"]), None):
        assert _frameworks.ColumnCollator.of(other, split_rows) is None
