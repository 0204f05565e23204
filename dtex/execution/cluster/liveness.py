"""Requests to a cluster that cannot block indefinitely on an unresponsive scheduler or worker."""

import asyncio
import concurrent.futures
import logging
import re
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

import distributed
from distributed.comm import CommClosedError

from dtex.errors import ClusterError, ExecutionError

SCHEDULER_TIMEOUT_SECONDS = 75.0
WORKER_TIMEOUT_SECONDS = 75.0
#: For a worker with another job's task, which may hold the GIL. Dask's default worker-ttl expires first.
SHARED_WORKER_TIMEOUT_SECONDS = 600.0
PING_INTERVAL_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.1

RESUME_REMEDY = "run the same command to resume from the finished batches"
DISCONNECTED_MESSAGE = f"The connection to the scheduler was lost; check that it is running, and {RESUME_REMEDY}."
# Dask raises a plain ValueError, so only the message identifies it.
_BLOCKED_HANDLER_PATTERN = re.compile(r"The '([\w-]+)' handler has been explicitly disallowed")

logger = logging.getLogger(__name__)

type Request[T] = Callable[[], Awaitable[T]]


async def _retry_connection[T](request: Request[T]) -> T:
    """Retry when Dask's shorter connect timeout expires, as it does in a TLS handshake with a busy scheduler."""
    deadline = time.monotonic() + SCHEDULER_TIMEOUT_SECONDS
    while True:
        try:
            return await request()
        except OSError as error:
            if not str(error).startswith("Timed out trying to connect"):
                raise
            if time.monotonic() > deadline:
                raise ExecutionError(f"{error}; check that the scheduler is running, and {RESUME_REMEDY}.") from error


async def _send_request[T](request: Request[T]) -> T:
    try:
        return await _retry_connection(request)
    except (concurrent.futures.CancelledError, CommClosedError) as error:
        raise ExecutionError(DISCONNECTED_MESSAGE) from error
    except ValueError as error:
        match = _BLOCKED_HANDLER_PATTERN.match(str(error))
        if match:
            raise ClusterError(
                f"The scheduler blocks the {match[1]!r} handler, which dtex needs; remove it from "
                "distributed.scheduler.blocked-handlers, or use another scheduler."
            ) from error
        raise


def _find_unshared_workers(addresses: list[str], job_keys: Sequence[Any], dask_scheduler: Any) -> list[str]:
    """Return the `addresses` whose assigned tasks are all in the dependency graph of `job_keys`."""
    stack = [dask_scheduler.tasks[key] for key in job_keys if key in dask_scheduler.tasks]
    job_tasks = set(stack)
    while stack:
        dependencies = stack.pop().dependencies - job_tasks
        job_tasks |= dependencies
        stack += dependencies
    workers = dask_scheduler.workers
    return [address for address in addresses if address in workers and workers[address].processing <= job_tasks]


