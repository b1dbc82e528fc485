"""Credentials, kept out of pickles, reprs and errors."""

import re
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

_SECRET_NAME = re.compile(
    r"key|secret|token|password|credential|user|proxy_options|header|external_id|auth"
    r"|(^|[._-])sig(nature)?$",
    re.IGNORECASE,
)
# A password may have a slash that nobody has escaped, as many of AWS's secret keys do.
USER_INFO = r"[^/\s]*|[^/:@\s]+:(?!\d+/)[^@\s]*"
QUERY = r"[\w.-]+=.*"

_given: dict[str, Mapping[str, Any]] = {}  # the newest for each place


def redacted(text: str) -> str:
    """Any URL in it loses its user, its password and its query."""
    text = re.sub(rf"://(?:{USER_INFO})@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[\w.-]+=[^\s'\"]*", r"\1", text)


def is_secret(name: str, value: Any) -> bool:
    """Whether an option may be one."""
    return bool(value and (_SECRET_NAME.search(name) or "@" in str(value)))


class Secrets:
    """Those for one place.

    A pickle holds only the place, and finds the secrets that were given for it in the process that
    loads it. But multiprocessing pickles only to hand objects to another process, such as a spawned
    worker, and so it passes them on.
    """

    __slots__ = ("_own", "_place")

    def __init__(self, place: str, values: Mapping[str, Any] | None) -> None:
        self._place = place
        self._own = values  # None if they were left out of a pickle
        if values:
            _given[place] = values

    def __repr__(self) -> str:
        return "<secrets>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Secrets, (self._place, {} if self._own == {} else None)

    def __deepcopy__(self, memo: object) -> "Secrets":
        return self

    def _reduce_for_another_process(self) -> tuple[Any, ...]:
        return Secrets, (self._place, None if self.are_lost else self.reveal())

    def reveal(self) -> Mapping[str, Any]:
        return _given.get(self._place, {}) if self._own is None else self._own

    @property
    def are_lost(self) -> bool:
        return self._own is None and self._place not in _given

    def explain(self, error: BaseException) -> str:
        """The message of another library's error. The error and its causes lose the secrets too,
        since a traceback shows them."""
        values = sorted((str(each) for each in self.reveal().values()), key=len, reverse=True)

        def hidden(text: str) -> str:
            text = redacted(text)
            for value in values:
                text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
            return text

        link: BaseException | None = error
        while link is not None:
            link.args = tuple(hidden(each) if isinstance(each, str) else each for each in link.args)
            link = link.__cause__ or link.__context__
        advice = (
            " (A pickled table has no credentials. Put them in the environment, or call the reader "
            "with them again.)"
        )
        return hidden(str(error)).strip() + (advice if self.are_lost else "")


def set_apart(address: str, options: Mapping[str, Any]) -> tuple[dict[str, Any], Secrets]:
    """The options that may be stored and shown, and the others."""
    public, private = dict(options), {n: v for n, v in options.items() if is_secret(n, v)}
    for name, value in private.items():
        del public[name]
        if "endpoint" in name:  # without it, a pickle would turn to another server
            scheme, mark, rest = str(value).rpartition("://")
            public[name] = scheme + mark + rest.rpartition("@")[2]
    server = [value for name, value in sorted(public.items()) if "endpoint" in name]
    return public, Secrets(f"{address} {server}", private)


ForkingPickler.register(Secrets, Secrets._reduce_for_another_process)
