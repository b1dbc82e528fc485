"""A store that is reached over a network. It retries requests, and notices changed files."""

import dataclasses
import functools
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pyarrow as pa

from headrace._base.locks import Lock
from headrace._io import tasks
from headrace._io.client import ChangedError, Client, Entry, FileState, TemporaryError
from headrace._io.credentials import Secrets, nested, redacted

T = TypeVar("T")

READ_SECONDS = 60.0  # how long a read from a failing server is retried
FIND_SECONDS = 3.0  # short: a server that has never answered is probably a wrong address
MAX_PAUSE_SECONDS = 2.0

_SETTING = re.compile(r"^(AWS|GOOGLE|AZURE|HF)_|_proxy$", re.IGNORECASE)  # read by a new client
_ADVICE = (
    " (Check the credentials in the environment or in storage_options. For a public bucket, pass "
    'storage_options={"anonymous": True}.)'
)

# The key includes the process id: a forked child must not use or close its parent's connections.
_clients: dict[tuple[int, str], Client] = {}
_clients_lock = Lock()
_jitter = random.SystemRandom()  # leaves the program's generator alone


class OwnClient:
    """A store's client in this process. A pickle or a forked child makes its own."""

    __slots__ = ("_client", "_pid")

    def __init__(self, client: Client | None = None) -> None:
        self.set(client)

    def set(self, client: Client | None) -> None:
        self._client, self._pid = client, os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return OwnClient, ()

    def __deepcopy__(self, memo: object) -> "OwnClient":
        return self

    def get(self) -> Client | None:
        return self._client if self._pid == os.getpid() else None


@dataclasses.dataclass(frozen=True)
class Remote:
    """A bucket, a server or a file system. Its keys are paths within it.

    Its methods raise OSError for a failed request. Ctrl-C does not wait for them.
    """

    address: str
    connect: Callable[[dict[str, Any]], Client] = dataclasses.field(compare=False, repr=False)
    options: Mapping[str, Any] = dataclasses.field(hash=False)  # without the secrets
    secrets: Secrets = dataclasses.field(compare=False)
    own: OwnClient = dataclasses.field(default_factory=OwnClient, compare=False, repr=False)
    is_immutable: bool = False

    @property
    def all_options(self) -> dict[str, Any]:
        return nested({**self.options, **self.secrets.reveal()})

    @property
    def has_listings(self) -> bool:
        return not self.address.startswith(("http:", "https:"))

    def name(self, key: str) -> str:
        return redacted(key) if "://" in key else f"{self.address}/{key.lstrip('/')}"

    def resolved(self, key: str) -> str:
        return key

    def explain(self, error: BaseException) -> str:
        """Adds the usual cause if a bucket has refused every request."""
        client, text = self.own.get(), self.secrets.explain(error)
        is_refused = client and not client.has_answered and not isinstance(error, TemporaryError)
        is_bucket = self.address.startswith(("s3:", "gs:"))
        return text + _ADVICE if is_refused and is_bucket and not self.secrets.are_missing else text

    def _client(self) -> Client:
        if client := self.own.get():
            return client
        options = self.all_options
        settings = sorted(each for each in os.environ.items() if _SETTING.search(each[0]))
        which = os.getpid(), f"{self.address} {self.connect} {options} {settings}"
        with _clients_lock:
            if which not in _clients:
                _clients[which] = self.connect(options)
        if not self.secrets.are_missing:  # otherwise they may still be given
            self.own.set(_clients[which])
        return _clients[which]

    def _retry(self, request: Callable[[Client], T], is_patient: bool) -> T:
        client, failed_at, pause = self._client(), None, 0.1
        while True:
            tasks.check_cancelled()
            began = time.monotonic()
            try:
                result = request(client)
            except TemporaryError as error:
                failed_at = failed_at or began
                is_known = error.wait_seconds or (is_patient and client.has_answered)
                seconds = READ_SECONDS if is_known else min(FIND_SECONDS, READ_SECONDS)
                wait = max(pause * _jitter.uniform(0.5, 1), error.wait_seconds)
                if time.monotonic() + wait > failed_at + seconds:
                    raise
            else:
                client.has_answered = True
                return result
            tasks.sleep(wait)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)

    def request(self, request: Callable[[Client], T], *, is_patient: bool = False) -> T:
        """Repeats the request while it fails in a way that may pass."""
        return tasks.call(functools.partial(self._retry, request, is_patient))

    def entry(self, key: str) -> Entry:
        return self.request(lambda client: client.entry(key))

    def children(self, key: str) -> list[Entry]:
        return self.request(lambda client: client.children(key, recursive=False))

    def descendants(self, key: str) -> list[Entry]:
        return self.request(lambda client: client.children(key, recursive=True))

    def current(self, entry: Entry, state: FileState) -> Entry:
        """Describes a file as it is. Raises ChangedError unless it is still `entry`."""
        return self.request(functools.partial(_check, entry, state), is_patient=True)

    def _check_since(self, moment: float, entry: Entry, state: FileState) -> None:
        """One check serves all the reads that had ended when it began."""

        def check(client: Client) -> None:
            with state.lock.held(while_waiting=tasks.paused):
                tasks.check_cancelled()
                if not state.is_checked or state.checked_at < moment:
                    _check(entry, state, client)

        self.request(check, is_patient=True)

    def read(self, entry: Entry, state: FileState, start: int, end: int) -> pa.Buffer:
        """Returns bytes of the file as it was when it was found, or raises ChangedError."""
        needs_checks = not (self.is_immutable or self._client().describes_reads)
        if needs_checks and not state.is_checked:
            self._check_since(0, entry, state)
        try:
            data, now = self.request(
                lambda client: client.read(entry.key, state, start, end), is_patient=True
            )
        except OSError as error:
            if needs_checks and not isinstance(error, TemporaryError):
                self._check_since(time.monotonic(), entry, state)  # it may explain the failure
            raise
        if now:
            _compare(entry, state, now)
        elif needs_checks:
            self._check_since(time.monotonic(), entry, state)
        if data.size != end - start:
            raise OSError(f"the store gave {data.size} bytes instead of {end - start}")
        return data


def _compare(entry: Entry, state: FileState, now: Entry) -> None:
    """Allows a second of difference, because a listing has finer times than a header."""
    state.tag = state.tag or entry.tag or now.tag
    is_as_old = abs(now.modified_ns - entry.modified_ns) < 10**9
    if now.size != entry.size or now.tag != state.tag or not is_as_old:
        raise ChangedError


def _check(entry: Entry, state: FileState, client: Client) -> Entry:
    with state.lock:
        began = time.monotonic()
        now = client.check(entry.key, state)
        _compare(entry, state, now)
        state.checked_at, state.pid = began, os.getpid()
    return now
