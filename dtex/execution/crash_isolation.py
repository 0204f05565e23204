"""Finding the files that crash workers, so that a job can finish without them."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

from dask.bag import Bag

from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.batches import Batch
from dtex.execution.runner import BatchMapping, Runner, WorkersDiedError

_MAX_UNEXPLAINED_RETRIES = 3
_MAX_CONSECUTIVE_CRASHES = 8  # of files run alone; after more, the workers are the cause

_logger = logging.getLogger(__name__)


def isolate_crashes[**P, T](stage: Callable[Concatenate[Runner, P], T]) -> Callable[Concatenate[Runner, P], T]:
    """Decorate a function that calls `Runner.map_batches` once, and computes a result from that bag.

    If workers die, each file that crashes one even when run alone becomes unreadable for the rest of the job, and
    the function is called again. Batches that are in the feature cache are not computed twice.
    """

    @functools.wraps(stage)
    def run_stage(runner: Runner, /, *arguments: P.args, **options: P.kwargs) -> T:
        isolator = _CrashIsolator(runner)
        unexplained_count = 0
        while True:
            runner.last_mapping = None
            try:
                return stage(runner, *arguments, **options)
            except WorkersDiedError as error:
                crashing_paths = isolator.find_causes(error.keys)
                _logger.info("Workers died; %d files crash a worker when run alone", len(crashing_paths))
                runner.crashing_paths |= crashing_paths
                if not crashing_paths:
                    unexplained_count += 1
                if unexplained_count > _MAX_UNEXPLAINED_RETRIES:
                    raise

    return run_stage


@isolate_crashes
def compute_batches(
    runner: Runner, title: str, function: Callable[[Batch], Any], batches: Sequence[Batch]
) -> list[Any]:
    """Return the result of `function` for each batch, with crash isolation."""
    return runner.compute_bag(title, runner.map_batches(function, batches)) if batches else []


@isolate_crashes
def join_built_bag[T](runner: Runner, title: str, build_bag: Callable[[], Bag], joiner: Callable[[list[Any]], T]) -> T:
    """Apply `Runner.join_bag` to the result of `build_bag`, which calls `map_batches` once, with crash isolation."""
    return runner.join_bag(title, build_bag(), joiner)


def _run_batch(function: Callable[[Batch], Any], batch: Batch) -> None:
    function(batch)


class _CrashIsolator:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._consecutive_crash_count = 0

    def find_causes(self, failed_keys: set[Any]) -> set[str]:
        """Return the paths of the files that crash a worker even when run alone."""
        mapping = self._runner.last_mapping
        if mapping is None:
            return set()
        named_batches = [batch for batch, key in zip(mapping.batches, mapping.keys, strict=True) if key in failed_keys]
        crashing_paths = self._find_crashing_paths(mapping, named_batches)
        # If another task fails the job first, Dask cancels the crashing one without naming it.
        return crashing_paths or self._find_crashing_paths(mapping, self._find_failed_batches(mapping, mapping.batches))

    def _find_failed_batches(self, mapping: BatchMapping, batches: Sequence[Batch]) -> list[Batch]:
        """Return the batches that Dask gives up on, when no other task depends on them."""
        tasks = [self._runner.create_task(functools.partial(_run_batch, mapping.function, batch)) for batch in batches]
        try:
            self._runner.compute_tasks("Finding out why workers died", tasks)
        except WorkersDiedError as error:
            return [batch for batch, task in zip(batches, tasks, strict=True) if task.key in error.keys]
        self._consecutive_crash_count = 0
        return []

    def _find_crashing_paths(self, mapping: BatchMapping, batches: Sequence[Batch]) -> set[str]:
        """One crashing tile excludes its file, because each attempt costs several workers."""
        paths: set[str] = set()
        for batch in batches:
            if len(batch.samples) > 1 and not self._find_failed_batches(mapping, [batch.exclude_files(paths)]):
                continue
            for sample in batch.samples:
                if isinstance(sample, UnreadableSample) or sample.path in paths:
                    continue
                if self._crashes_alone(mapping, sample):
                    paths.add(sample.path)
                    self._consecutive_crash_count += 1
                    if self._consecutive_crash_count > _MAX_CONSECUTIVE_CRASHES:
                        raise WorkersDiedError(set())
        return paths

    def _crashes_alone(self, mapping: BatchMapping, sample: Sample) -> bool:
        # Workers that reach a time limit together fail an unrelated task, but not twice in succession.
        return all(self._find_failed_batches(mapping, [Batch.from_samples([sample])]) for _ in range(2))
