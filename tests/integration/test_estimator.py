"""TextureClassifier's predictions, persistence and updates."""

import gc
import os
import pickle

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from support.textures import generate_dataset

import dtex
from dtex.config.overrides import build_recipe
from dtex.datasets.synthetic import generate_texture

SMALL_SETTINGS = {"atoms": 64, "rounds": 3, "minibatch": 1000, "descriptors": 150}
SIZE = 96
CLASSES = [0, 1, 2, 3, 10]  # the text "10" sorts before "2"


def rotate_and_crop(image, degrees):
    """Return the centre of a rotated 150-pixel image, which has no padding."""
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((75, 75), degrees, 1), (150, 150))[27:123, 27:123]


def generate_streaks(seed, *, horizontal=False):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(SIZE, SIZE)), (5, 0.8))
    return np.clip(0.5 + (noise.T if horizontal else noise), 0, 1)


@pytest.fixture(scope="module")
def model():
    return dtex.TextureClassifier(settings=SMALL_SETTINGS).fit(*generate_dataset(CLASSES, range(5), SIZE))


@pytest.fixture(scope="module")
def held_out_set():
    return generate_dataset(CLASSES, range(5, 11), SIZE)


def test_labels_keep_type_and_probabilities_follow_class_order(model, held_out_set):
    images, labels = held_out_set
    assert model.classes_.tolist() == CLASSES
    np.testing.assert_array_equal(model.predict(images), labels)
    probabilities = model.predict_proba(images)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], labels)


def test_prediction_is_independent_of_batch(model, held_out_set):
    images, _ = held_out_set
    np.testing.assert_array_equal(model.predict_proba(images[7]), model.predict_proba(images * 2)[7:8])


def test_path_and_array_give_equal_probabilities(model, held_out_set, tmp_path):
    images, _ = held_out_set
    cv2.imwrite(str(tmp_path / "a.png"), images[0][..., ::-1])
    np.testing.assert_array_equal(model.predict_proba([tmp_path / "a.png"]), model.predict_proba(images[:1]))


def test_save_and_pickle_preserve_predictions(model, held_out_set, tmp_path):
    images, _ = held_out_set
    model.save(tmp_path / "model")
    loaded = dtex.TextureClassifier.load(tmp_path / "model")
    loaded.save(tmp_path / "model")
    cloned = clone(loaded)
    assert build_recipe(cloned.preset, cloned.settings, cloned.seed) == build_recipe("default", SMALL_SETTINGS)
    expected = model.predict_proba(images)
    for restored in loaded, pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(restored.predict_proba(images), expected)
        assert restored.predict(images[-1:]).tolist() == [10]


def test_temporary_directory_is_deleted_with_estimator():
    fitted = dtex.TextureClassifier("klein").fit(*generate_dataset(range(2), range(2), SIZE))
    directory = fitted.model_.directory.url
    cloned = clone(fitted)
    assert os.path.isdir(directory)
    del fitted
    gc.collect()
    assert not os.path.exists(directory)
    assert not hasattr(cloned, "model_")


def test_transform_keeps_each_class_together(model, held_out_set):
    images, labels = held_out_set
    vectors = model.transform(images)
    assert KNeighborsClassifier(1).fit(vectors[::2], labels[::2]).score(vectors[1::2], labels[1::2]) == 1


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("fast", {}), ("klein", {}), ("lc-crc", SMALL_SETTINGS | {"levels": "2,3"}), ("fast", {"index": "cells"})],
)
def test_preset_classifies_held_out_images(preset, settings):
    fitted = dtex.TextureClassifier(preset, settings=settings).fit(*generate_dataset(range(4), range(6), SIZE))
    assert fitted.score(*generate_dataset(range(4), range(6, 12), SIZE)) >= 0.9


