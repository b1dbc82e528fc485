"""TileDB's settings and handles, which survive neither pickling nor a fork."""

import contextlib
import ctypes
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import tiledbsoma

from headrace._base.finalizers import WeakSet
from headrace._base.locks import Lock
from headrace._errors import DataError, Error
from headrace._io import forks, stores
from headrace._io.credentials import Secrets, redacted, split_secrets

FORK_WAIT_SECONDS = 10.0

# With a small working set, TileDB reuses its memory. By default half of its time is page faults.
_FOR_STREAMING = {
    "soma.init_buffer_bytes": str(2 << 20),
    "sm.mem.tile_upper_memory_limit": str(8 << 20),
}
_S3_KEYS = {
    "access_key": "vfs.s3.aws_access_key_id",
    "secret_key": "vfs.s3.aws_secret_access_key",
    "session_token": "vfs.s3.aws_session_token",
    "role_arn": "vfs.s3.aws_role_arn",
    "region": "vfs.s3.region",
    "scheme": "vfs.s3.scheme",
    "endpoint_override": "vfs.s3.endpoint_override",
    "anonymous": "vfs.s3.no_sign_request",
}
_COMMIT = re.compile(r"__(\d+)_")  # its time
_TILEDB_ERRORS = (
    tiledbsoma.SOMAError,
    RuntimeError,
    OSError,
    ValueError,
    LookupError,
    pa.ArrowException,
)


def _as_config(options: Mapping[str, Any]) -> dict[str, str]:
    config = dict(_FOR_STREAMING)
    for name, value in options.items():
        if name not in _S3_KEYS and "." not in name:
            raise TypeError(f"storage_options should be TileDB's or of {[*_S3_KEYS]}, not {name!r}")
        text = str(value)
        config[_S3_KEYS.get(name, name)] = text.lower() if isinstance(value, bool) else text
    if endpoint := options.get("endpoint_override"):
        scheme, _, config["vfs.s3.endpoint_override"] = endpoint.rpartition("://")
        config.setdefault("vfs.s3.scheme", scheme or "https")
        config.setdefault("vfs.s3.use_virtual_addressing", "false")
    return config


@dataclasses.dataclass(frozen=True)
class Location:
    """A SOMA object, as it was at one time."""

    uri: str
    config: Mapping[str, str] = dataclasses.field(repr=False)  # without the secrets
    secrets: Secrets
    timestamp_ms: int | None = None

    @classmethod
    def _of(
        cls, uri: str, config: Mapping[str, str], timestamp_ms: int | None = None
    ) -> "Location":
        if redacted(uri) != uri:
            raise ValueError(
                f"TileDB takes no password or query in the URL of {redacted(uri)}; "
                "give its settings in storage_options"
            )
        return cls(uri, *split_secrets(uri, config), timestamp_ms)

    @classmethod
    def of_path(cls, path: str, options: Mapping[str, Any]) -> "Location":
        if "://" in path and not path.startswith(("s3://", "s3a://", "file://")):
            return cls._of(path, _as_config(options))
        store, key = stores.locate(path, options)
        given = store.all_options if isinstance(store, stores.Remote) else options
        return cls._of(store.name(key), _as_config(given))

    @classmethod
    def of_handle(cls, opened: Any) -> "Location":
        config = opened.context.tiledb_config | _FOR_STREAMING
        return cls._of(opened.uri, config, opened.tiledb_timestamp_ms)

    def _whole_config(self) -> dict[str, Any]:
        return {**self.config, **self.secrets.reveal()}

    @property
    def name(self) -> str:
        return self.uri.removeprefix("file://")

    def open(self) -> Any:
        """Opens it with a new context, whose threads belong to this process."""
        context = tiledbsoma.SOMATileDBContext(tiledb_config=self._whole_config())
        _open_objects.add(context)
        opened = tiledbsoma.open(self.uri, context=context, tiledb_timestamp=self.timestamp_ms)
        _open_objects.add(opened)
        return opened

    def commits(self) -> list[str] | None:
        """The names of an array's writes up to the timestamp, or None if they cannot be listed."""
        if "://" in self.name and not self.name.startswith("s3://"):
            return None
        config = self._whole_config()
        options: dict[str, Any] = {n: config.get(key) or None for n, key in _S3_KEYS.items()}
        options["anonymous"] = options["anonymous"] == "true"
        store, key = stores.locate(f"{self.name}/__commits", options)
        try:
            names = [os.path.basename(entry.key) for entry in store.children(key)]
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            return None
        found = filter(None, map(_COMMIT.match, names))
        return sorted(each.string for each in found if int(each[1]) <= (self.timestamp_ms or 0))


@contextlib.contextmanager
def reading(where: str, secrets: Secrets) -> Iterator[None]:
    """Wraps every use of TileDB, and converts its errors."""
    if _reads.was_interrupted:
        raise Error("this process was forked while TileDB was reading; spawn it instead")
    try:
        with _reads.block():
            yield
    except Error:
        raise
    except _TILEDB_ERRORS as error:
        raise DataError(f"cannot read {where}: {secrets.explain(error)}") from error


class Handle:
    """An array that each process opens for itself, when it first needs it."""

    def __init__(self, location: Location, commits: list[str] | None) -> None:
        self.location = location
        self.commits = commits
        self._arrays: dict[int, Any] = {}  # by process
        self._lock = Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Handle, (self.location, self.commits)

    def get(self) -> Any:
        with self._lock:
            if os.getpid() not in self._arrays:
                self._arrays = {os.getpid(): self._open()}
            return self._arrays[os.getpid()]

    def _open(self) -> Any:
        """Checks the commits: a timestamp does not fix the contents, and lost writes read as 0."""
        array = self.location.open()
        if self.commits is not None and self.location.commits() not in (None, self.commits):
            raise DataError(f"{self.location.name} has changed since its table was made")
        return array


def _forget_open_objects() -> None:
    for each in _open_objects:  # freeing one would wait for the parent's threads
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
    _open_objects.clear()


_reads = forks.ForkGuard(FORK_WAIT_SECONDS)  # a read may hold process-wide locks
forks.decoding.register()
_open_objects: WeakSet[Any] = WeakSet()
os.register_at_fork(after_in_child=_forget_open_objects)
