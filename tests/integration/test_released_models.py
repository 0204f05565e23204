"""Models and pickles written by a release keep their results, and accept `add` and `remove`.

released/generate_format_1.py describes the fixtures. These tests use only public interfaces.
"""

import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support.released.archive import extract_fixture, list_model_names, read_csv, read_expected, read_manifest

import dtex
from dtex.cli import main

# These allow for the rounding of another processor or BLAS kernel.
CONFIDENCE_TOLERANCE = 0.005
LOG_PROBABILITY_TOLERANCE = 0.03
VECTOR_TOLERANCE = 0.01

BOX_COLUMNS = ("x", "y", "width", "height")
LABEL_PARSERS = {"str": str, "int": int, "float": float, "bool": {"True": True, "False": False}.get}
MODEL_NAMES = list_model_names()


@pytest.fixture(params=MODEL_NAMES)
def fixture_directory(request, tmp_path):
    return extract_fixture(request.param, tmp_path)


def load_model(model_directory):
    return dtex.TextureClassifier.load(model_directory, workers=1)


def run_command(*arguments, tiles=None):
    tile_arguments = ["--tiles", tiles] if tiles else []
    assert main([*map(str, arguments), *tile_arguments, "--workers", "1"]) == 0


def read_list(fixture_directory, name):
    """Return the paths, the typed labels, and the groups or None, of one list file."""
    rows = read_csv(fixture_directory / name)
    parse_label = LABEL_PARSERS[read_expected(fixture_directory)["label_type"]]
    paths = [fixture_directory / row["path"] for row in rows]
    labels = [parse_label(row["label"]) for row in rows]
    groups = [row["group"] for row in rows] if "group" in rows[0] else None
    return paths, labels, groups


def assert_released_results(model, fixture_directory):
    expected = read_expected(fixture_directory)
    probes = fixture_directory / "probes.csv"
    predictions = model.classify(probes, tiles=expected["tiles"])
    # repr() distinguishes 1, 1.0, True and "1".
    assert repr(model.classes_.tolist()) == repr(expected["classes"])
    assert model.weights_ == expected["weights"]
    for prediction, row in zip(predictions, expected["predictions"], strict=True):
        assert repr((prediction.label, prediction.runner_up)) == repr((row["label"], row["runner_up"])), row["path"]
        assert prediction.status == row["status"], row["path"]
        assert prediction.confidence == pytest.approx(row["confidence"], abs=CONFIDENCE_TOLERANCE), row["path"]
        assert (prediction.box and list(prediction.box)) == row["box"], row["path"]
    if not expected["tiles"]:
        # Logarithms also detect a change in a prediction whose confidence rounds to 1.
        np.testing.assert_allclose(
            np.log(model.predict_proba(probes)), np.log(expected["probabilities"]), atol=LOG_PROBABILITY_TOLERANCE
        )
        np.testing.assert_allclose(model.transform(probes), expected["vectors"], atol=VECTOR_TOLERANCE)


