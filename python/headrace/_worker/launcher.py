"""Starting worker processes, by fork, spawn or forkserver.

Each worker gets multiprocessing's environment, so that queues and proxies work in it. We do not
call Process.start: only the engine supervises and reaps workers, and it may run in a daemon.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator
from multiprocessing import forkserver, resource_tracker, spawn
from typing import TYPE_CHECKING, Any

from headrace import _core
from headrace._base import cpython
from headrace._errors import WorkerError
from headrace._worker import main, signals
from headrace._worker.config import WorkerConfig
from headrace._worker.deadlock import waits
from headrace._worker.snapshot import Snapshot

if TYPE_CHECKING:
    from headrace._worker.payload import Payload

NO_FD = -1
MAIN_KEYS = ("init_main_from_name", "init_main_from_path")

# We have our own server, because it blocks signals and the program's server must not.
_fork_server = forkserver.ForkServer()


def start_method(context: Any) -> str:
    """The name of a context's start method. For None, the program's default, which stays unset."""
    if context is None:
        chosen = multiprocessing.get_start_method(allow_none=True)
        return chosen or multiprocessing.get_all_start_methods()[0]
    name = context if isinstance(context, str) else context.get_start_method()
    return name if name in ("fork", "forkserver") else "spawn"


@contextlib.contextmanager
def _starting(worker: int) -> Iterator[None]:
    try:
        yield
    except (OSError, WorkerError) as error:
        raise WorkerError(f"cannot start worker {worker}: {error}") from error


def _spawn(descriptors: list[int]) -> tuple[int, int, int]:
    """Returns the pid, NO_FD, and a pipe from which the process reads its instructions."""
    # Starting a tracker would leave a process behind; but if there is one, it must be shared.
    tracker = cpython.resource_tracker_fd()
    theirs, ours = os.pipe()
    try:
        process = subprocess.Popen(
            spawn.get_command_line(tracker_fd=tracker, pipe_handle=theirs),
            pass_fds=[*descriptors, theirs, *([tracker] if tracker else [])],
            start_new_session=True,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)
    process.returncode = 0  # or subprocess would reap it
    return process.pid, NO_FD, ours


def _reaches_fork_server() -> bool:
    """Start the server. False in a fork of the process that started it, which cannot use it."""
    _fork_server.set_forkserver_preload(cpython.fork_server_preloads())
    try:
        # The server may outlast any of the program's handlers, so it blocks all that it can.
        for helper in (resource_tracker, _fork_server):
            with signals.blocked(signals.BLOCKABLE):
                helper.ensure_running()
    except ChildProcessError:
        return False
    return True


def _ask_fork_server(descriptors: list[int]) -> tuple[int, int, int]:
    """Returns the pid, a pipe for the exit code, and a pipe like that of _spawn."""
    status, ours = _fork_server.connect_to_new_process(descriptors)
    try:
        return forkserver.read_signed(status), status, ours
    except BaseException:
        os.close(status)
        os.close(ours)
        raise


class Launcher:
    """Starts the processes of one pool, when the engine asks."""

    def __init__(self, config: WorkerConfig, method: str) -> None:
        self._config = config
        self._method = method
        self._payload: Payload | None = None  # kept, so that each worker gets the same dataset
        self._snapshot: Snapshot | None = None
        self.epoch: int | None = None  # the argument that each worker passes to set_epoch
        self.take_snapshot()

    def take_snapshot(self) -> None:
        config = self._config
        self._snapshot = Snapshot(
            config.dataset, collate_fn=config.collate_fn, worker_init_fn=config.worker_init_fn
        )

    def changes(self) -> dict[str, object]:
        """What the program has changed since the workers started, by its path; see Snapshot."""
        return self._snapshot.changes() if self._snapshot else {}

    def _is_forwarded(self, path: str, value: object) -> bool:
        """Whether this is an epoch, or a DataPipe's seed, which each worker is given anyway."""
        if self._config.datapipe_seed is not None and path.endswith("._seed"):
            return True
        is_attribute = path.startswith("dataset.") and ":" not in path
        return is_attribute and type(value) is int and value == self.epoch

    def refusal(self, clean: bool) -> str | None:
        """Why a new worker would get another dataset than the first workers did, or None."""
        if self._payload and (clean or self._method != "fork"):
            if self._payload.is_intact():
                return None
            return (
                "a pipe or a shared tensor that the workers were given has been closed since. "
                "Keep it for as long as they run. The next epoch starts new workers."
            )
        paths = [path for path, now in self.changes().items() if not self._is_forwarded(path, now)]
        if not paths:
            return None
        names = textwrap.shorten(", ".join(paths), 160, placeholder=" ...")
        return (
            f"{names} changed after the workers started. They do not see that, and a new worker "
            "would, so rows could be lost or repeated. Make such changes only between epochs and "
            "with persistent_workers=False, or keep what changes in shared memory. "
            "The next epoch starts new workers."
        )

    def start(self, worker: int, channel: int, lifeline: int, clean: bool) -> tuple[int, int]:
        """Returns the pid, and a descriptor for the exit code if the fork server is its parent."""
        if self._method == "fork" and not clean:
            with _starting(worker):
                return self._fork(channel, lifeline), NO_FD
        return self._start_spawned(worker, channel, lifeline, clean=clean)

    def close(self) -> None:
        """The pool has stopped."""
        self._snapshot = None
        if self._payload:
            self._payload.close()
            self._payload = None

    def _fork(self, channel: int, lifeline: int) -> int:
        survived = signals.survived()
        process = multiprocessing.get_context("fork").Process(
            target=main.run_forked, args=(self._config, channel, survived), daemon=True
        )
        main.flush_standard_streams()
        threads = threading.enumerate()
        pid = _core.fork(lifeline, survived)
        if pid == 0:
            try:
                waits.note_lost(threads)
                gc.freeze()  # do not finalise the parent's objects, or copy their pages
                cpython.clear_exit_handlers()
                cpython.run_forked_process(process, lifeline)
            finally:
                _core.exit(1)
        return pid

    def _start_spawned(
        self, worker: int, channel: int, lifeline: int, *, clean: bool
    ) -> tuple[int, int]:
        from headrace._worker import payload

        preparation = spawn.get_preparation_data(f"DataLoaderWorker-{worker}")
        # The worker runs the main script itself, once it is sure to die with this process.
        script = {key: preparation.pop(key) for key in MAIN_KEYS if key in preparation}
        if clean or not os.path.exists(script.get("init_main_from_path", sys.executable)):
            script = {}
        if self._payload is None:
            self._payload = self._pickle_config(runs_main=bool(script))
            self.take_snapshot()  # __getstate__ may have closed a handle

        descriptors = [channel, lifeline, *self._payload.descriptors]
        with _starting(worker):
            by_server = self._method == "forkserver" and _reaches_fork_server()
        info = main.SpawnInfo(
            worker,
            None if by_server else descriptors,
            script,
            self._config.is_stream,
            signals.survived(),
            releases=self._method == "spawn",
        )
        process = multiprocessing.get_context("spawn").Process(
            target=main.run_spawned, args=(info,), daemon=True
        )
        with payload.spawning():
            introduction = pickle.dumps(preparation) + pickle.dumps(process)
        with _starting(worker), signals.blocked(info.survived.numbers()):  # until it is a worker
            pid, status, pipe = (_ask_fork_server if by_server else _spawn)(descriptors)
        # If it has died already, the engine will see that.
        with contextlib.suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
            file.write(introduction)
        return pid, status

    def _pickle_config(self, *, runs_main: bool) -> "Payload":
        from headrace._worker.payload import Payload

        try:
            return Payload(self._config, runs_main=runs_main)
        except OSError as error:
            raise WorkerError(f"cannot hand the dataset to the workers: {error}") from error
        except Exception as error:
            error.add_note(
                "Workers that are not forked need the dataset, collate_fn and worker_init_fn "
                "to be picklable."
            )
            raise
