"""A fast, supervised data loader for machine-learning training.

``DataLoader`` replaces PyTorch's; ``Loader`` is the same engine without torch.
"""

import importlib
from typing import TYPE_CHECKING

# "name as name" tells type checkers that a name is public.
from headrace import _core
from headrace._base.worker_info import shard_iterable as shard_iterable
from headrace._base.worker_info import worker_info as worker_info
from headrace._errors import DataError as DataError
from headrace._errors import Error as Error
from headrace._errors import WorkerError as WorkerError
from headrace._fields.codes import Codes as Codes
from headrace._fields.collate import collate as collate
from headrace._fields.image import Image as Image
from headrace._fields.image import RandomCrop as RandomCrop
from headrace._fields.pad import Pad as Pad
from headrace._fields.sparse import Dense as Dense
from headrace._fields.sparse import Sparse as Sparse
from headrace._fields.values import Json as Json
from headrace._fields.values import Stack as Stack
from headrace._fields.values import Values as Values
from headrace._loader import Loader as Loader
from headrace._order.options import Blocks as Blocks
from headrace._order.options import Bucket as Bucket
from headrace._torch.install import install as install
from headrace._torch.install import uninstall as uninstall
from headrace._worker.stats import Stats as Stats

if TYPE_CHECKING:
    from headrace._formats.arrow.reader import read_arrow as read_arrow
    from headrace._formats.cells.h5ad import read_h5ad as read_h5ad
    from headrace._formats.cells.soma import read_soma as read_soma
    from headrace._formats.csv.reader import read_csv as read_csv
    from headrace._formats.image_folder import read_images as read_images
    from headrace._formats.in_memory import from_arrow as from_arrow
    from headrace._formats.json.reader import read_jsonl as read_jsonl
    from headrace._formats.parquet.reader import read_parquet as read_parquet
    from headrace._formats.pixeltable import read_pixeltable as read_pixeltable
    from headrace._table.table import Table as Table
    from headrace._table.table import concat as concat
    from headrace._torch.dataloader import DataLoader as DataLoader

__version__ = _core.version

# These import torch or pyarrow, so they are imported on first use.
_MODULES = {
    "DataLoader": "_torch.dataloader",
    "Table": "_table.table",
    "concat": "_table.table",
    "from_arrow": "_formats.in_memory",
    "read_arrow": "_formats.arrow.reader",
    "read_csv": "_formats.csv.reader",
    "read_h5ad": "_formats.cells.h5ad",
    "read_images": "_formats.image_folder",
    "read_jsonl": "_formats.json.reader",
    "read_parquet": "_formats.parquet.reader",
    "read_pixeltable": "_formats.pixeltable",
    "read_soma": "_formats.cells.soma",
}
_ADVICE = {
    "anndata": "install headrace with its h5ad extra",
    "duckdb": "install headrace with its csv extra",
    "h5py": "install headrace with its h5ad extra",
    "pandas": "install headrace with its h5ad or soma extra",
    "pyarrow": "install it",
    "tiledbsoma": "install headrace with its soma extra",
    "torch": "install it, or use headrace.Loader",
}

if not TYPE_CHECKING:
    _imported = [name for name, value in globals().items() if callable(value)]
    __all__ = [*_imported, *_MODULES, "__version__"]  # noqa: PLE0604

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
