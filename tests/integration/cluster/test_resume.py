"""Resuming a job from the feature cache, which must never give stale features."""

import errno
import itertools
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.cluster import (
    DTEX_COMMAND,
    SET_OPTIONS,
    TIMEOUT_SECONDS,
    classify_images,
    get_entry_versions,
    get_model_contents,
    open_runner,
    start_process,
    train_small_model,
    wait_until,
)

from dtex.datasets.synthetic import generate_texture
from dtex.io import directory
from dtex.model.reader import Model
from dtex.tasks.segmentation.voting import BLANK


def interrupt_job(cluster, signal_number, *arguments):
    (cluster.trigger_directory / "block").touch()
    with start_process([*DTEX_COMMAND, *arguments, "--scheduler", cluster.address], stderr=subprocess.PIPE) as job:
        wait_until((cluster.trigger_directory / "blocked").exists)
        job.send_signal(signal_number)
        stderr = job.communicate(timeout=TIMEOUT_SECONDS)[1]
    (cluster.trigger_directory / "block").unlink()
    wait_until(lambda: not cluster.list_job_state())
    wait_until(lambda: not any(cluster.client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
    return job.returncode, stderr


def test_killed_training_keeps_old_model_and_resumes(cluster, images, baseline, model_copy, cache_directory, run_dtex):
    interrupt_job(cluster, signal.SIGKILL, "train", images.train, model_copy, *SET_OPTIONS)
    assert Model.open(model_copy).manifest == baseline.model.manifest
    initial_entries = get_entry_versions(cache_directory)

    assert run_dtex("train", images.train, model_copy, *SET_OPTIONS, "--scheduler", cluster.address).exit_status == 0
    assert initial_entries
    assert initial_entries.items() < get_entry_versions(cache_directory).items()
    model = Model.open(model_copy)
    assert get_model_contents(model) == get_model_contents(baseline.model)
    assert sorted(os.listdir(model_copy)) == ["manifests", "parts", "zarr.json"]
    expected_parts = {part.name for part in model.manifest.list_parts() if part.digests}
    assert set(os.listdir(model_copy / "parts")) == {*expected_parts, "zarr.json"}


def test_interrupted_classification_resumes(cluster, images, baseline, cache_directory, tmp_path):
    output = tmp_path / "labels.csv"
    exit_status, stderr = interrupt_job(
        cluster, signal.SIGINT, "classify", baseline.directory, images.test, "-o", output
    )
    assert (exit_status, output.exists()) == (1, False)
    assert stderr.strip() == "dtex: Interrupted. Run the same command to resume from the finished batches."
    initial_entries = get_entry_versions(cache_directory)
    with open_runner(cluster.address) as runner:
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions
    assert initial_entries
    assert initial_entries.items() < get_entry_versions(cache_directory).items()


def test_killed_map_of_slide_in_bucket_resumes(cluster, s3, baseline, cache_directory, tmp_path, run_dtex):
    slide = np.full((448, 60_000, 3), 255, np.uint8)  # large enough to be read by region, and mapped in blocks
    for class_index, x in enumerate([100, 50_000]):
        slide[100:260, x : x + 160] = generate_texture(class_index, 30, height=160, width=160)
    tifffile.imwrite(tmp_path / "slide.tif", slide, tile=(256, 256), compression="zstd")
    url = f"s3://textures/{tmp_path.name}/slide.tif"
    s3.put(str(tmp_path / "slide.tif"), url)

    interrupt_job(cluster, signal.SIGKILL, "map", baseline.directory, url, "-o", tmp_path / "resumed")
    initial_entries = get_entry_versions(cache_directory)
    assert initial_entries
    assert not (tmp_path / "resumed").exists()
    result = run_dtex("map", baseline.directory, url, "-o", tmp_path / "resumed", "--scheduler", cluster.address)
    assert result.exit_status == 0
    assert initial_entries.items() < get_entry_versions(cache_directory).items()

    run_dtex("map", baseline.directory, tmp_path / "slide.tif", "-o", tmp_path / "local", "--workers", 1)
    resumed, local = (np.asarray(Image.open(tmp_path / name / "slide.labels.png")) for name in ("resumed", "local"))
    assert np.array_equal(resumed, local)
    assert np.mean((resumed == BLANK) == (slide == 255).all(axis=2)) > 0.999


def test_sigint_to_process_group_prints_no_traceback(images, cache_directory):
    options = ["--train-per-class=2", "--trials=1000", "--scheduler=processes", "--workers=1"]
    with start_process(
        [*DTEX_COMMAND, "evaluate", images.train, *SET_OPTIONS, *options], stderr=subprocess.PIPE
    ) as job:
        wait_until((cache_directory / "dtex-rows").exists)
        os.killpg(job.pid, signal.SIGINT)
        stderr = job.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert "Traceback" not in stderr
    assert stderr.splitlines()[-1].startswith("dtex: Interrupted.")


@pytest.mark.parametrize("failing_path", ["dtex-rows", "-map/", "-images-2"])
def test_full_disk_keeps_old_model_and_job_resumes(
    images, baseline, model_copy, cache_directory, run_dtex, failing_path
):
    write_counter = itertools.count()
    expected_paths = sorted(model_copy.rglob("*"))

    def open_or_fail(path, original=directory.open_atomic):
        if failing_path in path and next(write_counter) >= (12 if failing_path == "dtex-rows" else 1):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(directory, "open_atomic", open_or_fail)
        result = run_dtex("train", images.train, model_copy, *SET_OPTIONS, "--workers=1")
    assert result.exit_status == 1
    assert result.stderr.splitlines()[-1].startswith("dtex: Cannot write")
    assert sorted(model_copy.rglob("*")) == expected_paths

    initial_entries = get_entry_versions(cache_directory)
    assert run_dtex("train", images.train, model_copy, *SET_OPTIONS).exit_status == 0
    assert initial_entries
    assert initial_entries.items() <= get_entry_versions(cache_directory).items()
    assert get_model_contents(Model.open(model_copy)) == get_model_contents(baseline.model)


def test_dictionary_is_learned_once(images, baseline, cache_directory, tmp_path, monkeypatch):
    with open_runner() as runner:
        train_small_model(runner, images.train, tmp_path / "first")
        monkeypatch.delattr("dtex.features.sift.fitting.DictionaryLearner")
        model = train_small_model(runner, images.train, tmp_path / "second")
    assert get_model_contents(model) == get_model_contents(baseline.model)


def test_changed_image_with_same_timestamp_is_extracted_again(images, baseline, cache_directory, tmp_path):
    image_directory = shutil.copytree(images.test, tmp_path / "images")
    first_path, *_, last_path = sorted(image_directory.glob("*/*.png"))
    original_stat = first_path.stat()
    with open_runner() as runner:
        old_predictions = classify_images(runner, baseline.model, image_directory)
        initial_entries = get_entry_versions(cache_directory)
        first_path.write_bytes(last_path.read_bytes())
        os.utime(first_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        new_predictions = classify_images(runner, baseline.model, image_directory)
    [changed_prediction] = [new for old, new in zip(old_predictions, new_predictions, strict=True) if new != old]
    assert new_predictions.count(changed_prediction) == 2
    new_entries = get_entry_versions(cache_directory).items() - initial_entries.items()
    assert len(new_entries) == len(baseline.model.manifest.active_views)


def test_changed_setting_reuses_no_stale_features(images, run_dtex, tmp_path):
    def train_with_options(name, *options):
        assert run_dtex("train", images.train, tmp_path / name, *SET_OPTIONS, *options).exit_status == 0
        return get_model_contents(Model.open(tmp_path / name))

    original = train_with_options("original")
    for index, option in enumerate(["--seed=1", "--set=alpha=0.1", "--set=tones=8"]):
        expected = train_with_options("uncached", option, "--store", tmp_path / f"cache-{index}")
        assert train_with_options("changed", option) == expected != original


def test_evaluate_extracts_split_independent_features_once(images, cache_directory, run_dtex):
    def run_trials(trial_count):
        options = ["--set=views=tone", "--train-per-class=2", f"--trials={trial_count}"]
        assert run_dtex("evaluate", images.train, *options).exit_status == 0
        return get_entry_versions(cache_directory)

    assert {} != run_trials(2) == run_trials(4)
    assert not list((cache_directory / "dtex-scratch").iterdir())


def test_one_image_per_class_also_extracts_its_quadrants(images, cache_directory, run_dtex):
    options = ["--set=views=tone", "--train-per-class=1", "--trials=1"]
    assert run_dtex("evaluate", images.train, *options).exit_status == 0
    # With so few samples, each has its own batch, and so its own entry.
    training_count = len(list(images.train.iterdir()))
    quadrant_count = 4 * training_count
    assert len(get_entry_versions(cache_directory)) == training_count + quadrant_count


def test_single_trial_predicts_as_first_of_several_does(images, run_dtex, tmp_path):
    for trial_count in 1, 2:
        options = ["--preset=fast", "--train-per-class=2", f"--trials={trial_count}", "-o", tmp_path / f"{trial_count}"]
        assert run_dtex("evaluate", images.train, *options).exit_status == 0
    single, first = (path.read_text() for path in sorted(tmp_path.glob("*/train-2-trial-1/predictions.csv")))
    assert single == first


def test_damaged_entries_are_recomputed(images, baseline, cache_directory):
    with open_runner() as runner:
        classify_images(runner, baseline.model, images.test)
        missing, truncated, overwritten, source, *_ = cache_directory.glob("dtex-rows/*/c/0/0")
        missing.unlink()
        truncated.write_bytes(truncated.read_bytes()[:-9])
        overwritten.write_bytes(source.read_bytes())
        assert classify_images(runner, baseline.model, images.test) == baseline.predictions


def test_cache_command_counts_entries_and_keeps_unrelated_files(images, baseline, cache_directory, run_dtex):
    (cache_directory / "photos").mkdir(parents=True)
    (cache_directory / "photos/notes.txt").write_text("unrelated")
    run_dtex("classify", baseline.directory, images.test)
    entry_count = len(get_entry_versions(cache_directory))
    assert run_dtex("cache").stdout.startswith(f"{cache_directory}: {entry_count} entries, ")
    assert len(get_entry_versions(cache_directory)) == entry_count > 1
    assert run_dtex("cache", "--clear").stdout.endswith(" deleted\n")
    assert sorted(cache_directory.rglob("*")) == [cache_directory / "photos", cache_directory / "photos/notes.txt"]
    assert run_dtex("cache").stdout == f"{cache_directory}: 0 entries, 0.0 MB\n"
