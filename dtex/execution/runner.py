"""The interface that builds and runs Dask graphs. Threads and clusters are given the same ones."""

import contextlib
import logging
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import dask.bag
from dask.bag import Bag
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode

from dtex.errors import ExecutionError
from dtex.execution.batches import Batch
from dtex.io.directory import Directory
from dtex.io.read_ahead import announce_reads
from dtex.model.reader import Model
from dtex.storage.feature_cache import FeatureCache
from dtex.storage.tiled_copies import TiledCopies

#: Given a title and a number of steps, a context that yields the function to call after each step.
type Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[], None]]]
type Task = Delayed

_FAN_IN = 8

_logger = logging.getLogger(__name__)


@contextlib.contextmanager
def ignore_progress(title: str, step_count: int) -> Iterator[Callable[[], None]]:
    """Show no progress. This is a `Progress`."""
    yield lambda: None


class WorkersDiedError(ExecutionError):
    """Dask gave up on the tasks with these `keys`. They need not be the cause: it names all that a dead worker held."""

    def __init__(self, keys: set[Any]) -> None:
        super().__init__("Workers keep dying in this job; give each more memory, and read their logs.")
        self.keys = keys


class BatchMapping(NamedTuple):
    """A function that reads images, the batches that it was mapped over, and the key of each batch's task."""

    function: Callable[[Batch], Any]
    batches: list[Batch]
    keys: list[Any]


