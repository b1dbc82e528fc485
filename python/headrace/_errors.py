"""Our own exceptions. A dataset's keep their type."""


class Error(Exception):
    """The base of the errors that headrace raises."""

    __module__ = "headrace"


class WorkerError(Error, RuntimeError):
    """A worker was lost, could not be started, or did not answer in time."""

    __module__ = "headrace"


class DataError(Error, ValueError):
    """The data cannot be loaded as it is."""

    __module__ = "headrace"
