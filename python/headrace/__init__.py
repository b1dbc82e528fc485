"""A fast, supervised data loader for machine-learning training.

``DataLoader`` replaces PyTorch's; ``Loader`` is the same engine without torch.
"""

from typing import TYPE_CHECKING

from headrace._collate_fields import collate
from headrace._core import version as __version__
from headrace._errors import DataError, Error, WorkerError
from headrace._fields import Codes, Pad
from headrace._info import shard_iterable, worker_info
from headrace._install import install, uninstall
from headrace._loader import Loader
from headrace._rules import Blocks, Bucket

if TYPE_CHECKING:
    from headrace._dataloader import DataLoader

__all__ = [
    "Blocks",
    "Bucket",
    "Codes",
    "DataError",
    "DataLoader",
    "Error",
    "Loader",
    "Pad",
    "WorkerError",
    "__version__",
    "collate",
    "install",
    "shard_iterable",
    "uninstall",
    "worker_info",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import torch only for those who ask for the drop-in."""
        if name != "DataLoader":
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        try:
            from headrace._dataloader import DataLoader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            message = "headrace.DataLoader needs torch; install it, or use headrace.Loader"
            raise ModuleNotFoundError(message, name="torch") from error
        globals()[name] = DataLoader
        return DataLoader
