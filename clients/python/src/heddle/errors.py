"""The package's exceptions. A bad argument raises the built-in `TypeError` or `ValueError`."""

from .models import Status


class HeddleError(Exception):
    """The base of all the errors below."""


class ApiError(HeddleError):
    """A server refused a request. `code` is stable, so a program can match on it."""

    def __init__(self, status: int, code: str, detail: str, remedy: str) -> None:
        super().__init__(status, code, detail, remedy)
        self.status, self.code, self.detail, self.remedy = status, code, detail, remedy

    def __str__(self) -> str:
        return f"{self.detail} ({self.code}). {self.remedy}".rstrip()


class UnreachableError(HeddleError):
    """No Heddle server answered. A write may still have taken effect."""


class TransferError(HeddleError):
    """A file changed during its upload, or a download was damaged or unsafe to unpack."""


class JobFailedError(HeddleError):
    """A job ended without success."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return f"{self.status.id} ended as {self.status.final_status}: {self.status.diagnostics}"


class TaskError(HeddleError):
    """An `Executor`'s call gave no result and no exception that could be brought back.

    `exit_status` is None unless the task's process ended without reporting.
    """

    def __init__(self, message: str, exit_status: int | None = None) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class RemoteTraceback(Exception):
    """The `__cause__` of an exception from a task. Its text is the traceback on the node."""


class IncompleteLogWarning(UserWarning):
    """The cluster no longer has a part of a log."""


def is_outage(error: BaseException) -> bool:
    """True if the same request may succeed once the cluster has recovered."""
    is_overloaded = isinstance(error, ApiError) and error.status in (429, 503)
    return is_overloaded or isinstance(error, UnreachableError)
