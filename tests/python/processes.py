"""Datasets that misbehave, and programs to watch from outside, for the supervision tests.

Nothing here imports torch, so that a clean interpreter starts quickly.
"""

import contextlib
import ctypes
import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
import uuid
import warnings
from pathlib import Path

import psutil

import headrace as hr

FOREVER = 600
PATIENCE = 30  # seconds, for what should take a moment on a quiet machine

# Too large to be mistaken for a pid or a line number.
FAR = 87_654_000


def wait_until(predicate, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not predicate():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def is_alive(process):
    try:
        return process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


def holdings():
    """What a loader must give back. Zombies count as children."""
    gc.collect()
    return {
        "children": len(psutil.Process().children()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "mappings": Path("/proc/self/maps").read_text().count("headrace (deleted)"),
    }


def die(how):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        os._exit(3)
    if how == "sys.exit":
        sys.exit(4)
    os.kill(os.getpid(), getattr(signal, how))
    time.sleep(FOREVER)


def sleep_forever():
    time.sleep(FOREVER)


def block_holding_the_gil():
    """No signal ends this wait; but it has a deadline, and so is no deadlock."""
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_timedlock(mutex, (ctypes.c_long * 2)(int(time.time()) + FOREVER, 0))


class Tally:
    """Counts across processes, and outlasts them."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def add(self):
        """The count, with this one."""
        with self.path.open("ab", buffering=0) as file:
            file.write(b".")
            return file.tell()

    @property
    def count(self):
        return self.path.stat().st_size


class Death:
    """Kills its first few callers."""

    def __init__(self, folder, how="SIGKILL", times=1):
        self.calls = Tally(folder / "deaths")
        self.how = how
        self.times = times

    def __call__(self, *_):
        if self.calls.add() <= self.times:
            die(self.how)


class Rows:
    """Row i is i. `mischief` is called first, at the given indices or else at all."""

    def __init__(self, size=32, mischief=None, at=None):
        self.size = size
        self.mischief = mischief
        self.at = at

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.mischief and (self.at is None or index in self.at):
            self.mischief()
        return index


class BatchedRows(Rows):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Stream:
    """Each worker's share of `rows`."""

    def __init__(self, rows):
        self.rows = rows

    def share(self):
        worker = hr.worker_info()
        return range(worker.id, len(self.rows), worker.num_workers)

    def __iter__(self):
        return (self.rows[index] for index in self.share())


class ResumableStream(Stream):
    position = 0

    def __iter__(self):
        for index in self.share()[self.position :]:
            row = self.rows[index]
            self.position += 1
            yield row
        self.position = 0

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class CountsItsSource:
    """Gives a stream with a `source` a state: how far that has been read."""

    read = start = 0

    def source(self):
        self.read, self.start = self.start, 0
        for row in list(super().source())[self.read :]:
            self.read += 1
            yield row

    def state_dict(self):
        return {"read": self.read}

    def load_state_dict(self, state):
        self.start = state["read"]


def loader_of(dataset, **options):
    return hr.Loader(dataset, **{"batch_size": 4, "num_workers": 2, **options})


def rows_of(batches):
    return [int(row) for batch in batches for row in batch]


@contextlib.contextmanager
def hearing():
    """Gives a list that holds, afterwards, the text of each RuntimeWarning."""
    heard = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield heard
        finally:
            heard += [str(each.message) for each in caught if each.category is RuntimeWarning]


def run_epoch(batches):
    """The rows, and the warnings."""
    with hearing() as heard:
        return rows_of(batches), heard


class Program:
    """Calls a module-level function in a new interpreter, which has a session of its own."""

    def __init__(self, folder, function, *arguments):
        self._result = folder / "result"
        self._output = folder / "output"
        self._seen = set()
        self.temp = folder / "temp"
        self.temp.mkdir()
        # The fork server's socket goes there, and its path may have only 107 bytes.
        self._shortcut = Path(f"/tmp/headrace-{uuid.uuid4().hex}")
        self._shortcut.symlink_to(self.temp)
        self._result.write_bytes(pickle.dumps((function, arguments)))
        path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-c", "import processes; processes._call()", self._result],
                env={**os.environ, "PYTHONPATH": path, "TMPDIR": str(self._shortcut)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._shortcut.unlink()

    def family(self):
        """The living among it and its descendants, now or at any earlier call."""
        if self.process.poll() is None:
            head = psutil.Process(self.process.pid)
            self._seen.update([head, *head.children(recursive=True)])
        return [process for process in self._seen if is_alive(process)]

    def output(self):
        return self._output.read_text(errors="replace")

    def result(self):
        assert self.process.wait(2 * PATIENCE) == 0, self.output()
        return pickle.loads(self._result.read_bytes())


def _call():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and so does one under nohup
    with open(sys.argv[1], "r+b") as file:
        function, arguments = pickle.load(file)
        result = function(*arguments)
        file.seek(0)
        pickle.dump(result, file)


def call_alone(folder, function, *arguments):
    """What the function returns in a new interpreter, whose state it is free to ruin."""
    with Program(folder, function, *arguments) as program:
        return program.result()
