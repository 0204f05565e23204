"""Applying the checks of `checks.py` to a cluster's scheduler and to its current and future workers."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dtex.errors import ClusterError
from dtex.execution.cluster import checks
from dtex.execution.cluster.liveness import LivenessMonitor
from dtex.io import paths
from dtex.io.directory import Directory


async def _validate_worker(requirements: checks.Requirements, dask_worker: Any) -> None:
    await asyncio.to_thread(checks.validate_worker, requirements, dask_worker.address)


class Preflight:
    """The client's part of the build and path checks.

    It never waits for a worker to join, because an adaptive cluster starts workers only for submitted tasks.
    A worker that joins later reports its build through a plugin, and each task checks `requirements`.

    Parameters
    ----------
    monitor : LivenessMonitor
        Sends the requests to the cluster.

    Attributes
    ----------
    requirements : Requirements
        The conditions that currently apply to each worker.
    """

    def __init__(self, monitor: LivenessMonitor) -> None:
        self._monitor = monitor
        self._client = monitor.client
        self._reported_builds: dict[str, str] = {}
        self.requirements = checks.Requirements(checks.get_build_identifier())

    @contextlib.contextmanager
    def require_same_build(self) -> Iterator[None]:
        """Check the build of the scheduler and of each worker, and collect those of workers that join later."""
        client = self._client
        monitor = self._monitor
        report_build = checks.create_build_reporter()
        scheduler_build = monitor.run_request(lambda: client.run_on_scheduler(report_build))
        checks.check_build("the scheduler", scheduler_build, self.requirements.build)
        plugin = checks.VersionCheckPlugin(client.id)
        remove_plugin = partial(client.run_on_scheduler, checks.remove_version_check, plugin.name)
        client.subscribe_topic(plugin.name, lambda event: self._reported_builds.update([event[1]]))
        try:
            monitor.run_request(lambda: client.register_plugin(plugin))
            self._reported_builds |= monitor.run_request(lambda: client.run(report_build, on_error="ignore"))
            self.check_reported_builds()
            yield
            monitor.run_request(remove_plugin)
        except BaseException:
            if client.status == "running":
                monitor.submit_request(remove_plugin)  # waiting for the reply could delay or replace the exception
            raise
        finally:
            if client.status == "running":
                client.unsubscribe_topic(plugin.name)

    def check_reported_builds(self) -> None:
        """Raise ClusterError if a build that was reported since the last call differs from the client's."""
        while self._reported_builds:
            address, worker_build = self._reported_builds.popitem()
            checks.check_build(f"the worker {address}", worker_build, self.requirements.build)

    @contextlib.contextmanager
    def require_paths(self, readable: Sequence[str], writable: Sequence[Directory]) -> Iterator[None]:
        """Add paths to `requirements` for the duration of the context, and check the current workers.

        Parameters
        ----------
        readable : sequence of str
            The files that the workers must be able to read.
        writable : sequence of Directory
            The directories in which they must be able to write.

        Raises
        ------
        ClusterError
            If a worker cannot access one of the paths.
        """
        previous = self.requirements
        probes = tuple(directory.get_probe_directory() for directory in writable)
        # A path that the client cannot read is an unreadable image, not a cluster error.
        readable_paths = tuple(filter(paths.is_readable, readable))
        try:
            for probe in probes:
                probe.write(checks.PROBE_FILENAME, b"1")
            self.requirements = replace(
                previous, readable=previous.readable + readable_paths, writable=previous.writable + probes
            )
            results = self._monitor.run_request(
                lambda: self._client.run(_validate_worker, self.requirements, on_error="return")
            )
            for result in results.values():
                # Any other exception means that the worker has left or blocks `run`. Its tasks repeat the check.
                if isinstance(result, ClusterError):
                    raise result
            yield
        finally:
            self.requirements = previous
            for probe in probes:
                probe.remove_ignoring_errors()
