"""Moving a long job's image tasks from threads to processes, on a machine with many cores.

The Python code between kernels holds the GIL, so its share of the time limits how many threads help. Processes have no
such limit, but each takes a second to start. They are connected by pipes: a local Dask cluster would listen on ports
through which any user of the machine could run code.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import partial
from typing import Any

import cloudpickle
from dask.bag import Bag
from dask.system import CPU_COUNT

from dtex.errors import ExecutionError
from dtex.execution.batches import Batch
from dtex.execution.process_settings import configure_process, limit_library_threads
from dtex.execution.runner import Progress
from dtex.execution.threads import ThreadRunner
from dtex.io import paths
from dtex.model.memory_limit import assign_memory_limit, get_memory_limit
from dtex.storage.feature_cache import FeatureCache

_MIN_CORE_COUNT = 8
_MIN_JOB_SECONDS = 5.0
_MIN_BYTES_PER_PROCESS = 10**9


def suits_processes(feature_cache: FeatureCache, thread_count: int | None) -> bool:
    """Return whether the GIL would limit this many threads, and as many processes have memory and a shared cache."""
    process_count = thread_count or CPU_COUNT
    has_cores = _MIN_CORE_COUNT <= process_count <= CPU_COUNT
    is_cache_local = not paths.is_url(feature_cache.directory.url)
    return has_cores and is_cache_local and process_count * _MIN_BYTES_PER_PROCESS <= get_memory_limit()


class ProcessRunner(ThreadRunner):
    """Runs graphs on threads. Once the job has proved long, each thread passes its batches of images to a process.

    The other tasks stay in this process, so that a memory bank of many shards is loaded once.
    """

    def __init__(self, feature_cache: FeatureCache, progress: Progress, thread_count: int | None) -> None:
        super().__init__(feature_cache, progress, thread_count)
        self._start_time = time.monotonic()
        self._finished_functions: set[Callable[..., Any]] = set()
        initialise = partial(_initialise_process, get_memory_limit() // self.count_threads())
        # The pool starts each process when it first needs it.
        self._pool = ProcessPoolExecutor(self.count_threads(), multiprocessing.get_context("spawn"), initialise)

    def map_batches(self, function: Callable[[Batch], Any], batches: Sequence[Batch]) -> Bag:
        """Return the bag of `function`, which reads images, applied to each batch."""
        return super().map_batches(partial(self._run_batch, function), batches)

    def stop_processes(self) -> None:
        """Wait for the processes to exit."""
        self._pool.shutdown()

    def _run_batch(self, function: Callable[[Batch], Any], batch: Batch) -> Any:
        # A function's first batch runs here. That compiles its kernels once, and shows whether it uses a network,
        # which releases the GIL and would take a gigabyte in each process.
        unbound_function = getattr(function, "func", function)
        is_long_job = time.monotonic() - self._start_time >= _MIN_JOB_SECONDS
        if not is_long_job or unbound_function not in self._finished_functions or "torch" in sys.modules:
            result = function(batch)
            self._finished_functions.add(unbound_function)
            return result
        try:
            return self._pool.submit(_call_function, cloudpickle.dumps(partial(function, batch))).result()
        except BrokenProcessPool as error:
            raise ExecutionError(
                "A worker process died; run again with --scheduler threads if memory is short, or with "
                "--scheduler processes, which finds a file that crashes its reader."
            ) from error


def _initialise_process(memory_limit: int) -> None:
    assign_memory_limit(memory_limit)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends Ctrl-C here too, and the parent handles it
    configure_process()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """End this process if its parent is killed, since the pool would wait for a task indefinitely."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _call_function(content: bytes) -> Any:
    function = cloudpickle.loads(content)  # may import a library whose threads must then be limited
    with limit_library_threads():
        return function()
