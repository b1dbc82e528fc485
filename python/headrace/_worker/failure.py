"""An exception on its way from the dataset to the training loop."""

import contextlib
import pickle
import traceback
from typing import Any

from headrace._base import pickler
from headrace._errors import DataError, WorkerError
from headrace._worker import stacks

tidy_stacks = stacks.tidy  # the binding imports it from here


def _add_note(error: BaseException, note: str) -> None:
    """Unlike add_note, this works on a frozen dataclass too."""
    with contextlib.suppress(Exception):
        vars(error).setdefault("__notes__", []).append(note)


class Failure:
    """Is delivered instead of a batch. `where` says where the error was raised, or is empty."""

    def __init__(self, error: BaseException, where: str) -> None:
        if isinstance(error, StopIteration):
            cause, error = error, DataError("StopIteration was raised, and would lose the epoch")
            error.__cause__ = cause
        self._error = error
        self._where = where
        self._is_noted = not where

    def drop_frames(self) -> None:
        """Call this if delivery must wait: the frames would keep the loader's workers alive."""
        error: BaseException | None = self._error
        stack = "".join(traceback.format_tb(self._error.__traceback__)).rstrip()
        _add_note(self._error, f"Raised by the sampler, at:\n{stack}")
        while error and error.__traceback__:
            error = error.with_traceback(None).__cause__ or error.__context__

    def exception(self) -> BaseException:
        if not self._is_noted:
            self._is_noted = True
            _add_note(self._error, f"Raised {self._where}.")
        return self._error

    def __reduce__(self) -> tuple[Any, ...]:
        error = self._error
        kind = type(error)
        original = "".join(traceback.format_exception(error))
        message = f"Caught {kind.__name__} {self._where}.\nOriginal {original}"
        attributes = {name: _try_to_pickle(value) for name, value in vars(error).items()}
        return _receive, (_try_to_pickle(error), _try_to_pickle(kind), attributes, message)


def _try_to_pickle(value: object) -> bytes:
    try:
        return pickler.dumps(value)
    except Exception:
        return b""


class _Verbatim(str):
    """KeyError shows the repr of its argument, which would put a traceback on one line."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _rebuild(pickled: bytes, pickled_kind: bytes, attributes: dict[str, bytes]) -> BaseException:
    kind: type[BaseException] = pickle.loads(pickled_kind)
    with contextlib.suppress(Exception):
        if type(error := pickle.loads(pickled)) is kind:
            return error
    # Pickle would call the class with its args, which a custom __init__ may not take.
    base: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = base.__new__(kind)
    for name, value in attributes.items():
        with contextlib.suppress(Exception):
            vars(error)[name] = pickle.loads(value)
    return error  # type: ignore[no-any-return]


def _set_message(error: BaseException, message: str) -> None:
    """Make this the error's text, as PyTorch does. If the class ignores its args, add a note."""
    args = error.args
    with contextlib.suppress(Exception):
        error.args = (_Verbatim(message) if isinstance(error, KeyError) else message,)
        if message in str(error):
            return
        error.args = args
    _add_note(error, message)


def _receive(pickled: bytes, kind: bytes, attributes: dict[str, bytes], message: str) -> Failure:
    try:
        error = _rebuild(pickled, kind, attributes)
        _set_message(error, message)
    except Exception:
        error = WorkerError(message)
    return Failure(error, "")
