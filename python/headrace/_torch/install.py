"""Putting PyTorch's own DataLoaders on the engine."""

import importlib.machinery
import multiprocessing
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

MODULE = "torch.utils.data.dataloader"

_stock: Any = None  # DataLoader._get_iterator, while ours is in its place


def _get_iterator(loader: Any) -> Any:
    from headrace._base import options
    from headrace._torch import choose_order
    from headrace._torch.iterator import LoaderView, TorchIterator
    from headrace._worker.engine import Engine

    engine = vars(loader).get("_headrace_engine")
    batch_order = choose_order.of_plain_loader(loader, engine and engine.batch_order)
    if engine is None or engine.batch_order is not batch_order:
        engine = vars(loader)["_headrace_engine"] = Engine(batch_order)
    view = LoaderView(
        loader, retries=options.RETRIES, on_error="raise", threads=None, _has_seed=False
    )
    return TorchIterator(view, engine, shares_by_rank=False)


def _stats(loader: Any) -> Any:
    """As ``headrace.DataLoader.stats``."""
    from headrace import _core
    from headrace._worker import stats

    engine = vars(loader).get("_headrace_engine")
    return engine.stats() if engine else stats.read(_core.SharedResources(), [])


def _patch(module: Any) -> None:
    global _stock
    if _stock is None:
        _stock, module.DataLoader._get_iterator = module.DataLoader._get_iterator, _get_iterator
        module.DataLoader.stats = _stats


class _OnImport:
    """Waits for the program to import torch: it may first want to set torch's environment."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec: Any = name == MODULE and importlib.machinery.PathFinder.find_spec(name, path, target)
        if not spec:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]


class _Heirloom:
    """Installs the engine wherever it is unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, ()


def _inherit() -> _Heirloom:
    install()
    return _Heirloom()


def _legacy() -> dict[str, Any]:
    """What multiprocessing hands on to the processes that this one starts, by any method."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


def install() -> None:
    """From now on, iterate over each ``torch.utils.data.DataLoader`` with headrace's engine.

    That includes loaders that exist already, and those that frameworks build for themselves,
    also in processes that ``multiprocessing`` starts later. Each gains ``stats()``.
    """
    _legacy()["headrace"] = _Heirloom()
    if module := sys.modules.get(MODULE):
        _patch(module)
    elif _OnImport not in sys.meta_path:
        sys.meta_path.insert(0, _OnImport)


def uninstall() -> None:
    """Undo ``install()``. Iterators and persistent workers that are running go on."""
    global _stock
    _legacy().pop("headrace", None)
    if _OnImport in sys.meta_path:
        sys.meta_path.remove(_OnImport)
    if _stock is not None:
        sys.modules[MODULE].DataLoader._get_iterator, _stock = _stock, None
        del sys.modules[MODULE].DataLoader.stats
