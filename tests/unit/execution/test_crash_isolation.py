"""Which files crash isolation marks as unreadable, with the deaths of workers simulated."""

import pytest

from dtex.datasets.samples import Sample, UnreadableSample
from dtex.execution.batches import CRASH_MESSAGE, create_batches
from dtex.execution.crash_isolation import compute_batches
from dtex.execution.runner import WorkersDiedError, ignore_progress
from dtex.execution.threads import ThreadRunner
from dtex.images.geometry import Box
from dtex.storage.feature_cache import FeatureCache

SAMPLES = [Sample(f"/{index}", str(index)) for index in range(64)]
MAIN_TITLE = "Main"


class CrashError(Exception):
    pass


class SimulatedClusterRunner(ThreadRunner):
    """Treats CrashError as a worker's death. With `names_wrong_task`, the main stage reports an unrelated task."""

    def __init__(self, names_wrong_task=False):
        super().__init__(FeatureCache.from_location(None), ignore_progress, 1)
        self.names_wrong_task = names_wrong_task
        self.crash_count = 0

    def _execute_graph(self, title, graph, keys, joiner):
        results = []
        failed_keys = set()
        for key in keys:
            try:
                results += super()._execute_graph(title, graph, [key], None)
            except CrashError:
                failed_keys.add(key)
        self.crash_count += len(failed_keys)
        if failed_keys:
            raise WorkersDiedError({keys[0]} if self.names_wrong_task and title == MAIN_TITLE else failed_keys)
        return results


def find_crashing_names(runner, causes_crash, samples=SAMPLES):
    """Run a stage that crashes if `causes_crash(readable_names)`, and return the samples marked as crashing."""

    def list_unreadable_samples(batch):
        if causes_crash([sample.name for sample in batch.samples if not isinstance(sample, UnreadableSample)]):
            raise CrashError
        return [sample for sample in batch.samples if isinstance(sample, UnreadableSample)]

    results = compute_batches(runner, MAIN_TITLE, list_unreadable_samples, create_batches(samples))
    unreadable_samples = [*result for result in results]
    assert all(sample.error_message == CRASH_MESSAGE for sample in unreadable_samples)
    return [sample.name for sample in unreadable_samples]


@pytest.mark.parametrize("names_wrong_task", [False, True])
def test_only_crashing_files_are_marked_unreadable(names_wrong_task):
    runner = SimulatedClusterRunner(names_wrong_task)
    assert find_crashing_names(runner, {"9", "10", "40"}.intersection) == ["9", "10", "40"]


def test_single_isolated_crash_marks_no_file():
    crashes = iter([True, True, True, False])  # in the job, in its batch, alone, and alone again
    assert find_crashing_names(SimulatedClusterRunner(), lambda names: "8" in names and next(crashes, False)) == []


def test_tile_crash_marks_file_unreadable():
    tiles = [Sample("/scan", "scan", box=Box(x, 0, 1, 1)) for x in range(40)]
    runner = SimulatedClusterRunner()
    assert find_crashing_names(runner, lambda names: "scan" in names, SAMPLES + tiles) == ["scan"] * 40
    assert runner.crash_count < 12


def test_later_stage_skips_known_crashing_file():
    runner = SimulatedClusterRunner()
    find_crashing_names(runner, {"9"}.intersection)
    expected_crash_count = runner.crash_count
    assert find_crashing_names(runner, {"9"}.intersection) == ["9"]
    assert runner.crash_count == expected_crash_count


@pytest.mark.parametrize("causes_crash", [bool, lambda names: len(names) > 1], ids=["every image", "every batch"])
def test_persistent_crashes_raise_workers_died_error(causes_crash):
    with pytest.raises(WorkersDiedError, match="more memory"):
        find_crashing_names(SimulatedClusterRunner(), causes_crash)
