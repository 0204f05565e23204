import numpy as np
import pytest

import dtex
from dtex.classifiers.novelty import compute_score_percentiles, compute_tile_threshold
from dtex.datasets.synthetic import generate_texture


def generate_image(class_index, seed, size=256):
    return generate_texture(class_index, seed, height=size, width=size, variation=0.3)[..., 1].astype(np.float32) / 255


@pytest.fixture(scope="module", params=["tiles-option", "cropped-images"])
def one_class_classifier(request):
    if request.param == "tiles-option":
        images = [generate_image(0, seed) for seed in range(4)]
        return dtex.TextureClassifier("fast").fit(images, ["good"] * 4, tiles="64px")
    return dtex.TextureClassifier("fast").fit([generate_image(0, seed, 64) for seed in range(40)], ["good"] * 40)


def test_hole_in_one_tile_flags_full_image(one_class_classifier):
    image = generate_image(0, 50)
    image[144:176, 80:112] = 0.04
    [prediction] = one_class_classifier.classify(image)
    assert (prediction.status, prediction.box) == ("unfamiliar", None)
    assert "x=64, y=128" in prediction.reason


def test_false_positive_rate_holds_for_full_images(one_class_classifier):
    predictions = one_class_classifier.classify([generate_image(0, seed, 192) for seed in range(50, 70)])
    assert sum(prediction.status != "ok" for prediction in predictions) <= 2


def test_transparent_tiles_are_skipped(one_class_classifier):
    image = generate_image(0, 50)
    image[:128] = np.nan
    assert one_class_classifier.classify(image)[0].status == "ok"


def test_tile_of_another_known_class_flags_full_image():
    images = [generate_image(class_index, seed, 192) for class_index in (0, 3) for seed in range(4)]
    classifier = dtex.TextureClassifier("fast").fit(images, ["good"] * 4 + ["pitted"] * 4, tiles="64px")
    damaged = generate_image(0, 50)
    damaged[64:128, 192:] = generate_image(3, 50, 64)
    test_images = [generate_image(3, 51, 192)[:64, :64], damaged, generate_image(0, 51), generate_image(3, 52)]
    predictions = classifier.classify(test_images)
    assert [(prediction.label, prediction.status) for prediction in predictions] == [
        ("pitted", "ok"),
        ("good", "unfamiliar"),
        ("good", "ok"),
        ("pitted", "ok"),
    ]
    assert "pitted" in predictions[1].reason
    assert classifier.classify(damaged)[0][1:] == predictions[1][1:]
    assert classifier.predict_proba(test_images).argmax(axis=1).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("tile_count", [2, 16, 400])
def test_tile_threshold_holds_rate_for_exponential_tail(tile_count):
    generator = np.random.default_rng(0)
    rates = []
    for _ in range(200):
        percentiles = compute_score_percentiles(0.8 - generator.exponential(0.02, 500))
        threshold = compute_tile_threshold(percentiles, 500, 0.05, tile_count)
        rates.append(1 - (1 - np.exp((threshold - 0.8) / 0.02)) ** tile_count)
    assert np.median(rates) == pytest.approx(0.05, abs=0.02)
