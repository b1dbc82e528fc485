"""An exception on its way from the dataset to the training loop."""

import contextlib
import copy
import pickle
import traceback
from typing import Any

from headrace._base import pickler
from headrace._errors import DataError, WorkerError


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


def _blank(kind: type[BaseException]) -> BaseException:
    """An instance, made without running the class's own constructor."""
    base: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    return base.__new__(kind)  # type: ignore[no-any-return]


def _rebuild(pickled: bytes, pickled_kind: bytes, attributes: dict[str, bytes]) -> BaseException:
    kind: type[BaseException] = pickle.loads(pickled_kind)
    with contextlib.suppress(Exception):
        if type(error := pickle.loads(pickled)) is kind:
            return error
    # Pickle would call the class with its args, which a custom __init__ may not take.
    error = _blank(kind)
    for name, value in attributes.items():
        with contextlib.suppress(Exception):
            vars(error)[name] = pickle.loads(value)
    return error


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


def _without_frames(error: BaseException, causes: int = 4) -> BaseException:
    try:
        twin = copy.copy(error)
    except Exception:  # its __init__ does not take its args
        twin = _blank(type(error))
    vars(twin).update(vars(error), __notes__=list(getattr(error, "__notes__", ())))
    cause = _without_frames(error.__cause__, causes - 1) if error.__cause__ and causes else None
    for name, value in (("args", error.args), ("__cause__", cause)):
        BaseException.__setattr__(twin, name, value)  # it may be a frozen dataclass
    return twin


class FailedLoad:
    """Gives each batch that needs a chunk its own copy of the error. A chunk must keep no frames:
    they lead to the iterator that holds the chunk, in a cycle that the collector cannot see."""

    def __init__(self, error: BaseException) -> None:
        stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        self._error = _without_frames(error)
        if stack:
            self._error.__notes__.append(f"Raised while loading a chunk, at:\n{stack}")

    def __call__(self) -> Failure:
        return Failure(_without_frames(self._error), "")
