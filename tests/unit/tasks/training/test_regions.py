import numpy as np
import pytest

import dtex
from dtex.datasets.synthetic import generate_texture

NOISE_IMAGES = [np.random.default_rng(seed).random((128, 128)) for seed in range(3)]


def generate_images(class_indices, seeds):
    return [
        generate_texture(class_index, seed, variation=0.3)[..., 1] for class_index in class_indices for seed in seeds
    ]


def list_statuses(classifier, images):
    return [prediction.status for prediction in classifier.classify(images)]


@pytest.mark.parametrize(
    ("class_indices", "images_per_class", "is_one_group"),
    [([0], 1, False), ([0], 2, False), ([0, 1], 1, False), ([0, 1, 3, 5, 8, 9], 1, False), ([0, 1], 4, True)],
)
def test_small_model_flags_noise_and_accepts_known_classes(class_indices, images_per_class, is_one_group):
    labels = np.repeat(class_indices, images_per_class)
    images = generate_images(class_indices, range(images_per_class))
    classifier = dtex.TextureClassifier("fast").fit(images, labels, groups=labels if is_one_group else None)
    assert list_statuses(classifier, NOISE_IMAGES) == ["unfamiliar"] * 3
    statuses = list_statuses(classifier, generate_images(class_indices, range(10, 15)))
    assert statuses.count("ok") >= 0.8 * len(statuses)


def test_region_calibration_survives_update_without_images(tmp_path):
    dtex.TextureClassifier("fast").fit(generate_images([0, 1], [0]), [0, 1]).save(tmp_path)
    classifier = dtex.TextureClassifier.load(tmp_path).add(generate_images([3], [0]), [3]).remove(1, 3)
    assert list_statuses(classifier, [*NOISE_IMAGES, *generate_images([0], [5])]) == ["unfamiliar"] * 3 + ["ok"]


def test_image_too_small_for_regions_still_trains():
    images = [image[:36, :36] for image in generate_images([0, 1], [0])]
    assert dtex.TextureClassifier("fast").fit(images, [0, 1]).predict(images).tolist() == [0, 1]
