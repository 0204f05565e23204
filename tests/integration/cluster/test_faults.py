"""Workers and schedulers that die, and workers that run out of disk space or memory."""

import contextlib
import csv
import io
import os
import signal

import pytest
from support.cluster import SET_OPTIONS, classify_images, get_model_contents, open_runner, train_small_model, wait_until

from dtex.errors import ExecutionError
from dtex.execution.batches import CRASH_MESSAGE
from dtex.model.reader import Model


def kill_all_workers(cluster):
    workers = cluster.client.run(os.getpid)
    for process_id in workers.values():
        os.kill(process_id, signal.SIGKILL)
    wait_until(lambda: not workers.keys() & cluster.client.nthreads().keys())


def test_worker_killed_in_each_stage_changes_no_result(cluster, images, baseline, tmp_path):
    titles = []

    def inject_kill(execute_graph):
        def execute_with_kill(title, *arguments):
            (cluster.trigger_directory / "kill").touch()
            result = execute_graph(title, *arguments)
            assert not (cluster.trigger_directory / "kill").exists()
            titles.append(title)
            return result

        return execute_with_kill

    with open_runner(cluster.address) as runner:
        runner._execute_graph = inject_kill(runner._execute_graph)
        model = train_small_model(runner, images.train, tmp_path / "model")
        (cluster.trigger_directory / "kill-search_shard").touch()
        assert classify_images(runner, model, images.test) == baseline.predictions
    assert get_model_contents(model) == get_model_contents(baseline.model)
    assert not list(cluster.trigger_directory.iterdir())
    assert len(set(titles)) >= 7


def test_results_lost_before_join_are_recomputed(cluster, images, baseline):
    @contextlib.contextmanager
    def report_progress(title, step_count):
        yield lambda: None
        if title == "Classifying":
            kill_all_workers(cluster)

    with open_runner(cluster.address, progress=report_progress) as runner:
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions


def test_loss_of_all_workers_marks_no_image_unreadable(no_retry_cluster, images, baseline):
    titles = []

    @contextlib.contextmanager
    def report_progress(title, step_count):
        if not titles:
            wait_until((no_retry_cluster.trigger_directory / "blocked").exists)
            kill_all_workers(no_retry_cluster)
            (no_retry_cluster.trigger_directory / "block").unlink()
        titles.append(title)
        yield lambda: None

    (no_retry_cluster.trigger_directory / "block").touch()
    with open_runner(no_retry_cluster.address, progress=report_progress) as runner:
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions
    assert titles.count("Classifying") == 2


def test_crashing_image_is_unreadable_in_that_job_only(no_retry_cluster, images, baseline, run_dtex):
    def classify_to_rows(exit_status):
        result = run_dtex("classify", baseline.directory, images.test, "--scheduler", no_retry_cluster.address)
        assert result.exit_status == exit_status, result.stderr
        return list(csv.DictReader(io.StringIO(result.stdout)))

    crashing_path = sorted(images.test.glob("*/*.png"))[30]
    (no_retry_cluster.trigger_directory / "crash-content").write_bytes(crashing_path.read_bytes())
    rows_with_crash = classify_to_rows(exit_status=3)
    (no_retry_cluster.trigger_directory / "crash-content").unlink()
    row_pairs = zip(rows_with_crash, classify_to_rows(exit_status=0), strict=True)
    [(crashed_row, recovered_row)] = [pair for pair in row_pairs if pair[0] != pair[1]]
    assert crashed_row["path"] == str(crashing_path)
    assert crashed_row["status"] == "unreadable"
    assert crashed_row["reason"] == CRASH_MESSAGE
    assert recovered_row["label"] == crashing_path.parent.name


def test_training_excludes_crashing_image(no_retry_cluster, images, run_dtex, tmp_path):
    crashing_path = sorted(images.train.glob("*/*.png"))[5]
    (no_retry_cluster.trigger_directory / "crash-content").write_bytes(crashing_path.read_bytes())
    result = run_dtex("train", images.train, tmp_path / "model", *SET_OPTIONS, "--scheduler", no_retry_cluster.address)
    assert result.exit_status == 3
    assert [line for line in result.stderr.splitlines() if "Unreadable" in line] == [
        f"Unreadable: '{crashing_path}': {CRASH_MESSAGE}"
    ]
    assert sum(Model.open(tmp_path / "model").manifest.classes.values()) == 11


def test_full_worker_disk_is_reported_and_keeps_old_model(cluster, images, baseline, model_copy, run_dtex):
    (cluster.trigger_directory / "disk-full").write_text("-rows-1")
    result = run_dtex("train", images.train, model_copy, *SET_OPTIONS, "--seed=1", "--scheduler", cluster.address)
    assert result.exit_status == 1
    assert "(No space left on device); free some space" in result.stderr.splitlines()[-1]
    assert Model.open(model_copy).manifest == baseline.model.manifest


def test_chunk_missing_on_worker_is_named(cluster, images, model_copy, get_error_line):
    [chunk] = model_copy.glob("parts/*-sift-rows-1/rows/c/0/0")
    chunk.unlink()
    assert f"{chunk} is missing" in get_error_line("classify", model_copy, images.train, "--scheduler", cluster.address)


def test_killed_scheduler_raises_execution_error(empty_cluster):
    @contextlib.contextmanager
    def report_progress(title, step_count):
        empty_cluster.scheduler.kill()
        yield lambda: None

    empty_cluster.start_scheduler()
    with (
        pytest.raises(ExecutionError, match="connection to the scheduler was lost"),
        open_runner(empty_cluster.address, progress=report_progress) as runner,
    ):
        runner.compute_tasks("Adding", [runner.create_task(sum, [1, 2])])


def test_permanently_paused_workers_fail_job(empty_cluster, get_error_line, images, baseline, monkeypatch):
    monkeypatch.setattr("dtex.execution.cluster.runner._PAUSED_SECONDS", 1)
    empty_cluster.start_scheduler()
    empty_cluster.start_worker("--memory-limit", "2GB", DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="0.01")
    line = get_error_line(
        "classify", baseline.directory, images.test, "--scheduler", empty_cluster.address, exit_status=1
    )
    assert "paused for lack of memory" in line
