"""A fast, supervised data loader for machine-learning training.

``DataLoader`` replaces PyTorch's; ``Loader`` is the same engine without torch.
"""

import importlib
from typing import TYPE_CHECKING

from headrace import augment
from headrace._base.worker_info import shard_iterable, worker_info
from headrace._core import version as __version__
from headrace._errors import DataError, Error, WorkerError
from headrace._fields.codes import Codes
from headrace._fields.collate import collate
from headrace._fields.crops import PaddedCrop, RandomCrop
from headrace._fields.image import Image, Mask, Views
from headrace._fields.pad import Pad
from headrace._fields.ranks import Ranks
from headrace._fields.sparse import Dense, Sparse
from headrace._fields.values import Json, Stack, Values
from headrace._loader import Loader
from headrace._order.options import Blocks, Bucket
from headrace._torch.compile import compile  # noqa: A004
from headrace._torch.install import install, uninstall
from headrace._worker.stats import Stats

if TYPE_CHECKING:
    from headrace._formats.arrow.reader import read_arrow
    from headrace._formats.cells.anndata_reader import read_anndata, read_h5ad
    from headrace._formats.cells.soma import read_soma
    from headrace._formats.csv.reader import read_csv
    from headrace._formats.image_folder import read_images
    from headrace._formats.in_memory import from_arrow
    from headrace._formats.json.reader import read_jsonl
    from headrace._formats.parquet.reader import read_parquet
    from headrace._formats.pixeltable import read_pixeltable
    from headrace._formats.tar.reader import read_tar
    from headrace._formats.tokens import read_tokens
    from headrace._table.mixture.mixture import Mixture, mix
    from headrace._table.table import Table, concat
    from headrace._torch.dataloader import DataLoader

__all__ = [
    "Blocks",
    "Bucket",
    "Codes",
    "DataError",
    "DataLoader",
    "Dense",
    "Error",
    "Image",
    "Json",
    "Loader",
    "Mask",
    "Mixture",
    "Pad",
    "PaddedCrop",
    "RandomCrop",
    "Ranks",
    "Sparse",
    "Stack",
    "Stats",
    "Table",
    "Values",
    "Views",
    "WorkerError",
    "__version__",
    "augment",
    "collate",
    "compile",
    "concat",
    "from_arrow",
    "install",
    "mix",
    "read_anndata",
    "read_arrow",
    "read_csv",
    "read_h5ad",
    "read_images",
    "read_jsonl",
    "read_parquet",
    "read_pixeltable",
    "read_soma",
    "read_tar",
    "read_tokens",
    "shard_iterable",
    "uninstall",
    "worker_info",
]

# These import torch or pyarrow, so they are imported on first use.
_MODULES = {
    "DataLoader": "_torch.dataloader",
    "Mixture": "_table.mixture.mixture",
    "Table": "_table.table",
    "concat": "_table.table",
    "from_arrow": "_formats.in_memory",
    "mix": "_table.mixture.mixture",
    "read_anndata": "_formats.cells.anndata_reader",
    "read_arrow": "_formats.arrow.reader",
    "read_csv": "_formats.csv.reader",
    "read_h5ad": "_formats.cells.anndata_reader",
    "read_images": "_formats.image_folder",
    "read_jsonl": "_formats.json.reader",
    "read_parquet": "_formats.parquet.reader",
    "read_pixeltable": "_formats.pixeltable",
    "read_soma": "_formats.cells.soma",
    "read_tar": "_formats.tar.reader",
    "read_tokens": "_formats.tokens",
}
_ADVICE = {
    "anndata": "install headrace with its h5ad extra",
    "duckdb": "install headrace with its csv extra",
    "h5py": "install headrace with its h5ad extra",
    "pandas": "install headrace with its h5ad or soma extra",
    "pyarrow": "install headrace with its arrow extra",
    "tiledbsoma": "install headrace with its soma extra",
    "torch": "install it, or use headrace.Loader",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        try:
            module = importlib.import_module(f"headrace.{_MODULES[name]}")
        except ModuleNotFoundError as error:
            if error.name not in _ADVICE:
                raise
            message = f"headrace.{name} needs {error.name}; {_ADVICE[error.name]}"
            raise ModuleNotFoundError(message, name=error.name) from error
        globals()[name] = getattr(module, name)
        return globals()[name]
