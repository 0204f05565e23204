"""Opening and closing the Dask client for a job."""

import asyncio
import contextlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import dask.config
import distributed
from dask.system import CPU_COUNT
from dask.utils import parse_timedelta
from distributed.comm import CommClosedError
from distributed.utils import silence_logging_cmgr

from dtex.errors import ClusterError, ExecutionError
from dtex.execution.cluster import liveness
from dtex.io import paths
from dtex.redaction import redact_url

CONNECT_TIMEOUT_SECONDS = 5.0
_CONNECT_RETRY_COUNT = 2
_TCP_TIMEOUT_KEY = "distributed.comm.timeouts.tcp"
# A terminal sends Ctrl-C to the workers too. The client stops them, and they would only print tracebacks.
_IGNORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"

logger = logging.getLogger(__name__)


def _start_local_cluster(worker_count: int | None) -> distributed.LocalCluster:
    # Even without a dashboard, each process serves HTTP, by default on every interface.
    return distributed.LocalCluster(
        n_workers=worker_count or CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        preload=[*dask.config.get("distributed.worker.preload"), _IGNORE_SIGINT],
    )


def _resolve_address(scheduler: str) -> str:
    if os.path.isfile(scheduler):
        try:
            return str(json.loads(Path(scheduler).read_bytes())["address"])
        except OSError, ValueError, KeyError, TypeError:
            raise ClusterError(
                f"scheduler={scheduler!r} is a file without an address; give the file that "
                "`dask scheduler --scheduler-file` writes."
            ) from None
    if ":" not in scheduler:
        raise ClusterError(
            f"scheduler={scheduler!r} is neither a file nor an address; give threads, processes, tcp://HOST:PORT "
            "or a scheduler file that exists."
        )
    return scheduler


async def _probe_scheduler(address: str) -> None:
    client = distributed.Client(address, timeout=0.8 * CONNECT_TIMEOUT_SECONDS, asynchronous=True, set_as_default=False)
    try:
        # Dask's own timeout does not cover the handshake.
        await asyncio.wait_for(client, CONNECT_TIMEOUT_SECONDS)
    finally:
        await client.close()


def _create_client(address: str) -> distributed.Client:
    """Construct the client in a daemon thread, because a handshake with a frozen scheduler never returns."""
    result: Future[distributed.Client] = Future()

    def construct_client() -> None:
        try:
            # A client keeps its timeout for the whole job, so it cannot be the probe's short one.
            result.set_result(distributed.Client(address, set_as_default=False))
        except Exception as error:
            result.set_exception(error)

    # At Dask's default of 30 s, the kernel drops the stream if a busy scheduler has not yet read a large graph.
    tcp_timeout = max(parse_timedelta(dask.config.get(_TCP_TIMEOUT_KEY)), 2 * liveness.SCHEDULER_TIMEOUT_SECONDS)
    with dask.config.set({_TCP_TIMEOUT_KEY: tcp_timeout}):
        threading.Thread(target=construct_client, name="dtex-connect", daemon=True).start()
        wait([result], liveness.SCHEDULER_TIMEOUT_SECONDS)
    if not result.done():
        raise ExecutionError(
            f"The scheduler has not responded for {liveness.SCHEDULER_TIMEOUT_SECONDS:g} s at {address!r}; "
            "restart it, and run again."
        )
    return result.result()


def _connect_client(address: str, retry_count: int = _CONNECT_RETRY_COUNT) -> distributed.Client:
    try:
        with ThreadPoolExecutor(1) as executor:  # a notebook's thread already runs an event loop
            executor.submit(asyncio.run, _probe_scheduler(address)).result()
        return _create_client(address)
    except ExecutionError:  # the probe succeeded, so the address is valid
        raise
    except Exception as error:  # another kind of server may send anything
        # Dask retries a refused connection, but not one that drops during the handshake.
        if retry_count and isinstance(error, CommClosedError):
            logger.debug("Reconnecting to %s, because the connection closed during the handshake", redact_url(address))
            return _connect_client(address, retry_count - 1)
        raise ClusterError(
            f"No scheduler responds at {address!r} ({paths.describe_error(error)}); start it, or check the address "
            "and the TLS settings."
        ) from error


def _close_client(client: distributed.Client) -> None:
    """Abort the stream first, because `close` flushes it and a frozen scheduler reads nothing.

    The scheduler releases a client's tasks when its stream ends, so no unsent message is needed.
    """
    stream = client.scheduler_comm
    if stream is not None and client.status == "running":
        client.status = "closing"  # a running client would reconnect
        loop: Any = client.loop
        loop.add_callback(stream.abort)
    client.close()


@contextlib.contextmanager
def open_client(scheduler: Any, worker_count: int | None) -> Iterator[distributed.Client]:
    """Connect to a cluster for the duration of the context.

    Parameters
    ----------
    scheduler : str, path-like or distributed.Client
        "processes" for a new local cluster, an address, a scheduler file, or a client, which stays open.
    worker_count : int or None
        The number of workers of a new local cluster. None selects the CPU count.

    Yields
    ------
    distributed.Client
        A running, synchronous client.

    Raises
    ------
    ClusterError
        If `scheduler` is invalid, or no scheduler responds at its address.
    ExecutionError
        If the scheduler responds to the first connection, and then stops responding.
    """
    if isinstance(scheduler, distributed.Client):
        if scheduler.status != "running" or scheduler.asynchronous:
            raise ClusterError(
                f"scheduler is a Client with status={scheduler.status!r} and asynchronous={scheduler.asynchronous}; "
                "give a running, synchronous Client."
            )
        yield scheduler
        return
    # dtex reports in one line what Dask would log as tracebacks.
    with silence_logging_cmgr(logging.CRITICAL), contextlib.ExitStack() as stack:
        if scheduler == "processes":
            cluster = stack.enter_context(_start_local_cluster(worker_count))
            address = cluster.scheduler_address
            client = distributed.Client(cluster, set_as_default=False)
        else:
            address = _resolve_address(str(scheduler))
            client = _connect_client(address)
        stack.callback(_close_client, client)  # entering it would make it the default for the caller's own Dask work
        logger.info("Connected to the scheduler at %s", redact_url(address))
        yield client
