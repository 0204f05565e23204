"""The checks that a cluster's scheduler and workers must pass before they run a job."""

import asyncio
import contextlib
import os
import socket
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cloudpickle
import distributed

import dtex
from dtex.errors import ClusterError
from dtex.execution.process_settings import configure_process, limit_library_threads
from dtex.io import paths
from dtex.io.directory import Directory
from dtex.redaction import redact_url
from dtex.storage.source_digest import compute_source_digest

INSTALL_REMEDY = "install the same dtex on the scheduler and on every worker, and restart them"
#: The file that the client writes in each probe directory.
PROBE_FILENAME = "client"


def get_build_identifier() -> str:
    """Return this process's dtex version, with a digest of every source file."""
    return f"{dtex.__version__} (build {compute_source_digest()})"


def create_build_reporter() -> Callable[[], Awaitable[str]]:
    """Return a function that reports a process's build. It is pickled by value, so it runs where dtex is absent."""

    def load_build_identifier() -> str:
        try:
            from dtex.execution.cluster.checks import get_build_identifier
        except Exception as error:
            is_absent = isinstance(error, ModuleNotFoundError) and error.name == "dtex"
            return "none" if is_absent else f"one that fails to load ({error!r})"
        return get_build_identifier()

    async def report_build() -> str:
        return await asyncio.to_thread(load_build_identifier)  # the import would block the event loop for seconds

    return report_build


def _pickle_reporter_plugin(topic: str) -> bytes:
    """Return a worker plugin that publishes the worker's build to `topic`. It is also pickled by value."""
    report_build = create_build_reporter()

    class BuildReporterPlugin(distributed.WorkerPlugin):
        async def setup(self, worker: Any) -> None:
            await worker.scheduler.log_event(topic=topic, msg=[worker.address, await report_build()])

    return cloudpickle.dumps(BuildReporterPlugin())


class VersionCheckPlugin(distributed.SchedulerPlugin):
    """A scheduler plugin that makes each worker that joins during a job publish its build to the topic `name`.

    A task cannot check the build: a worker that fails to unpickle one shuts down without reporting the cause.
    """

    def __init__(self, client_id: str) -> None:
        self.name = f"dtex-{uuid.uuid4().hex}"
        self._client_id = client_id
        self._pickled_worker_plugin = _pickle_reporter_plugin(self.name)

    async def start(self, scheduler: Any) -> None:
        """Register the worker plugin for the workers that join later."""
        scheduler.worker_plugins[self.name] = self._pickled_worker_plugin

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Remove the plugins when the job's client disconnects, even if it was killed."""
        if client == self._client_id:
            remove_version_check(self.name, scheduler)


def remove_version_check(plugin_name: str, dask_scheduler: Any) -> None:
    """Remove a `VersionCheckPlugin` and its worker plugin, if they are still registered."""
    if dask_scheduler.worker_plugins.pop(plugin_name, None):
        dask_scheduler.remove_plugin(plugin_name)


def check_build(process_name: str, actual_build: str, expected_build: str) -> None:
    """Raise ClusterError, naming `process_name`, if the builds differ."""
    if actual_build != expected_build:
        raise ClusterError(
            f"This job needs dtex {expected_build}, but {process_name} has {actual_build}; {INSTALL_REMEDY}."
        )


def _identify_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class Requirements:
    """The conditions that each worker of a job must meet. The client constructs them.

    Attributes
    ----------
    build : str
        The client's build identifier.
    readable : tuple of str
        The files that the worker must be able to read.
    writable : tuple of Directory
        Probe directories that the client created. Finding one proves that its file system is shared.
    client_process : tuple of (str, int)
        The client's host name and process ID.
    """

    build: str
    readable: tuple[str, ...] = ()
    writable: tuple[Directory, ...] = ()
    client_process: tuple[str, int] = field(default_factory=_identify_process)

    def __repr__(self) -> str:
        """Omit the credentials in URLs, because Dask logs the arguments of a call that fails."""
        readable = tuple(redact_url(path) for path in self.readable)
        writable = tuple(redact_url(probe.url) for probe in self.writable)
        return f"Requirements(build={self.build!r}, readable={readable!r}, writable={writable!r})"

    def check_process(self, process_name: str) -> None:
        """Raise ClusterError, naming `process_name`, unless the calling process meets every requirement."""
        check_build(process_name, get_build_identifier(), self.build)
        for path in self.readable:
            remedy = "put it on a disk or at a URL that the workers share"
            with _translate_access_errors(process_name, f"read {path!r}", remedy):
                paths.expect_server(path)
                paths.read_first_byte(path)
        for probe in self.writable:
            parent_path, _ = paths.split_path(probe.url)
            remedy = "use a disk or URL that the workers share for the model and for --store"
            with _translate_access_errors(process_name, f"write in {parent_path!r}", remedy):
                paths.expect_server(probe.url)
                probe.read(PROBE_FILENAME, 1)
                probe.write(uuid.uuid4().hex, b"1")


@contextlib.contextmanager
def _translate_access_errors(process_name: str, action: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each remote file system has its own exception types
        reason = paths.describe_error(error.__cause__ if isinstance(error.__cause__, Exception) else error)
        raise ClusterError(f"On the cluster, {process_name} cannot {action} ({reason}); {remedy}.") from None


@lru_cache(maxsize=64)
def validate_worker(requirements: Requirements, address: str) -> None:
    """Check the calling worker once for each set of requirements, and configure its process unless it is the user's."""
    requirements.check_process(f"the worker {address}")
    # The workers of LocalCluster(processes=False) run in the client's process.
    if _identify_process() != requirements.client_process:
        configure_process()


def run_validated[T](requirements: Requirements, function: Callable[..., T], *inputs: Any) -> T:
    """Run one task on a worker, with the native libraries limited to one thread.

    Every task starts here, so a worker that joins late or restarts is validated like the others.

    Parameters
    ----------
    requirements : Requirements
        The conditions that the worker must meet.
    function : callable
        The task's function.
    *inputs : object
        Its arguments.

    Returns
    -------
    object
        The result of ``function(*inputs)``.

    Raises
    ------
    ClusterError
        If the worker has another build, or cannot access a required path.
    """
    validate_worker(requirements, distributed.get_worker().address)
    with limit_library_threads():
        return function(*inputs)
