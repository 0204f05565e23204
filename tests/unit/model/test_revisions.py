import pickle
import shutil

import pytest

import dtex
from dtex.model.reader import Model
from dtex.model.writer import copy_model


@pytest.fixture
def symlink(model_directory, tmp_path):
    (tmp_path / "link").symlink_to(model_directory)
    return tmp_path / "link"


@pytest.mark.parametrize(
    "transform_classifier",
    [
        pytest.param(lambda classifier: classifier, id="unchanged"),
        pytest.param(lambda classifier: classifier.remove(classifier.classes_[0]), id="remove"),
        pytest.param(lambda classifier: pickle.loads(pickle.dumps(classifier)), id="pickle"),
    ],
)
def test_save_keeps_commit_of_another_job(source_model, model_directory, symlink, transform_classifier):
    classifier = transform_classifier(dtex.TextureClassifier.load(model_directory, workers=1))
    expected = copy_model(source_model, model_directory)
    paths = sorted(model_directory.rglob("*"))
    for location in (model_directory, symlink, f"file://{model_directory}/"):
        with pytest.raises(dtex.InputError, match="Another job wrote"):
            classifier.save(location)
    assert Model.open(model_directory) == expected
    assert sorted(model_directory.rglob("*")) == paths


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_repeated_save_succeeds_until_another_job_commits(model, model_directory, tmp_path, protocol):
    location = f"{protocol}{tmp_path}/saved"
    classifier = dtex.TextureClassifier.load(model_directory)
    classifier.save(location)
    classifier.save(location)
    assert copy_model(model, location).generation == 3
    with pytest.raises(dtex.InputError, match="Another job wrote"):
        classifier.save(location)


def test_model_stays_usable_after_save_through_symlink(model_directory, symlink):
    classifier = dtex.TextureClassifier.load(model_directory)
    for location in (symlink, model_directory, symlink):
        classifier.save(location)
    assert Model.open(model_directory).generation == 4


def test_save_replaces_unrelated_model_and_recreates_deleted_one(source_model, model_directory, tmp_path):
    classifier = pickle.loads(pickle.dumps(dtex.TextureClassifier.load(model_directory)))
    copy_model(source_model, tmp_path / "unrelated")
    classifier.save(tmp_path / "unrelated")
    shutil.rmtree(model_directory)
    classifier.save(model_directory)
    assert [Model.open(location).generation for location in (tmp_path / "unrelated", model_directory)] == [2, 1]