class LivenessMonitor:
    """A context that pings the scheduler from a thread, and fails all requests once the cluster stops responding.

    A request has no timeout of its own, so a task, gather or join may take any time. Timeouts count ping intervals,
    not clock time, so that suspending this process does not expire them.

    Parameters
    ----------
    client : distributed.Client
        A running, synchronous client.
    """

    def __init__(self, client: distributed.Client) -> None:
        self.client = client
        #: The output keys of the current stage.
        self.job_keys: Sequence[Any] = ()
        self._error: Exception | None = None
        self._stop_event = threading.Event()
        self._last_heartbeats: dict[str, float] = {}
        self._heartbeat_ages: dict[str, float] = {}

    def __enter__(self) -> Self:
        threading.Thread(target=self._run_ping_loop, name="dtex-liveness", daemon=True).start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._stop_event.set()

    def raise_if_failed(self) -> None:
        """Raise the error that ended the ping loop, or ExecutionError if the client has disconnected."""
        if self.client.status != "running":
            raise ExecutionError(DISCONNECTED_MESSAGE)
        if self._error:
            raise self._error

    def submit_request[T](self, request: Request[T]) -> concurrent.futures.Future[T]:
        """Start `request` on the client's event loop, where the client's methods return awaitables."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(_send_request(request), loop.asyncio_loop)

    def run_request[T](self, request: Request[T]) -> T:
        """Send a request to the cluster, and wait for the reply.

        Parameters
        ----------
        request : callable
            Calls a method of the client. It runs on the client's event loop, and returns an awaitable.

        Returns
        -------
        object
            The reply.

        Raises
        ------
        ExecutionError
            If the scheduler disconnects, or it or the workers stop responding.
        ClusterError
            If the scheduler blocks a handler that the request needs.
        """
        self.raise_if_failed()
        reply = self.submit_request(request)
        try:
            while not reply.done():
                self.raise_if_failed()
                concurrent.futures.wait([reply], _POLL_INTERVAL_SECONDS)
            return reply.result()
        finally:
            reply.cancel()

    def fetch_workers(self) -> dict[str, dict[str, Any]]:
        """Return the scheduler's record of each worker, by address."""
        return self.run_request(self._request_workers)

    async def _request_workers(self) -> dict[str, dict[str, Any]]:
        scheduler: Any = self.client.scheduler
        return (await scheduler.identity(n_workers=-1))["workers"]

    def _run_ping_loop(self) -> None:
        try:
            while not self._stop_event.wait(PING_INTERVAL_SECONDS):
                self._update_heartbeat_ages(self._run_timed_request(self._request_workers))
                self._restart_unresponsive_workers()
        except Exception as error:  # raised again in the job's thread
            self._error = error

    def _run_timed_request[T](self, request: Request[T]) -> T:
        reply = self.submit_request(request)
        interval_count = 0
        try:
            while interval_count < round(SCHEDULER_TIMEOUT_SECONDS / PING_INTERVAL_SECONDS):
                concurrent.futures.wait([reply], PING_INTERVAL_SECONDS)
                interval_count += 1
                if reply.done():
                    return reply.result()
        finally:
            reply.cancel()
        raise ExecutionError(
            f"The scheduler has not responded for {SCHEDULER_TIMEOUT_SECONDS:g} s; restart it, and {RESUME_REMEDY}."
        )

    def _update_heartbeat_ages(self, workers: dict[str, dict[str, Any]]) -> None:
        """Age heartbeats by one interval for each reply, because a busy scheduler also delays recording them."""
        heartbeats = {address: worker["last_seen"] for address, worker in workers.items()}
        ages = dict.fromkeys(heartbeats, 0.0)
        for address, heartbeat in heartbeats.items():
            if heartbeat == self._last_heartbeats.get(address):
                ages[address] = self._heartbeat_ages[address] + PING_INTERVAL_SECONDS
        self._last_heartbeats = heartbeats
        self._heartbeat_ages = ages

    def _restart_unresponsive_workers(self) -> None:
        """Restarting reschedules a worker's tasks, and aborts the broadcasts and transfers that wait for it."""
        ages = self._heartbeat_ages
        expired = [address for address, age in ages.items() if age >= WORKER_TIMEOUT_SECONDS]
        if not expired:
            return
        unshared = self._run_timed_request(
            lambda: self.client.run_on_scheduler(_find_unshared_workers, expired, self.job_keys)
        )
        oldest = max(expired, key=ages.__getitem__)
        if len(unshared) == len(ages) or ages[oldest] >= SHARED_WORKER_TIMEOUT_SECONDS:
            raise ExecutionError(
                f"The worker {oldest} has not responded for {ages[oldest]:.0f} s; restart it, and {RESUME_REMEDY}."
            )
        if unshared:
            logger.info("Restarting workers without a heartbeat for %g s: %s", WORKER_TIMEOUT_SECONDS, unshared)
            scheduler: Any = self.client.scheduler
            self._run_timed_request(
                lambda: scheduler.restart_workers(
                    workers=unshared, wait_for_workers=False, on_error="return", stimulus_id="dtex-worker-timeout"
                )
            )
