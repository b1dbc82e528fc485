"""What the manual's snippets take for granted: small files, and a few names."""

import io
import json
import re
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
import torch

import h5ad_support
import image_support
import tar_support

ROWS = 200
TEXTS = [" ".join(["word"] * (1 + n % 9) + [str(n)]) for n in range(ROWS)]


def tokenize(text):
    return [len(word) for word in text.split()]


# A page gets those that its prose introduces, as inline code.
NAMES = {
    "dataset": lambda: torch.utils.data.TensorDataset(torch.rand(ROWS, 4), torch.arange(ROWS)),
    "tokenize": lambda: tokenize,
}


def reviews():
    return pa.table(
        {"text": TEXTS, "tokens": [*map(tokenize, TEXTS)], "stars": np.arange(ROWS) % 5}
    )


def _write_reviews(path):
    path.mkdir()
    pq.write_table(reviews(), path / "part-0.parquet", row_group_size=50)


def _jpeg(seed):
    return image_support.encode(image_support.noise(48, 32, seed=seed), "JPEG")


def _write_pets(path):
    for n in range(20):
        folder = path / ("cat", "dog")[n % 2]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.jpg").write_bytes(_jpeg(n))


def _write_pets_table(path):
    pq.write_table(pa.table({"image": [_jpeg(n) for n in range(20)], "label": [0, 1] * 10}), path)


def _write_shards(path):
    for shard in range(4):
        members = []
        for n in range(10 * shard, 10 * shard + 10):
            values = {"jpg": _jpeg(n), "cls": b"%d" % (n % 2), "txt": b"a pet", "json": b'{"a": 1}'}
            np.save(tokens := io.BytesIO(), np.arange(1 + n % 5))
            values["npy"] = tokens.getvalue()
            members += [(f"{n:06}.{field}", value) for field, value in values.items()]
        tar_support.write(path / f"train-{shard:03}.tar", members)


def _cells():
    obs = {
        "cell_type": pd.Categorical(np.resize(["B cell", "T cell", "monocyte"], ROWS)),
        "tissue": pd.Categorical(np.resize(["lung", "blood"], ROWS)),
    }
    frame = pd.DataFrame(obs, pd.Index(h5ad_support.names("cell", ROWS), object))
    counts = scipy.sparse.csr_matrix(h5ad_support.counts(ROWS))
    genes = pd.Index(h5ad_support.names("gene", counts.shape[1]), object)
    var = pd.DataFrame({"highly_variable": np.arange(len(genes)) % 2 == 0}, genes)
    more = {"layers": {"counts": counts}, "obsm": {"X_pca": np.ones((ROWS, 2), "float32")}}
    return anndata.AnnData(counts, frame, var, **more)


def _write_h5ad(path):
    _cells().write_h5ad(path)


def _write_studies(path):
    path.mkdir()
    for name in ("first", "second"):
        _write_h5ad(path / f"{name}.h5ad")


def _write_soma(path):
    import tiledbsoma.io  # which only the integration tests have

    tiledbsoma.io.from_anndata(str(path), _cells(), "RNA", X_layer_name="raw")


def _write_lines(lines):
    return lambda path: path.write_text("".join(f"{line}\n" for line in lines))


FILES = {
    "atlas.h5ad": _write_h5ad,
    "atlas.soma": _write_soma,
    "corpus.jsonl": _write_lines([json.dumps({"text": text}) for text in TEXTS]),
    "examples/": lambda path: shutil.copytree(Path(__file__).parents[2] / "examples", path),
    "pets.parquet": _write_pets_table,
    "pets/": _write_pets,
    "reviews/": _write_reviews,
    "shards/": _write_shards,
    "studies/": _write_studies,
}


def write_files(code, folder):
    """Those that the code names."""
    for name, write in FILES.items():
        if re.search(rf"\b{re.escape(name)}", code):
            write(folder / name)
