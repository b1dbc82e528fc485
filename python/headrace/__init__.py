"""A fast, supervised data loader for machine-learning training.

``DataLoader`` replaces PyTorch's; ``Loader`` is the same engine without torch.
"""

from typing import TYPE_CHECKING

from headrace._core import version as __version__
from headrace._errors import DataError, Error, WorkerError
from headrace._info import worker_info
from headrace._loader import Loader

if TYPE_CHECKING:
    from headrace._dataloader import DataLoader

__all__ = [
    "DataError",
    "DataLoader",
    "Error",
    "Loader",
    "WorkerError",
    "__version__",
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
