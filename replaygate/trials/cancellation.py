"""Cancel a run from another thread, as Ctrl-C does in the main thread."""

from contextvars import ContextVar
from threading import Event

# Every wait for trials uses this timeout, because with Polars loaded a wait without one resumes after Ctrl-C.
POLL_SECONDS = 0.1

cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


class Cancelled(BaseException):
    """The run was cancelled. It is not an Exception, so that it is never handled as a failed trial."""


def raise_if_cancelled() -> None:
    if (event := cancellation.get()) and event.is_set():
        raise Cancelled