class _UniqueFunction:
    """A function that Dask takes as new without hashing it, because the same paths may hold other images now."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.__name__ = name
        self._function = function
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


def _get_function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "func", function).__name__.strip("_")


def _call_with_read_ahead(function: Callable[[Batch], Any], batch: Batch) -> Any:
    with announce_reads(sample.path for sample in batch.samples):
        return function(batch)


def _call_with_list(function: Callable[[list[Any]], Any], *elements: Any) -> Any:
    return function(list(elements))


def _combine_partitions(combine: Callable[[list[Any]], Any], partitions: list[list[Any]]) -> list[Any]:
    return [_join_partitions(combine, partitions)]


def _join_partitions[T](joiner: Callable[[list[Any]], T], partitions: list[list[Any]]) -> T:
    return joiner([*partition for partition in partitions])


class Runner(ABC):
    """Builds graphs of tasks and bags, and runs them.

    Bind constant arguments with `functools.partial`, which Dask does not search through. Every bag here has one
    element in each partition.

    Attributes
    ----------
    feature_cache : FeatureCache
    progress : Progress
    tiled_copies : TiledCopies
        They are deleted when the job ends.
    has_cached_features : bool
        Whether the job may have added to the cache, which is then trimmed when the job ends.
    crashing_paths : set of str
        The files that are known to crash workers. `map_batches` does not read them.
    last_mapping : BatchMapping or None
        The latest call of `map_batches`, which crash isolation repeats in parts.
    """

    def __init__(self, feature_cache: FeatureCache, progress: Progress) -> None:
        self.feature_cache = feature_cache
        self.progress = progress
        self.tiled_copies = TiledCopies(feature_cache.get_scratch_directory())
        self.has_cached_features = False
        self.crashing_paths: set[str] = set()
        self.last_mapping: BatchMapping | None = None
        self._started_bags: list[Bag] = []
        self._computed_partitions: dict[Any, list[Any]] = {}  # of started bags, by key

    def create_task(self, function: Callable[..., Any], *inputs: Any) -> Task:
        """Return a task that calls `function` on the results of `inputs`, which are tasks or lists of them."""
        name = _get_function_name(function)
        return delayed(self._wrap_function(function), name=name)(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")

    def reduce_tasks(self, combine: Callable[[list[Any]], Any], tasks: Sequence[Task]) -> Task:
        """Return the root of a tree reduction, whose shape depends only on the number of tasks."""
        while len(tasks) > 1:
            tasks = [self.create_task(combine, list(group)) for group in batched(tasks, _FAN_IN, strict=False)]
        return tasks[0]

    def create_bag(self, elements: Sequence[Any]) -> Bag:
        """Return a bag of `elements`, which Dask neither hashes nor inspects."""
        name = f"elements-{uuid.uuid4().hex}"
        graph: dict[Any, Any] = {
            (name, index): DataNode((name, index), [element]) for index, element in enumerate(elements)
        }
        return Bag(graph, name, len(elements))

    def map_bags(self, function: Callable[..., Any], *bags: Bag) -> Bag:
        """Return the bag of `function` applied to the corresponding elements of `bags`."""
        return dask.bag.map(_UniqueFunction(_get_function_name(function), self._wrap_function(function)), *bags)

    def map_batches(self, function: Callable[[Batch], Any], batches: Sequence[Batch]) -> Bag:
        """Return the bag of `function`, which reads images, applied to each batch.

        Call this under `isolate_crashes`, so that a file that crashes workers becomes unreadable.
        """
        batches = [batch.exclude_files(self.crashing_paths) for batch in batches]
        read_batch = self._wrap_function(partial(_call_with_read_ahead, function))
        bag = dask.bag.map(_UniqueFunction(_get_function_name(function), read_batch), self.create_bag(batches))
        self.last_mapping = BatchMapping(function, batches, bag.__dask_keys__())
        return bag

    def group_elements(self, combine: Callable[[list[Any]], Any], bag: Bag, max_group_size: int) -> Bag:
        """Return the bag of `combine` applied to consecutive groups of the elements of `bag`."""
        # `Bag.repartition` would add a task for each group, and `Bag.map_partitions` imports all of dask.array.
        name = f"{_get_function_name(combine)}-{uuid.uuid4().hex}"
        function = self._wrap_function(partial(_combine_partitions, combine))
        groups = batched(bag.__dask_keys__(), max_group_size, strict=False)
        layer: dict[Any, Any] = {(name, index): (function, list(keys)) for index, keys in enumerate(groups)}
        return Bag(HighLevelGraph.from_collections(name, layer, dependencies=[bag]), name, len(layer))

    def reduce_bags(self, combine: Callable[[list[Any]], Any], bags: Sequence[Bag]) -> Bag:
        """Reduce the corresponding elements of `bags` by a tree, whose shape depends only on the number of bags."""
        function = _UniqueFunction(_get_function_name(combine), self._wrap_function(partial(_call_with_list, combine)))
        while len(bags) > 1:
            bags = [dask.bag.map(function, *group) for group in batched(bags, _FAN_IN, strict=False)]
        return bags[0]

    def compute_tasks(self, title: str, tasks: Sequence[Task]) -> list[Any]:
        """Return each task's result. `title` names the stage in progress bars and logs."""
        if not tasks:
            return []
        root = delayed(list(tasks))
        keys = [task.key for task in tasks]
        return self._run_stage(title, root.__dask_graph__().cull(set(keys)), keys, None)

    def compute_bag(self, title: str, bag: Bag) -> list[Any]:
        """Return the elements of `bag`, in order."""
        return [*partition for partition in self._run_stage(title, bag.__dask_graph__(), bag.__dask_keys__(), None)]

    def join_bag[T](self, title: str, bag: Bag, joiner: Callable[[list[Any]], T]) -> T:
        """Return `joiner` applied to the elements of `bag`. It runs where the scheduler runs."""
        keys = bag.__dask_keys__()
        if any(bag is started_bag for started_bag in self._started_bags):
            self._compute_started_bags(title)
        if keys[0] in self._computed_partitions:
            return _join_partitions(joiner, [self._computed_partitions.pop(key) for key in keys])
        return self._run_stage(title, bag.__dask_graph__(), keys, partial(_join_partitions, joiner))

    def pin_to_shard(self, model: Model, shard_index: int) -> contextlib.AbstractContextManager[None]:
        """Return a context. The bags that are mapped inside it run on the workers that hold this shard."""
        return contextlib.nullcontext()

    def start_bag(self, bag: Bag) -> None:
        """Give work to idle workers: `bag` will be joined later. Threads compute all such bags at the first join."""
        self._started_bags.append(bag)

    def cancel_started_bags(self) -> None:
        """Release the started bags that have not been joined."""
        self._started_bags.clear()
        self._computed_partitions.clear()

    @contextlib.contextmanager
    def require_paths(self, *, readable: Sequence[str] = (), writable: Sequence[Directory] = ()) -> Iterator[None]:
        """Check that every worker, now or later, sees these files and directories as this process does."""
        yield

    def count_threads(self) -> int | None:
        """Return the number of tasks that can run at once, or None if that is unknown. No result may depend on it."""
        return None

    def _compute_started_bags(self, title: str) -> None:
        graph = HighLevelGraph.merge(*(bag.__dask_graph__() for bag in self._started_bags))
        keys = [*bag.__dask_keys__() for bag in self._started_bags]
        self._started_bags.clear()
        self._computed_partitions |= zip(keys, self._run_stage(title, graph, keys, None), strict=True)

    def _run_stage(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        _logger.info("%s: %d tasks", title, len(graph))
        start_time = time.monotonic()
        result = self._execute_graph(title, graph, keys, joiner)
        _logger.debug("%s: finished in %.2f s", title, time.monotonic() - start_time)
        return result

    @abstractmethod
    def _execute_graph(self, title: str, graph: Any, keys: list[Any], joiner: Callable[[list[Any]], Any] | None) -> Any:
        """Return the values of `keys` or, if there is a `joiner`, what it gives for them on the scheduler."""

    def _wrap_function[T](self, function: Callable[..., T]) -> Callable[..., T]:
        """Return the function as a worker must call it."""
        return function