def assert_correct_labels(model, fixture_directory, expected_classes):
    """Assert that `model` has exactly `expected_classes`, and labels each of their test images correctly."""
    assert repr(model.classes_.tolist()) == repr(sorted(expected_classes))
    paths, labels, _ = read_list(fixture_directory, "test.csv")
    predictions = model.classify(paths, tiles=read_expected(fixture_directory)["tiles"])
    true_labels = np.repeat(labels, len(predictions) // len(paths)).tolist()
    pairs = [
        (true_label, prediction.label)
        for true_label, prediction in zip(true_labels, predictions, strict=True)
        if true_label in expected_classes
    ]
    assert {true_label for true_label, _ in pairs} == set(expected_classes)
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


def count_samples(fixture_directory, name):
    """Return the number of samples of each class in a list file. Every tiled fixture has 4 tiles in an image."""
    tile_count = 4 if read_expected(fixture_directory)["tiles"] else 1
    return Counter([row["label"] for row in read_csv(fixture_directory / name)] * tile_count)


def compute_updated_class_sizes(fixture_directory):
    """Return the class sizes after adding add-known.csv, removing the second class and adding add-new.csv."""
    class_sizes = Counter(read_manifest(fixture_directory / "model")["classes"])
    class_sizes += count_samples(fixture_directory, "add-known.csv")
    del class_sizes[str(read_expected(fixture_directory)["labels"][1])]
    return class_sizes + count_samples(fixture_directory, "add-new.csv")


def assert_accepts_updates(model, fixture_directory):
    expected = read_expected(fixture_directory)
    class_sizes = compute_updated_class_sizes(fixture_directory)
    removed_label = expected["labels"][1]
    classes = set(expected["classes"])

    model.add(*read_list(fixture_directory, "add-known.csv"), tiles=expected["tiles"])
    assert_correct_labels(model, fixture_directory, classes)

    model.remove(removed_label)
    classes.remove(removed_label)
    assert_correct_labels(model, fixture_directory, classes)

    paths, labels, groups = read_list(fixture_directory, "add-new.csv")
    model.add(paths, labels, groups, tiles=expected["tiles"])
    classes.update(labels)
    model.save(fixture_directory / "updated")
    assert_correct_labels(load_model(fixture_directory / "updated"), fixture_directory, classes)
    assert read_manifest(fixture_directory / "updated")["classes"] == class_sizes


def test_fixtures_cover_every_format_1_variant(tmp_path):
    manifests = [read_manifest(extract_fixture(name, tmp_path) / "model") for name in MODEL_NAMES]
    views = [
        manifest["recipe"]["views"][name] | {"index": view["index"]}
        for manifest in manifests
        for name, view in manifest["views"].items()
    ]
    assert {manifest["format"] for manifest in manifests} == {1}
    assert {manifest["label_type"] for manifest in manifests} == {"str", "int", "float", "bool"}
    assert {len(manifest["shards"]) for manifest in manifests} == {1, 2, 3}
    assert {manifest["seen"]["grey"] for manifest in manifests} == {True, False}
    assert any(manifest["twins"] for manifest in manifests)
    assert any(manifest["calibration"]["held_out"] == 0 for manifest in manifests)
    assert {view["index"] for view in views} == {"exact", "cells", "nndescent"}
    assert {view["map"] for view in views} == {"none", "whiten", "lmnn"}
    assert {view["scorer"] for view in views} == {"lc-crc", "vote"}
    assert {view["pooling"] for view in views if view["kind"] == "sift"} == {"sum", "max", "moments"}


def test_python_returns_released_results(fixture_directory):
    assert_released_results(load_model(fixture_directory / "model"), fixture_directory)


def test_classify_command_writes_released_results(fixture_directory):
    expected = read_expected(fixture_directory)
    output = fixture_directory / "predictions.csv"
    run_command(
        "classify", fixture_directory / "model", fixture_directory / "probes.csv", "-o", output, tiles=expected["tiles"]
    )
    for row, expected_row in zip(read_csv(output), expected["predictions"], strict=True):
        assert Path(row["path"]).name == Path(expected_row["path"]).name
        for column in "label", "runner_up", "status":
            # A cell that starts with "-" has an apostrophe, so that spreadsheets do not evaluate it.
            assert row[column].removeprefix("'") == str(expected_row[column]), row["path"]
        assert float(row["confidence"]) == pytest.approx(expected_row["confidence"], abs=CONFIDENCE_TOLERANCE)
        if expected["tiles"]:
            assert [int(row[column]) for column in BOX_COLUMNS] == expected_row["box"]


def test_saved_copy_returns_released_results(fixture_directory):
    load_model(fixture_directory / "model").save(fixture_directory / "copy")
    shutil.rmtree(fixture_directory / "model")
    assert_released_results(load_model(fixture_directory / "copy"), fixture_directory)


def test_python_updates_model_without_training_images(fixture_directory):
    assert_accepts_updates(load_model(fixture_directory / "model"), fixture_directory)


def test_commands_update_model_without_training_images(fixture_directory):
    expected = read_expected(fixture_directory)
    class_sizes = compute_updated_class_sizes(fixture_directory)
    model_directory = fixture_directory / "model"
    removed_label = expected["labels"][1]
    run_command("remove", model_directory, "--label", removed_label)
    for name in "add-new.csv", "add-known.csv":
        run_command("add", model_directory, fixture_directory / name, tiles=expected["tiles"])

    _, new_labels, _ = read_list(fixture_directory, "add-new.csv")
    classes = (set(expected["classes"]) - {removed_label}) | set(new_labels)
    assert_correct_labels(load_model(model_directory), fixture_directory, classes)
    assert read_manifest(model_directory)["classes"] == class_sizes


def test_pickled_texture_classifier_returns_released_results_and_accepts_updates(tmp_path):
    model = pickle.loads((extract_fixture("pickles", tmp_path) / "TextureClassifier.pickle").read_bytes())
    fixture_directory = extract_fixture("integer-labels", tmp_path)
    assert type(model) is dtex.TextureClassifier
    assert model.get_params()["preset"] == "fast"
    assert_released_results(model, fixture_directory)
    assert_released_results(pickle.loads(pickle.dumps(model)), fixture_directory)
    assert_accepts_updates(model, fixture_directory)


@pytest.mark.parametrize("class_name", ["LCCRC", "LMNN"])
def test_pickled_vector_estimator_returns_released_results(class_name, tmp_path):
    pickle_directory = extract_fixture("pickles", tmp_path)
    expected = read_expected(pickle_directory)
    estimator = pickle.loads((pickle_directory / f"{class_name}.pickle").read_bytes())
    assert type(estimator) is getattr(dtex, class_name)
    assert estimator.get_params().items() >= expected[class_name]["parameters"].items()
    results = expected[class_name]["results"]
    assert estimator.predict(expected["queries"]).tolist() == results.pop("predict")
    for method, expected_values in results.items():
        np.testing.assert_allclose(getattr(estimator, method)(expected["queries"]), expected_values, atol=1e-3)


def test_zip_archive_model_returns_released_results(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "support" / "released" / "format-1.zip", tmp_path)
    model = load_model(tmp_path / "model")
    expected = json.loads((tmp_path / "answers.json").read_text())
    paths = [tmp_path / name for name in expected]
    expected_vectors = [result["vector"] for result in expected.values()]
    np.testing.assert_allclose(model.transform(paths), expected_vectors, atol=VECTOR_TOLERANCE)
    assert model.predict(paths).tolist() == [result["label"] for result in expected.values()]
    model.save(tmp_path / "copy")  # verifies the digest of every array
