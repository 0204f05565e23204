"""Threads whose progress and errors the page shows, and that stop with the session."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtex.errors import DtexError
from dtex.execution.connection import ExecutionOptions
from dtex.execution.runner import Runner

_logger = logging.getLogger(__name__)


class Activity(NamedTuple):
    """The stage that is running, and the fraction of it that has finished."""

    title: str
    fraction: float


class _Cancellation(BaseException):
    """Ends a job from its progress callback. Like KeyboardInterrupt, no task handles it."""


def describe_failure(error: Exception) -> str:
    """Log why an operation failed, and return the message."""
    is_expected = isinstance(error, DtexError | OSError)
    message = str(error) if is_expected else f"dtex failed with {error!r}."
    _logger.error("%s", message, exc_info=None if is_expected else error)
    return message


class BackgroundJobs:
    """Runs functions on their own threads.

    Attributes
    ----------
    activity : Activity or None
    is_stopping : bool
    """

    def __init__(self, execution: ExecutionOptions) -> None:
        self.activity: Activity | None = None
        self.is_stopping = False
        self._execution = execution
        self._threads: list[threading.Thread] = []

    def start_job(self, function: Callable[[], None]) -> None:
        """Call `function` on a new thread."""

        def run_until_cancelled() -> None:
            with contextlib.suppress(_Cancellation):
                function()

        thread = threading.Thread(target=run_until_cancelled, daemon=True)
        self._threads.append(thread)
        thread.start()

    def open_runner(self) -> contextlib.AbstractContextManager[Runner]:
        """Return the context of a runner that reports to `activity`."""
        return self._execution.open_runner(self._track_stage)

    def stop_jobs(self) -> None:
        """Cancel each job after its running tasks, and wait for it."""
        self.is_stopping = True
        for thread in self._threads:
            thread.join()

    @contextlib.contextmanager
    def _track_stage(self, title: str, step_count: int) -> Iterator[Callable[[], None]]:
        finished_count = 0

        def advance_stage() -> None:
            nonlocal finished_count
            if self.is_stopping:
                raise _Cancellation
            finished_count += 1
            self.activity = Activity(title, finished_count / max(step_count, 1))

        self.activity = Activity(title, 0)
        try:
            yield advance_stage
        finally:
            self.activity = None
