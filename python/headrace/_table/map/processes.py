"""Runs copies of a map's function in other processes, while all rows of a table are computed.

Each process is a new interpreter, since the threads of this one make a fork unsafe. A thread that
needs a call takes an idle process, or starts one.
"""

import contextlib
import fcntl
import functools
import io
import multiprocessing.connection
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle
import pyarrow as pa

from headrace._base import pickler
from headrace._errors import DataError, WorkerError
from headrace._table.map.map_function import MapFunction, Types, delegates
from headrace._table.map.mapped import Mapped
from headrace._table.values.arrays import assemble, columns_of

_CACHED_FUNCTION = type(functools.cache(len))
_MAIN = f"""
import sys
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))
"""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """cloudpickle refers to a script's cached function by a name that only this process has."""
        is_cached = type(value) is _CACHED_FUNCTION
        if is_cached and (value.__module__ == "__main__" or not pickler.is_importable(value)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note, or a DataError if it does not survive pickling."""
    text = "".join(traceback.format_exception(error))
    vars(error).setdefault("__notes__", []).append(f"In a process of the map:\n{text}")
    with contextlib.suppress(Exception):
        if type(cloudpickle.loads(cloudpickle.dumps(error))) is type(error):
            return error
    return DataError(f"map's function failed in another process:\n{text}")


def serve(descriptor: int) -> None:
    """The main function of a process."""
    connection, function = multiprocessing.connection.Connection(descriptor), None
    with contextlib.suppress(EOFError, ConnectionError):
        pickled = connection.recv_bytes()
        while True:
            schema, columns, first, types = connection.recv()
            try:
                function = function or pickle.loads(pickled)
                reply = pickler.dumps(function.compute(assemble(schema, columns), first, types))
            except Exception as error:
                reply = cloudpickle.dumps(_portable(error))
            sys.stdout.flush()  # the process ends by a signal
            connection.send_bytes(reply)


class _Process:
    def __init__(self) -> None:
        self.connection, theirs = multiprocessing.connection.Pipe()
        self.has_function = False
        command = [sys.executable, "-c", _MAIN, str(theirs.fileno()), *map(str, sys.path)]
        lifeline, self._lifeline = os.pipe()
        with theirs, open(lifeline, "rb"):
            try:
                self.child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), lifeline),
                    process_group=0,
                )
            except BaseException:
                os.close(self._lifeline)
                raise
            # When our end of the pipe closes, for whatever reason, the kernel kills that group.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self.child.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def reply(self) -> Any:
        """The function's own children may keep the connection open after the process has died."""
        while not self.connection.poll(1):
            if self.child.poll() is not None:
                raise EOFError
        return self.connection.recv()

    def stop(self) -> None:
        os.close(self._lifeline)
        self.child.kill()  # a fork of this process may still hold the lifeline
        self.child.wait()


class _Pool:
    """Its `compute` is that of the function. Any thread may call it."""

    def __init__(self, function: MapFunction) -> None:
        try:
            _Pickler(file := io.BytesIO()).dump(function)
        except Exception as error:
            raise TypeError(
                f'with parallel="processes", map\'s function must be picklable: {error}; create '
                "that object inside a function that is decorated with functools.cache"
            ) from error
        self._pickled = file.getvalue()
        self._lock = threading.Lock()
        self._all: list[_Process] | None = []  # None once the pool is closed
        self._idle: list[_Process] = []

    def _take(self) -> _Process:
        with self._lock:
            if self._all is None:
                raise WorkerError("the processes of the map have been stopped")
            if self._idle:
                return self._idle.pop()
            self._all.append(_Process())
            return self._all[-1]

    def compute(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        request = pickler.dumps((batch.schema, columns_of(batch), first, types))
        process = self._take()
        try:
            if not process.has_function:
                process.connection.send_bytes(self._pickled)
                process.has_function = True
            process.connection.send_bytes(request)
            reply = process.reply()
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.child.wait(1)
            code = process.child.returncode
            how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
            raise WorkerError(
                f"the process that ran map's function for the {len(batch)} rows from {first} "
                f"has ended ({how})"
            ) from None
        self._idle.append(process)
        if isinstance(reply, Exception):
            raise reply
        return dict(reply)

    def close(self) -> None:
        with self._lock:
            processes, self._all = self._all or [], None
        self._idle.clear()
        for process in processes:
            process.stop()


@contextlib.contextmanager
def for_maps(maps: Sequence[Mapped]) -> Iterator[None]:
    """In this block, the maps with parallel="processes" use them, unless a map is serial.

    A thread that outlives the block keeps the closed pools, so it never calls a function itself.
    """
    functions = dict.fromkeys(each.function for each in maps)
    with contextlib.ExitStack() as stack:
        if all(each.parallel for each in functions):
            pools = {
                each: stack.enter_context(contextlib.closing(_Pool(each))).compute
                for each in functions
                if each.parallel == "processes"
            }
            stack.callback(delegates.reset, delegates.set(pools))
        yield
