import contextlib
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import zarr

from dtex.cli import main
from dtex.errors import InputError
from dtex.io.directory import Directory
from dtex.model.reader import Model
from dtex.model.writer import ModelWriter, copy_model, open_model_writer
from dtex.storage.feature_cache import FeatureCache

JOB_ID_LENGTH = 23


def read_all_parts(directory):
    model = Model.open(directory)
    contents = []
    for part in model.manifest.list_parts():
        arrays = model.read(part)
        contents.append({name: array.tolist() for name, array in arrays.items()})
    return contents


def list_job_ids(directory):
    return {path.name[:JOB_ID_LENGTH] for path in (directory / "parts").iterdir() if path.is_dir()}


def test_model_is_readable_with_zarr(model, model_directory):
    part = model.manifest.shards[0].view_shards["tone"].part
    zarr_array = zarr.open_group(model_directory, mode="r")["parts"][part.name]["rows"]
    np.testing.assert_array_equal(zarr_array[...], model.read(part)["rows"])


@pytest.mark.parametrize("content", ["notes", "{}", "[]", '{"zarr_format": 3, "node_type": "group", "attributes": {}}'])
@pytest.mark.parametrize("name", ["zarr.json", ".hidden"])
def test_train_rejects_non_model_destination(image_directory, tmp_path, capsys, name, content):
    (tmp_path / name).write_text(content)
    for destination in (tmp_path, tmp_path / name):
        assert main(["train", str(image_directory), str(destination)]) == 2
        assert "is not a dtex model; give a new or empty directory" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, content)]


def test_commit_preserves_user_files(source_model, model_directory):
    user_paths = [model_directory / subdirectory / "notes.txt" for subdirectory in (".", "parts", "manifests")]
    for path in user_paths:
        path.write_text("user content")
    copy_model(source_model, model_directory)
    assert all(path.exists() for path in user_paths)
    assert len(list_job_ids(model_directory)) == 1


def test_interrupt_at_any_operation_leaves_valid_model(source_model, model_directory, monkeypatch):
    expected = read_all_parts(model_directory)
    remaining_operation_count = 0

    def inject_interrupt(operation):
        def run_operation(*arguments):
            nonlocal remaining_operation_count
            remaining_operation_count -= 1
            if remaining_operation_count == 0:
                raise KeyboardInterrupt
            return operation(*arguments)

        return run_operation

    for name in ("write", "write_exclusive", "remove"):
        monkeypatch.setattr(Directory, name, inject_interrupt(getattr(Directory, name)))
    for operation_count in range(1, 1000):
        remaining_operation_count = operation_count
        with contextlib.suppress(KeyboardInterrupt):
            copy_model(source_model, model_directory)
        assert read_all_parts(model_directory) == expected
        if remaining_operation_count > 0:
            break
    assert operation_count > 20
    assert len(list_job_ids(model_directory)) == 1
    assert len(os.listdir(model_directory / "manifests")) == 1


def test_partial_manifest_is_ignored_and_replaced(source_model, model, model_directory):
    (model_directory / "manifests/00000002.json").write_text('{"format": 1, "writ')
    assert Model.open(model_directory) == model
    assert copy_model(source_model, model_directory).generation == 3
    assert os.listdir(model_directory / "manifests") == ["00000003.json"]


def test_uncommitted_model_is_reported_and_replaceable(model, tmp_path):
    with open_model_writer(tmp_path / "new") as writer:
        writer.write("uncommitted", {"rows": np.ones(3)})
    with pytest.raises(InputError, match="did not finish"):
        Model.open(tmp_path / "new")
    copy_model(model, tmp_path / "new")
    assert len(list_job_ids(tmp_path / "new")) == 1


def test_exactly_one_concurrent_commit_succeeds(model, model_directory, tmp_path, monkeypatch):
    barrier = threading.Barrier(4, timeout=30)
    original_commit = ModelWriter.commit_manifest

    def commit_after_barrier(writer, manifest):
        barrier.wait()
        return original_commit(writer, manifest)

    monkeypatch.setattr(ModelWriter, "commit_manifest", commit_after_barrier)
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(copy_model, model, tmp_path / "shared") for _ in range(4)]
    [committed_model] = [future.result() for future in futures if not future.exception()]
    assert sum("Another job wrote" in str(future.exception()) for future in futures) == 3
    assert Model.open(tmp_path / "shared") == committed_model
    assert read_all_parts(tmp_path / "shared") == read_all_parts(model_directory)
    assert len(list_job_ids(tmp_path / "shared")) == 1


def test_part_deleted_by_other_commit_raises_conflict(source_model, model, model_directory):
    def run_superseded_job():
        with open_model_writer(model_directory) as writer:
            part = writer.write("superseded", {"rows": np.ones(3)})
            copy_model(source_model, model_directory)
            model.read(part)

    with pytest.raises(InputError, match="Another job wrote"):
        run_superseded_job()
    assert read_all_parts(model_directory) == read_all_parts(source_model.directory)


def test_update_of_replaced_base_is_rejected(source_model, model, model_directory):
    Directory.from_location(model_directory).remove()
    copy_model(source_model, model_directory)  # with the same generation
    with pytest.raises(InputError, match="load the model again"), open_model_writer(model_directory, model):
        pass


def test_commit_is_flushed_before_old_model_is_deleted(source_model, model_directory, monkeypatch):
    flushed_inodes = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed_inodes.add(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(
        Directory, "remove_ignoring_errors", lambda self: monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    )
    old_paths = set(model_directory.rglob("*"))
    copy_model(source_model, model_directory)
    new_paths = set(model_directory.rglob("*")) - old_paths
    assert model_directory / "manifests/00000002.json" in new_paths
    modified_paths = (*new_paths, model_directory / "parts", model_directory / "manifests")
    assert {path.stat().st_ino for path in modified_paths} <= flushed_inodes


def test_scratch_model_is_not_flushed(model, tmp_path, monkeypatch):
    flushed_descriptors = []
    monkeypatch.setattr(os, "fsync", flushed_descriptors.append)
    copy_model(model, FeatureCache.from_location(tmp_path / "cache").get_scratch_directory())
    assert flushed_descriptors == []


def test_commit_log_omits_url_secret(model, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "dtex.model.writer"):
        copy_model(model, f"memory://{tmp_path}/copy?token=hunter2")
    assert caplog.messages == [f"Committed generation 1 of the model memory://{tmp_path}/copy"]
