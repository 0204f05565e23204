import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import dtex
from dtex.cli import main
from dtex.datasets.synthetic import generate_texture
from dtex.model.reader import Model
from dtex.tasks.training import retraining

FAST_PRESET = ("--preset", "fast")


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generate_images(class_indices, seeds, *, colour=False, variation=1.0):
    images = [
        generate_texture(class_index, seed, height=64, width=64, variation=variation)
        for class_index in class_indices
        for seed in seeds
    ]
    labels = [f"c{class_index:02}" for class_index in class_indices for _ in seeds]
    return [image if colour else image[..., 1] for image in images], labels


def write_images(directory, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(directory, label).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"{directory}/{label}/{index}.png", image)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def assert_same_predictions(actual, expected, images):
    assert actual.classify(images) == expected.classify(images)
    np.testing.assert_array_equal(actual.predict_proba(images), expected.predict_proba(images))


def test_add_and_remove_equal_fresh_training():
    grey = generate_images([1, 3], range(4))
    coloured = generate_images([0, 2], range(4), colour=True)
    for directory, samples in ("grey", grey), ("colour", coloured), ("all", grey), ("all", coloured):
        write_images(directory, *samples)
    test_images = generate_images(range(5), [9], colour=True)[0]
    for source, model in ("grey", "updated"), ("grey", "fresh-grey"), ("all", "fresh-all"):
        assert main(["train", source, model, *FAST_PRESET]) == 0
    load_classifier = dtex.TextureClassifier.load

    assert main(["add", "updated", "colour"]) == 0
    assert "colour" in load_classifier("updated").weights_
    assert_same_predictions(load_classifier("updated"), load_classifier("fresh-all"), test_images)
    assert main(["remove", "updated", "--label", "c00", "--label", "c02"]) == 0
    assert_same_predictions(load_classifier("updated"), load_classifier("fresh-grey"), test_images)


def test_in_memory_add_equals_fresh_training():
    images, labels = generate_images(range(4), range(3))
    updated = dtex.TextureClassifier("fast").fit(images[:3], labels[:3]).add(images[3:], labels[3:])
    fresh = dtex.TextureClassifier("fast").fit(images, labels)
    assert_same_predictions(updated, fresh, generate_images(range(5), [9])[0])


@pytest.mark.parametrize("image_change", ["deleted", "replaced"])
def test_add_that_needs_missing_images_changes_nothing(image_change, capsys):
    write_images("grey", *generate_images([1, 3], range(4)))
    write_images("colour", *generate_images([0], range(4), colour=True))
    assert main(["train", "grey", "model", *FAST_PRESET]) == 0
    shutil.copytree("grey", "colour-and-grey")
    shutil.copytree("colour", "colour-and-grey", dirs_exist_ok=True)
    if image_change == "deleted":
        shutil.rmtree("grey")
    else:
        shutil.copy("grey/c01/0.png", "grey/c01/1.png")
    expected = read_files("model")
    assert main(["add", "model", "colour"]) == 2
    assert "needs its training images" in capsys.readouterr().err
    assert read_files("model") == expected
    assert main(["add", "model", "colour-and-grey"]) == 0
    assert "colour" in Model.open("model").manifest.views


def test_add_without_old_images_is_as_accurate_as_fresh_training():
    class_indices = [0, 10, 20, 30, 1, 11, 21, 31]
    images, labels = generate_images(class_indices, range(6), variation=2)
    dtex.TextureClassifier("fast").fit(images[:6], labels[:6]).save("model")
    updated = dtex.TextureClassifier.load("model").add(images[6:], labels[6:])
    fresh = dtex.TextureClassifier("fast").fit(images, labels)
    test_set = generate_images(class_indices, range(6, 26), variation=2)
    assert updated.score(*test_set) >= fresh.score(*test_set) - 0.01


def test_remove_without_images_discards_statistics_of_class():
    images, labels = generate_images(range(2), range(4))
    blanks = [np.full((96, 96, 3), (value, 5, 5), np.uint8) for value in range(5, 15)]
    dtex.TextureClassifier("fast").fit(images + blanks, labels + ["blank"] * 10).save("model")
    assert main(["remove", "model", "--label", "blank"]) == 0
    actual = Model.open("model").manifest
    expected = dtex.TextureClassifier("fast").fit(images, labels).model_.manifest
    assert actual.training_statistics == expected.training_statistics
    assert actual.tile == expected.tile
    assert list(actual.views) == list(expected.views)


def test_small_change_to_large_model_keeps_dictionary(monkeypatch):
    monkeypatch.setattr(retraining, "_MAX_ALWAYS_RETRAINED_SAMPLES", 10)
    write_images("train", *generate_images(range(3), range(4)))
    write_images("one", *generate_images([3], [0]))
    write_images("many", *generate_images([4], range(4)))
    assert main(["train", "train", "model", *FAST_PRESET]) == 0
    original = Model.open("model").manifest.views["sift"].learned
    assert main(["add", "model", "one"]) == 0
    assert Model.open("model").manifest.views["sift"].learned == original
    assert main(["add", "model", "many"]) == 0
    assert Model.open("model").manifest.views["sift"].learned.digests != original.digests


@pytest.mark.parametrize(
    ("labels", "new_label", "expected"),
    [
        ([1, 2], "007", [1, 2, 7]),
        ([1.0, 2.0], "2", [1.0, 2.0]),
        ([False, True], "TRUE", [False, True]),
        ([1, 2], "oak", None),
        ([False, True], "oak", None),
    ],
)
def test_command_line_add_keeps_label_type(labels, new_label, expected):
    dtex.TextureClassifier("fast").fit(generate_images(range(2), range(3))[0], np.repeat(labels, 3)).save("model")
    write_images("new", generate_images([1], [7])[0], [new_label])
    assert main(["add", "model", "new"]) == (2 if expected is None else 0)
    assert repr(dtex.TextureClassifier.load("model").classes_.tolist()) == repr(expected or labels)