@pytest.mark.parametrize("samples_per_class", [1, 4])
def test_rotation_invariance_keeps_rotation_equivalent_classes_distinct(samples_per_class):
    def generate_rotated_image(class_index, sample_index, degrees):
        image = generate_texture(class_index, sample_index, height=150, width=150, variation=0.2)
        return rotate_and_crop(image[..., 1], degrees)

    sample_indices = range(samples_per_class)
    images = [generate_rotated_image(label, index, 0) for label in range(4) for index in sample_indices]
    images += [generate_streaks(seed) for seed in sample_indices]
    images += [generate_streaks(seed + 9, horizontal=True) for seed in sample_indices]
    fitted = dtex.TextureClassifier(settings=SMALL_SETTINGS).fit(images, np.repeat(range(6), samples_per_class))

    angles = (25, 60, 90, 215)
    rotated_images = [generate_rotated_image(label, 20 + angle, angle) for label in range(4) for angle in angles]
    np.testing.assert_array_equal(fitted.predict(rotated_images), np.repeat(range(4), 4))
    streak_images = [generate_streaks(seed) for seed in range(20, 35)]
    streak_images += [generate_streaks(seed, horizontal=True) for seed in range(70, 85)]
    np.testing.assert_array_equal(fitted.predict(streak_images), np.repeat([4, 5], 15))
    assert "colour" not in fitted.weights_


def test_colour_alone_separates_classes():
    def generate_tinted_images(seeds):
        tints = [[1, 0.72, 0.6], [0.6, 0.85, 1]]
        return [generate_streaks(seed)[..., None] * tints[seed % 2] for seed in seeds]

    fitted = dtex.TextureClassifier(settings=SMALL_SETTINGS).fit(generate_tinted_images(range(6)), np.arange(6) % 2)
    np.testing.assert_array_equal(fitted.predict(generate_tinted_images(range(10, 40))), np.arange(30) % 2)


def test_degenerate_images_have_defined_results(model, held_out_set):
    image = held_out_set[0][0]
    grey_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    images = [
        np.full((50, 50), 0.5),
        np.zeros((50, 50, 3)),
        grey_image,
        image / 255 / 16,
        np.dstack([image, np.tri(SIZE, dtype=np.uint8) * 255]),
        grey_image[:16, :16],
        grey_image[:5, :5],
        np.zeros((50, 50, 4)),
    ]
    constant, black, grey, dark, masked, small, too_small, transparent = model.classify(images)
    assert {(row.status, row.reason) for row in (constant, black)} == {("unfamiliar", "the image is blank")}
    assert grey.label == dark.label == masked.label == 0
    assert "bit depth" in dark.reason
    assert all(0 < row.confidence <= 1 for row in (constant, black, small))
    assert (too_small.status, too_small.label, transparent.status) == ("unreadable", None, "unreadable")
    with pytest.raises(dtex.InputError, match=r"array 6.*too small"):
        model.predict(images)


def test_twelve_bit_images_match_eight_bit_images(model, held_out_set):
    images, labels = held_out_set
    predictions = model.classify([np.round(image * (4095 / 255)).astype(np.uint16) for image in images])
    assert [row.label for row in predictions] == labels.tolist()
    assert [row.status for row in predictions] == [row.status for row in model.classify(images)]


def test_unfamiliar_rate_controls_flagged_fraction(model, held_out_set):
    def measure_flagged_fraction(images, **options):
        return np.mean([row.status == "unfamiliar" for row in model.classify(images, **options)])

    known_images, _ = held_out_set
    unknown_images, _ = generate_dataset([5, 6, 7, 8], range(4), SIZE)
    assert measure_flagged_fraction(unknown_images) > 0.9
    assert measure_flagged_fraction(known_images) < 0.15 < measure_flagged_fraction(known_images, unfamiliar=0.8)
    assert measure_flagged_fraction(unknown_images, unfamiliar=0) == 0


def test_one_class_model_flags_other_textures():
    fitted = dtex.TextureClassifier(settings=SMALL_SETTINGS).fit(*generate_dataset([2], range(10), SIZE))
    known_images, _ = generate_dataset([2], range(10, 30), SIZE)
    unknown_images, _ = generate_dataset(range(3, 23), [0], SIZE)
    assert sum(row.status == "ok" for row in fitted.classify(known_images)) >= 18
    assert sum(row.status == "unfamiliar" for row in fitted.classify(unknown_images)) >= 18


def test_add_and_remove_do_not_modify_saved_model(model, tmp_path):
    model.save(tmp_path)
    updated = dtex.TextureClassifier.load(tmp_path).add(*generate_dataset([6], range(5), SIZE)).remove(1)
    assert updated.classes_.tolist() == [0, 2, 3, 6, 10]
    assert updated.score(*generate_dataset(updated.classes_.tolist(), range(5, 9), SIZE)) == 1
    assert dtex.TextureClassifier.load(tmp_path).classes_.tolist() == CLASSES
