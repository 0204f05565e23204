"""Choosing where a job runs."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from dtex.errors import InputError
from dtex.execution.process_settings import limit_library_threads
from dtex.execution.runner import Progress, Runner, ignore_progress
from dtex.execution.threads import ThreadRunner
from dtex.storage.feature_cache import FeatureCache
lazy from dtex.execution.cluster.runner import open_cluster_runner
lazy from dtex.execution.processes import ProcessRunner, suits_processes

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutionOptions:
    """Where a job runs.

    Parameters
    ----------
    scheduler : str, path-like or distributed.Client, optional
        "threads", "processes", an address or a scheduler file. The default is ``DASK_SCHEDULER_ADDRESS``, or threads.
    workers : int, optional
        The number of cores to use on this machine.
    store : str or path-like, optional
        The directory or URL of the feature cache.

    Raises
    ------
    InputError
        If `workers` or `store` is invalid.
    """

    scheduler: Any = None
    workers: int | None = None
    store: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.workers is not None and not (isinstance(self.workers, Integral) and self.workers >= 1):
            raise InputError(f"workers must be an integer of at least 1; got workers={self.workers!r}.")
        if self.store is not None and not isinstance(self.store, str | os.PathLike):
            raise InputError(f"store must be a path or a URL; got store={self.store!r}.")

    @property
    def is_local(self) -> bool:
        """Whether every worker is on this machine."""
        return self._resolve_scheduler() in ("threads", "processes")

    @contextlib.contextmanager
    def open_runner(self, progress: Progress = ignore_progress, *, allows_processes: bool = False) -> Iterator[Runner]:
        """Connect to the scheduler and yield its runner. Native libraries use one thread each meanwhile.

        With `allows_processes` and no `scheduler`, a long job on many cores starts processes, which import `__main__`.
        """
        scheduler = self._resolve_scheduler()
        feature_cache = FeatureCache.from_location(self.store)
        _logger.debug("The feature cache is %r", feature_cache.directory)
        with limit_library_threads(), contextlib.ExitStack() as stack:
            runner: Runner
            if scheduler != "threads":
                runner = stack.enter_context(open_cluster_runner(scheduler, self.workers, feature_cache, progress))
            elif allows_processes and not self.scheduler and suits_processes(feature_cache, self.workers):
                runner = ProcessRunner(feature_cache, progress, self.workers)
                stack.callback(runner.stop_processes)
            else:
                runner = ThreadRunner(feature_cache, progress, self.workers)
            stack.callback(runner.tiled_copies.remove_directory)
            yield runner
        if runner.has_cached_features:
            feature_cache.trim_entries()

    def _resolve_scheduler(self) -> Any:
        return self.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS") or "threads"
