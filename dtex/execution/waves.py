"""Running a long job as a sequence of small graphs, so that neither the client nor the scheduler holds all of it."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import count, islice
from math import ceil
from typing import Any, NamedTuple

from dask.bag import Bag

from dtex.datasets.samples import Sample
from dtex.execution.batches import MAX_BATCH_SIZE
from dtex.execution.crash_isolation import join_built_bag
from dtex.execution.runner import Runner, WorkersDiedError

WAVE_FILE_COUNT = 2048
_MAX_WAVE_SAMPLES = 16_384  # reached where files have many boxes
_QUEUED_BATCHES_PER_THREAD = 8
_MAX_QUEUED_WAVES = 32
_PROGRESS_STEP_COUNT = 1000


def split_into_waves(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Yield consecutive samples of up to `WAVE_FILE_COUNT` files. The waves depend on the samples alone."""
    wave: list[Sample] = []
    paths: set[str] = set()
    for sample in samples:
        paths.add(sample.path)
        if len(paths) > WAVE_FILE_COUNT or len(wave) == _MAX_WAVE_SAMPLES:
            yield wave
            wave = []
            paths = {sample.path}
        wave.append(sample)
    if wave:
        yield wave


class Wave[S](NamedTuple):
    """One graph of a job.

    Attributes
    ----------
    subject : object
        What the graph is for. It is returned with the result.
    fraction : float
        The wave's part of the job, from 0 to 1.
    build_bag : callable
        Returns the graph. It calls `Runner.map_batches` once, and is called again if workers die.
    """

    subject: S
    fraction: float
    build_bag: Callable[[], Bag]


def join_waves[S, T](
    runner: Runner, title: str, waves: Iterable[Wave[S]], joiner: Callable[[list[Any]], T]
) -> Generator[tuple[S, T]]:
    """Yield each wave's subject, and `joiner` applied to its bag on the scheduler, in order and with crash isolation.

    A cluster computes the next waves while the caller uses a result. Close the generator to cancel them.
    """
    remaining = iter(waves)
    queue = deque(islice(remaining, 1))
    if queue and queue[0].fraction == 1:
        yield queue[0].subject, join_built_bag(runner, title, queue[0].build_bag, joiner)
        return
    started_bags: deque[Bag] = deque()
    with runner.progress(title, _PROGRESS_STEP_COUNT) as advance, contextlib.ExitStack() as stack:
        stack.callback(runner.cancel_started_bags)
        job_progress = _JobProgress(runner, title, advance)
        while queue:
            queue.extend(islice(remaining, max(0, _count_queued_waves(runner) + 1 - len(queue))))
            for wave in islice(queue, len(started_bags), None):
                started_bags.append(wave.build_bag())
                runner.start_bag(started_bags[-1])
            wave = queue.popleft()
            with job_progress.track_wave(wave.fraction):
                try:
                    result = runner.join_bag(title, started_bags.popleft(), joiner)
                except WorkersDiedError:
                    # A crashing file in a later wave would disturb the search for this wave's.
                    runner.cancel_started_bags()
                    started_bags.clear()
                    result = join_built_bag(runner, title, wave.build_bag, joiner)
            yield wave.subject, result


def _count_queued_waves(runner: Runner) -> int:
    """Return how many waves to submit ahead, so that no worker waits for the client."""
    sample_count = (runner.count_threads() or 1) * _QUEUED_BATCHES_PER_THREAD * MAX_BATCH_SIZE
    return min(ceil(sample_count / WAVE_FILE_COUNT), _MAX_QUEUED_WAVES)


class _JobProgress:
    """Shows the stages called `title`, one for each wave, as parts of the one stage that `advance` belongs to."""

    def __init__(self, runner: Runner, title: str, advance: Callable[[], None]) -> None:
        self._runner = runner
        self._progress = runner.progress
        self._title = title
        self._advance = advance
        self._finished_fraction = 0.0
        self._shown_step_count = 0

    @contextlib.contextmanager
    def track_wave(self, wave_fraction: float) -> Iterator[None]:
        """Replace the runner's progress while it joins one wave."""
        self._runner.progress = partial(self._track_stage, wave_fraction)
        try:
            yield
        finally:
            self._runner.progress = self._progress
        self._show_fraction(wave_fraction)
        self._finished_fraction += wave_fraction

    def _track_stage(
        self, wave_fraction: float, title: str, step_count: int
    ) -> contextlib.AbstractContextManager[Callable[[], None]]:
        if title != self._title:
            return self._progress(title, step_count)
        step_numbers = count(1)
        return contextlib.nullcontext(lambda: self._show_fraction(wave_fraction * next(step_numbers) / step_count))

    def _show_fraction(self, fraction: float) -> None:
        while self._shown_step_count < round((self._finished_fraction + fraction) * _PROGRESS_STEP_COUNT):
            self._shown_step_count += 1
            self._advance()
