"""Where files are stored: on this machine, or in an object store that may fail for a while."""

import dataclasses
import os
import re
import stat
import time
import urllib.parse
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.fs

from headrace._io.credentials import QUERY, USER_INFO, Secrets, is_secret, redacted, split_secrets

T = TypeVar("T")

_URL = re.compile(rf"(\w[\w+.-]*)://(?:({USER_INFO})@)?([^/?]*)/?(.*?)(?:\?({QUERY}))?", re.DOTALL)
_FROM_FSSPEC = {
    "key": "access_key",
    "secret": "secret_key",
    "token": "session_token",
    "anon": "anonymous",
    "endpoint_url": "endpoint_override",
    "region_name": "region",
    "aws_access_key_id": "access_key",
    "aws_secret_access_key": "secret_key",
    "aws_session_token": "session_token",
}
# pyarrow also raises OSError for damaged data, so only the message identifies a network error.
_NETWORK_ERROR = re.compile(r"AWS Error|google::cloud|Azure Error")
_PERMANENT_ERROR = re.compile(
    r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH|NOT_FOUND|status [34]0[0-7]"
)

# The key includes the process id: a forked child must not use or close its parent's connections.
_connections: dict[tuple[int, str, str], tuple[pa.fs.FileSystem, str]] = {}


class Entry(NamedTuple):
    key: str
    is_folder: bool
    size: int
    modified_ns: int


def is_network_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and bool(_NETWORK_ERROR.search(str(error)))


