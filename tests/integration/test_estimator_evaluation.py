"""TextureClassifier.evaluate, against ``dtex evaluate``."""

import json

import numpy as np
import pytest
from support.textures import generate_dataset, write_dataset

import dtex
from dtex.cli import main

IMAGES, LABELS = generate_dataset()
TEST_IMAGES, TEST_LABELS = generate_dataset(sample_indices=[8, 9])
# Only the command names its files, and durations and the manifest's size differ between runs.
VARIABLE_TRIAL_KEYS = ("seconds", "model_bytes", "split", "predictions")


def create_classifier():
    return dtex.TextureClassifier("fast", settings={"views": "tone"}, seed=2)


def remove_variable_keys(results):
    results = json.loads(json.dumps(results))
    for run in results["runs"]:
        for trial in run["trials"]:
            for key in VARIABLE_TRIAL_KEYS:
                trial.pop(key, None)
    return results


def read_tables(directory):
    return {path.relative_to(directory): path.read_text() for path in directory.rglob("*.csv")}


@pytest.mark.parametrize(
    ("flags", "arguments", "trial_count"),
    [
        (["--train-per-class", "1,2", "--trials", "2"], {"train_per_class": np.array([1, 2]), "trials": 2}, 4),
        (["--test", "test", "--tiles", "1x2"], {"test": "test", "tiles": "1x2"}, 1),
    ],
    ids=["seeded", "fixed"],
)
def test_evaluate_matches_command(flags, arguments, trial_count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "train", range(5))
    write_dataset(tmp_path / "test", [8, 9])
    recipe_flags = ["--preset", "fast", "--set", "views=tone", "--seed", "2"]
    assert main(["evaluate", "train", "-o", "command", "--exclude", "_0", *recipe_flags, *flags]) == 0
    expected = json.loads((tmp_path / "command/results.json").read_text())

    classifier = create_classifier()
    result = classifier.evaluate("train", output=tmp_path / "python", exclude="_0", **arguments)
    assert result.accuracy == {run["train_per_class"]: run["mean"] for run in expected["runs"]}
    assert remove_variable_keys(result.results) == remove_variable_keys(expected)
    assert len(read_tables(tmp_path / "python")) == 2 * trial_count
    assert read_tables(tmp_path / "python") == read_tables(tmp_path / "command")
    assert (tmp_path / "python/report.html").read_text() == result.report
    assert not hasattr(classifier, "model_")


def test_fixed_split_of_arrays_matches_score():
    test_labels = np.roll(TEST_LABELS, 1)  # half of them are then wrong
    expected = create_classifier().fit(IMAGES, LABELS).score(TEST_IMAGES, test_labels)
    assert 0 < expected < 1
    result = create_classifier().evaluate(IMAGES, LABELS, test=TEST_IMAGES, test_labels=test_labels)
    assert result.accuracy == {None: pytest.approx(expected)}


def test_unreadable_image_is_left_out_with_warning():
    with pytest.warns(UserWarning, match="Left out 'array 12'"):
        result = create_classifier().evaluate([*IMAGES, np.empty((0, 0))], [*LABELS, 0], train_per_class=2, trials=1)
    assert result.results["runs"][0]["trials"][0]["test"] == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "train_per_class=None"),
        ({"train_per_class": 0}, "train_per_class=0"),
        ({"train_per_class": [1, 2.5]}, r"train_per_class=\[1, 2.5\]"),
        ({"train_per_class": 1, "trials": 0}, "trials=0"),
        ({"train_per_class": 1, "test": TEST_IMAGES}, "a test set"),
        ({"train_per_class": 1, "test_labels": TEST_LABELS}, "test=None"),
        ({"test": TEST_IMAGES}, "test_labels.*y=None"),
        ({"test": TEST_IMAGES, "test_labels": LABELS}, r"test_labels.*len\(y\)=12 and len\(X\)=6"),
        ({"test": TEST_IMAGES, "test_labels": TEST_LABELS.astype(float)}, "type int, like y; got type float"),
    ],
)
def test_evaluate_rejects_invalid_arguments(arguments, message):
    with pytest.raises(dtex.InputError, match=message):
        create_classifier().evaluate(IMAGES, LABELS, **arguments)
