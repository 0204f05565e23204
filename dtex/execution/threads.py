"""Running graphs on this process's threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.local
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode

from dtex.execution.process_settings import limit_library_threads
from dtex.execution.runner import Progress, Runner, ignore_progress
from dtex.storage.feature_cache import FeatureCache


def _call_serially[T](function: Callable[..., T], *arguments: Any) -> T:
    with limit_library_threads():
        return function(*arguments)


class ThreadRunner(Runner):
    """Runs graphs on `thread_count` threads, or on one for each core."""

    def __init__(self, feature_cache: FeatureCache, progress: Progress, thread_count: int | None) -> None:
        super().__init__(feature_cache, progress)
        self._thread_count = thread_count or CPU_COUNT

    def count_threads(self) -> int:
        """Return the number of tasks that can run at once."""
        return self._thread_count

    def _wrap_function[T](self, function: Callable[..., T]) -> Callable[..., T]:
        # OpenMP's and MKL's thread counts belong to the calling thread, so the pool's threads set their own.
        return partial(_call_serially, function)

    def _execute_graph(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        nodes = dict(graph)
        task_count = sum(1 for node in nodes.values() if not isinstance(node, DataNode))  # Dask runs no data node
        # Leaving the pool waits for running tasks, so that none writes after a failed job has cleaned up.
        with self.progress(title, task_count) as advance, ThreadPoolExecutor(self._thread_count) as pool:
            # Dask's callbacks: start, start_state, pretask, posttask and finish.
            callbacks = (None, None, None, lambda *_: advance(), None)
            results = list(dask.threaded.get(nodes, keys, pool=pool, callbacks=[callbacks]))
        return joiner(results) if joiner else results


class InlineRunner(Runner):
    """Runs graphs on the calling thread, so that a task can apply the pipeline's stages to data that it holds."""

    def __init__(self, feature_cache: FeatureCache) -> None:
        super().__init__(feature_cache, ignore_progress)

    def _run_stage(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        return self._execute_graph(title, graph, keys, joiner)  # it is no stage of the job, so it is not logged

    def _execute_graph(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        results = list(dask.local.get_sync(dict(graph), keys, callbacks=[]))
        return joiner(results) if joiner else results