def is_hidden(name: str) -> bool:
    """As in Spark, a partition's key may begin with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


@dataclasses.dataclass(frozen=True)
class Local:
    """The local file system. Its keys are absolute paths."""

    def name(self, key: str) -> str:
        return key

    def entry(self, key: str) -> Entry:
        found = os.stat(key)
        return Entry(key, stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def is_same(self, a: Entry, b: Entry) -> bool:
        return a == b

    def children(self, key: str) -> list[Entry]:
        """A broken link is listed with a size of -1, so that the missing file raises an error."""
        paths = [os.path.join(key, name) for name in os.listdir(key)]
        return [self.entry(p) if os.path.exists(p) else Entry(p, False, -1, 0) for p in paths]

    def descendants(self, key: str, above: tuple[str, ...] = ()) -> Iterator[Entry]:
        if (real := os.path.realpath(key)) in above:
            return
        for child in self.children(key):
            yield child
            if child.is_folder and not is_hidden(os.path.basename(child.key)):
                yield from self.descendants(child.key, (*above, real))

    def open(self, key: str) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(key))

    def retry(self, action: Callable[[], T], seconds: float) -> T:
        return action()

    def explain(self, error: BaseException) -> str:
        return str(error).strip()


@dataclasses.dataclass(frozen=True)
class Remote:
    """A bucket. Its keys are paths within it."""

    address: str
    options: Mapping[str, Any] = dataclasses.field(hash=False)  # without the secrets
    secrets: Secrets = dataclasses.field(compare=False)

    @property
    def all_options(self) -> dict[str, Any]:
        return {**self.options, **self.secrets.reveal()}

    def _connect(self) -> tuple[pa.fs.FileSystem, str]:
        options = self.all_options
        if not self.address.startswith("s3://"):
            return pa.fs.FileSystem.from_uri(options["uri"])  # type: ignore[no-any-return]
        bucket = self.address.removeprefix("s3://")
        variables = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
        if not ({"region", "endpoint_override"} & options.keys() or any(map(os.getenv, variables))):
            options["region"] = pa.fs.resolve_s3_region(bucket)
        options.setdefault("retry_strategy", pa.fs.AwsStandardS3RetryStrategy(1))  # we retry
        try:
            return pa.fs.S3FileSystem(**options), bucket
        except TypeError as error:
            raise TypeError(
                f"storage_options should be for pyarrow's S3FileSystem: {self.explain(error)}"
            ) from None

    def _locate(self, key: str) -> tuple[pa.fs.FileSystem, str]:
        which = os.getpid(), self.address, repr(self.all_options)
        if which not in _connections:
            _connections.setdefault(which, self._connect())
        filesystem, root = _connections[which]
        return filesystem, f"{root.rstrip('/')}/{key}"

    def name(self, key: str) -> str:
        return f"{self.address}/{key}"

    @staticmethod
    def _entry(key: str, info: pa.fs.FileInfo) -> Entry:
        return Entry(key, not info.is_file, info.size or 0, info.mtime_ns or 0)

    def entry(self, key: str) -> Entry:
        filesystem, path = self._locate(key)
        info = filesystem.get_file_info(path.rstrip("/"))
        if info.type == pa.fs.FileType.NotFound:
            raise FileNotFoundError(self.name(key))
        return self._entry(key, info)

    def is_same(self, a: Entry, b: Entry) -> bool:
        """Allows a second of difference, because a listing has finer times than a header."""
        return a.size == b.size and abs(a.modified_ns - b.modified_ns) < 10**9

    def children(self, key: str, *, recursive: bool = False) -> list[Entry]:
        filesystem, path = self._locate(key)
        infos = filesystem.get_file_info(pa.fs.FileSelector(path.rstrip("/"), recursive=recursive))
        return [self._entry(info.path[len(path) - len(key) :], info) for info in infos]

    def descendants(self, key: str) -> list[Entry]:
        return self.children(key, recursive=True)

    def open(self, key: str) -> pa.NativeFile:
        filesystem, path = self._locate(key)
        return filesystem.open_input_file(path)

    def retry(self, action: Callable[[], T], seconds: float) -> T:
        """Retries the action for about `seconds` while the server or the network fails."""
        deadline, pause = None, 0.1
        while True:
            try:
                return action()
            except OSError as error:
                deadline = deadline or time.monotonic() + seconds
                is_temporary = is_network_error(error) and not _PERMANENT_ERROR.search(str(error))
                if not is_temporary or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 2)

    def explain(self, error: BaseException) -> str:
        return self.secrets.explain(error)


Store = Local | Remote


def _s3_options(user: str | None, query: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = dict(urllib.parse.parse_qsl(query or ""))
    if user:
        key, _, secret = map(urllib.parse.unquote, user.partition(":"))
        options |= {"access_key": key, "secret_key": secret}
    options |= {**(given.get("client_kwargs") or {}), **given, "client_kwargs": None}
    return {_FROM_FSSPEC.get(name, name): v for name, v in options.items() if v is not None}


def _public_uri(scheme: str, user: str | None, host: str, query: str | None) -> str:
    """Removes the secrets. In some schemes, a user with no password is a container or account."""
    is_named = scheme in ("abfs", "abfss", "gcs", "gs", "hdfs") and user and ":" not in user
    pairs = [pair for pair in urllib.parse.parse_qsl(query or "") if not is_secret(*pair)]
    public = "?" + urllib.parse.urlencode(pairs, safe=":/") if pairs else ""
    return f"{scheme}://{f'{user}@' if is_named else ''}{host}/{public}"


def locate(path: str, options: Mapping[str, Any]) -> tuple[Store, str]:
    """Returns the store of a path or URL, and its key there. Local paths ignore the options."""
    if not (url := _URL.fullmatch(path)):
        if "://" in path:
            raise ValueError(f"{redacted(path)!r} is neither a path nor a URL")
        return Local(), os.path.abspath(os.path.expanduser(path))
    scheme, user, host, key, query = url.groups()
    if scheme == "file":
        return Local(), os.path.abspath("/" + urllib.parse.unquote(key))
    if scheme in ("s3", "s3a"):
        address = f"s3://{host}"
        public, secrets = split_secrets(address, _s3_options(user, query, options))
    elif options:
        raise ValueError(f"storage_options are for s3://; put those for {scheme}:// in the URL")
    else:
        address, public = f"{scheme}://{host}", {"uri": _public_uri(scheme, user, host, query)}
        uri = f"{scheme}://{user + '@' if user else ''}{host}/{'?' + query if query else ''}"
        secrets = Secrets(public["uri"], {} if uri == public["uri"] else {"uri": uri})
    return Remote(address, public, secrets), key.rstrip("/")


def local_path(path: str | os.PathLike[str], requirement: str) -> str:
    """Expands "~". For a URL or an empty path, raises a ValueError that states the requirement."""
    name = os.fsdecode(path)
    if not name or "://" in name:
        raise ValueError(f"{requirement}, but got {redacted(name)!r}")
    return os.path.expanduser(name)
