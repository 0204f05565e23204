"""Running the graphs on a Dask cluster."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import cloudpickle
import dask
import distributed
from dask.bag import Bag
from distributed.scheduler import NoValidWorkerError, NoWorkerError

from dtex.errors import ClusterError, ExecutionError
from dtex.execution.cluster import checks, shard_access
from dtex.execution.cluster.client import open_client
from dtex.execution.cluster.join import join_on_scheduler
from dtex.execution.cluster.liveness import DISCONNECTED_MESSAGE, LivenessMonitor
from dtex.execution.cluster.preflight import Preflight
from dtex.execution.cluster.shard_placement import register_shard_placement
from dtex.execution.runner import Progress, Runner, WorkersDiedError
from dtex.io.directory import Directory
from dtex.model.reader import Model
from dtex.storage.feature_cache import FeatureCache

_POLL_SECONDS = 0.01
_STARTED_PRIORITY = -1  # below that of a stage that the client waits for
_STALLED_SECONDS = 2  # without a finished task, after which to query the workers' state
_PAUSED_SECONDS = 30  # with all work waiting on paused workers, after which none will free memory


def _is_out_of_memory(workers: dict[str, dict[str, Any]]) -> bool:
    """Dask pauses a worker near its limit, and would wait indefinitely on one that has nothing to free."""
    is_paused = any(worker["status"] == "paused" for worker in workers.values())
    is_executing = any(worker["metrics"]["task_counts"].get("executing") for worker in workers.values())
    return is_paused and not is_executing


class ClusterRunner(Runner):
    """Runs graphs on a cluster. Every call that waits for the scheduler goes through `monitor`."""

    def __init__(
        self,
        feature_cache: FeatureCache,
        progress: Progress,
        monitor: LivenessMonitor,
        preflight: Preflight,
        placement_name: str,
    ) -> None:
        super().__init__(feature_cache, progress)
        self._client = monitor.client
        self._monitor = monitor
        self._preflight = preflight
        self._placement_name = placement_name
        self._started_futures: dict[Any, list[Any]] = {}  # by their first key

    def pin_to_shard(self, model: Model, shard_index: int) -> contextlib.AbstractContextManager[None]:
        """Return a context. The bags that are mapped inside it run on the workers that hold this shard."""
        layout = shard_access.describe_layout(model, shard_access.MAX_CACHED_FRACTION)
        return dask.annotate(**{self._placement_name: (layout, shard_index)})

    def start_bag(self, bag: Bag) -> None:
        """Let idle workers start on `bag`, which is joined later."""
        self._monitor.raise_if_failed()
        keys = bag.__dask_keys__()
        # By default, Dask interleaves the graphs that are submitted within a minute of each other.
        self._started_futures[keys[0]] = self._client.get(
            bag.__dask_graph__(), keys, sync=False, priority=_STARTED_PRIORITY, fifo_timeout=0
        )

    def cancel_started_bags(self) -> None:
        """Release the started bags that have not been joined."""
        for future in chain.from_iterable(self._started_futures.values()):
            future.release()
        self._started_futures.clear()

    @contextlib.contextmanager
    def require_paths(self, *, readable: Sequence[str] = (), writable: Sequence[Directory] = ()) -> Iterator[None]:
        """Check that every worker, now or later, sees these files and directories as this process does."""
        with self._preflight.require_paths(readable, writable):
            yield

    def count_threads(self) -> int | None:
        """Return the number of the workers' threads, or None if no worker has joined."""
        return sum(worker["nthreads"] for worker in self._monitor.fetch_workers().values()) or None

    def _wrap_function[T](self, function: Callable[..., T]) -> Callable[..., T]:
        validated = partial(checks.run_validated, self._preflight.requirements, function)
        return partial(
            shard_access.run_with_shard_access, self._placement_name, shard_access.MAX_CACHED_FRACTION, validated
        )

    def _wait_for_worker(self, pending: distributed.as_completed) -> None:
        with self.progress("Waiting for workers to join", 0):
            while not (pending.has_ready() or self._monitor.fetch_workers()):
                time.sleep(10 * _POLL_SECONDS)
                self._preflight.check_reported_builds()

    def _iterate_completed(self, futures: Sequence[Any]) -> Iterator[Any]:
        pending = distributed.as_completed(futures, loop=self._client.loop)
        last_query_time = time.monotonic()
        last_active_time = last_query_time
        while not pending.is_empty():
            self._monitor.raise_if_failed()
            self._preflight.check_reported_builds()
            if pending.has_ready():
                yield next(pending)
                last_query_time = time.monotonic()
                last_active_time = last_query_time
            elif time.monotonic() - last_query_time > _STALLED_SECONDS:
                workers = self._monitor.fetch_workers()
                if not workers:
                    self._wait_for_worker(pending)
                last_query_time = time.monotonic()
                if not _is_out_of_memory(workers):
                    last_active_time = last_query_time
                elif last_query_time - last_active_time > _PAUSED_SECONDS:
                    raise ExecutionError("The workers have paused for lack of memory; give each more, and run again.")
            else:
                time.sleep(_POLL_SECONDS)

    @contextlib.contextmanager
    def _await_futures(self, title: str, graph: Any, keys: list[Any]) -> Iterator[list[Any]]:
        """Yield the finished futures of `keys`, and release them afterwards."""
        self._monitor.raise_if_failed()
        started_keys = [future.key for future in chain.from_iterable(self._started_futures.values())]
        self._monitor.job_keys = [*keys, *started_keys]
        futures = self._started_futures.pop(keys[0], None) or self._client.get(graph, keys, sync=False)
        failed_keys = set()
        try:
            with self.progress(title, len(futures)) as advance:
                for future in self._iterate_completed(futures):
                    if future.status in ("error", "cancelled"):
                        try:
                            self._monitor.run_request(future.result)
                        except distributed.KilledWorker as error:
                            failed_keys.add(error.task)
                    advance()
            if failed_keys:
                raise WorkersDiedError(failed_keys)
            yield futures
        except distributed.KilledWorker as error:
            raise WorkersDiedError({error.task}) from error
        except NoWorkerError as error:
            raise ExecutionError(
                f"No worker joined within the scheduler's no-workers-timeout of {error.timeout:g} s; start a worker, "
                "and run again."
            ) from error
        except NoValidWorkerError as error:
            raise ExecutionError(
                f"A worker that holds shards has paused for the scheduler's no-workers-timeout of {error.timeout:g} s; "
                "give each more memory, and run again."
            ) from error
        except ImportError as error:
            raise ClusterError(f"A worker cannot load dtex ({error}); {checks.INSTALL_REMEDY}.") from error
        finally:
            for future in futures:
                future.release()

    def _execute_graph(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        with self._await_futures(title, graph, keys) as futures:
            if joiner is None:
                return self._monitor.run_request(lambda: self._client.gather(futures, direct=False))
            pickled_joiner = cloudpickle.dumps(joiner)
            return self._monitor.run_request(
                lambda: self._client.run_on_scheduler(join_on_scheduler, keys, pickled_joiner)
            )


@contextlib.contextmanager
def open_cluster_runner(
    scheduler: Any, workers: int | None, feature_cache: FeatureCache, progress: Progress
) -> Iterator[Runner]:
    """Connect to `scheduler`, run the preflight checks, and yield a runner."""
    with open_client(scheduler, workers) as client, LivenessMonitor(client) as monitor:
        preflight = Preflight(monitor)
        try:
            with (
                preflight.require_same_build(),
                preflight.require_paths([], [feature_cache.scratch]),
                register_shard_placement(monitor) as placement_name,
            ):
                yield ClusterRunner(feature_cache, progress, monitor, preflight, placement_name)
        except Exception as error:
            if client.status != "running":
                raise ExecutionError(DISCONNECTED_MESSAGE) from error
            raise
