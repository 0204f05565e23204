"""Classifying a list in waves, which must change no result, and resuming it from the cached scores."""

import csv
import io
import os
import shutil

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image
from support.cluster import classify_images, get_entry_versions, open_runner, wait_until

from dtex.execution.batches import CRASH_MESSAGE
from dtex.images.errors import ImageAccessError
from dtex.pipeline import batch_scores, reading
from dtex.tasks.classification import ClassificationParameters, stream_classifications
from dtex.tasks.inputs import collect_samples


@pytest.fixture
def extracted_names(monkeypatch):
    names = []

    def record_names(model, cache, max_area, batch, *arguments, original=batch_scores.extract_queries):
        names.extend(sample.name for sample in batch.selected_samples)
        return original(model, cache, max_area, batch, *arguments)

    monkeypatch.setattr(batch_scores, "extract_queries", record_names)
    return names


def test_next_wave_runs_while_caller_holds_result(cluster, images, baseline, cache_directory, small_waves, monkeypatch):
    monkeypatch.setattr("dtex.execution.waves._MAX_QUEUED_WAVES", 1)
    samples = collect_samples(images.test).samples
    with open_runner(cluster.address) as runner:
        parts = stream_classifications(runner, baseline.model, samples, ClassificationParameters())
        assert next(parts).samples == samples[:32]
        wait_until(lambda: len(get_entry_versions(cache_directory)) == 32)  # the second wave's, and not the third's
        parts.close()
        wait_until(lambda: not cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        initial_entries = get_entry_versions(cache_directory)
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions
    assert len(initial_entries) == 32
    assert initial_entries.items() < get_entry_versions(cache_directory).items()


def test_rerun_scores_only_changed_and_failed_images(
    images, baseline, cache_directory, tmp_path, small_waves, extracted_names, monkeypatch
):
    shutil.copytree(images.test, tmp_path / "images")
    paths = [sample.path for sample in collect_samples(tmp_path / "images").samples]

    def read_or_fail(reader, sample, original=reading.SampleReader.read_sample):
        if sample.path == paths[40]:
            raise ImageAccessError("the server is busy")
        return original(reader, sample)

    with open_runner() as runner:
        with monkeypatch.context() as patch:
            patch.setattr(reading.SampleReader, "read_sample", read_or_fail)
            assert classify_images(runner, baseline.model, tmp_path / "images")[40][3] == "unreadable"
        original_stat = os.stat(paths[0])
        shutil.copyfile(paths[-1], paths[0])
        os.utime(paths[0], ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        extracted_names.clear()
        predictions = classify_images(runner, baseline.model, tmp_path / "images")
    assert predictions == [baseline.predictions[-1], *baseline.predictions[1:]]
    assert sorted(extracted_names) == sorted([paths[0], paths[1], paths[40]])


def test_changed_model_reuses_no_score(images, model_copy, run_dtex, tmp_path, small_waves):
    original = run_dtex("classify", model_copy, images.test).stdout
    assert run_dtex("remove", model_copy, "--image", min(images.train.glob("*/*.png"))).exit_status == 0
    expected = run_dtex("classify", model_copy, images.test, "--store", tmp_path / "empty").stdout
    assert run_dtex("classify", model_copy, images.test).stdout == expected != original


@pytest.mark.parametrize("options", [[], ["--tiles", "1x2"]])
def test_waves_change_no_output(images, baseline, run_dtex, tmp_path, monkeypatch, request, options):
    paths = sorted(images.test.glob("*/*.png"))[:36]
    Image.fromarray(np.tile(np.asarray(Image.open(paths[0])), (2, 2, 1))).save(tmp_path / "oversized.png")
    rows = [*(f"{path},,,," for path in paths), "missing.png,,,,", "oversized.png,,,,", "oversized.png,0,0,64,64"]
    (tmp_path / "list.csv").write_text("\n".join(["path,x,y,width,height", *rows]))
    monkeypatch.chdir(tmp_path)

    def classify_list():
        outputs = ["-o", "out/labels.csv", "--report", "out/report.html"]
        result = run_dtex("classify", baseline.directory, "list.csv", *outputs, *options)
        assert result.exit_status == 3
        messages = [line for line in result.stderr.splitlines() if "done in" not in line]
        return messages, [path.read_text() for path in sorted((tmp_path / "out").iterdir())]

    expected = classify_list()
    request.getfixturevalue("small_waves")
    assert classify_list() == expected
    assert classify_list() == expected  # from the cache


def test_crashing_image_in_later_wave_is_unreadable(no_retry_cluster, images, baseline, run_dtex, small_waves):
    crashing_path = collect_samples(images.test).samples[40].path
    shutil.copyfile(crashing_path, no_retry_cluster.trigger_directory / "crash-content")
    result = run_dtex("classify", baseline.directory, images.test, "--scheduler", no_retry_cluster.address)
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert (rows[40]["path"], rows[40]["reason"]) == (crashing_path, CRASH_MESSAGE)
    expected_statuses = [status for *_, status in baseline.predictions]
    assert [row["status"] for row in rows] == [*expected_statuses[:40], "unreadable", *expected_statuses[41:]]


@pytest.mark.parametrize("output", [None, "labels.csv", "s3://textures/failed/labels.parquet"])
def test_failure_in_last_wave_writes_no_output(
    images, baseline, run_dtex, s3, tmp_path, monkeypatch, small_waves, output
):
    def fail_for_last_image(job, batch, original=batch_scores._extract_batch):
        if batch.samples[-1].path == last_path:
            raise OSError("failed")
        return original(job, batch)

    last_path = collect_samples(images.test).samples[-1].path
    monkeypatch.setattr(batch_scores, "_extract_batch", fail_for_last_image)
    monkeypatch.chdir(tmp_path)
    cache_options = ["--store", baseline.directory.parent / "cache"]
    result = run_dtex("classify", baseline.directory, images.test, *cache_options, *(["-o", output] if output else []))
    assert (result.exit_status, result.stdout) == (1, "")
    assert (os.listdir(tmp_path), s3.find("textures/failed")) == ([], [])


def test_invalid_last_row_stops_job_before_any_work(
    images, baseline, get_error_line, tmp_path, extracted_names, small_waves
):
    rows = "".join(f"{path},0\n" for path in images.test.glob("*/*.png"))
    (tmp_path / "list.csv").write_text(f"path,label\n{rows},0\n")
    assert "Line 68 " in get_error_line("classify", baseline.directory, tmp_path / "list.csv")
    assert extracted_names == []


def test_large_output_is_uploaded_whole(images, baseline, run_dtex, s3, tmp_path, monkeypatch):
    monkeypatch.setattr("dtex.io.outputs._MAX_BUFFER_BYTES", 100)
    for output in (tmp_path / "labels.parquet", "s3://textures/large/labels.parquet"):
        assert run_dtex("classify", baseline.directory, images.train, "-o", output).exit_status == 0
    assert s3.cat_file("textures/large/labels.parquet") == (tmp_path / "labels.parquet").read_bytes()
    assert len(pyarrow.parquet.read_table(tmp_path / "labels.parquet")) == 12
