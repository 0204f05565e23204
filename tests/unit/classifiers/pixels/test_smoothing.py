import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from dtex.classifiers.pixels.smoothing import choose_classes, compute_smoothing_radius


def generate_probabilities(seed, width):
    return (
        np.random.default_rng(seed).dirichlet([0.3] * 3, (64, width)).transpose(2, 0, 1).astype(np.float32, order="C")
    )


def test_without_smoothing_the_most_probable_class_wins():
    probabilities = generate_probabilities(0, 32)
    np.testing.assert_array_equal(choose_classes(probabilities, 0), probabilities.argmax(axis=0))


def test_smoothing_removes_noise_and_follows_a_boundary_better_than_a_blur():
    ys, xs = np.indices((96, 96))
    expected = xs > 48 + 4 * np.sin(ys / 3)
    is_flipped = np.random.default_rng(0).random(expected.shape) < 0.1
    second = np.where(expected ^ is_flipped, 0.98, 0.02).astype(np.float32)
    error_count = np.sum(choose_classes(np.stack([1 - second, second]), 6) != expected)
    assert error_count < 0.8 * np.sum((gaussian_filter(second, 6) > 0.5) != expected)


@pytest.mark.parametrize("sigma", [2, 6, 18])
def test_probabilities_beyond_the_radius_have_no_effect(sigma):
    probabilities = generate_probabilities(0, 256)
    altered = probabilities.copy()
    altered[:, :, :32] = [[[1]], [[0]], [[0]]]
    is_changed = (choose_classes(altered, sigma) != choose_classes(probabilities, sigma)).any(axis=0)
    assert is_changed[32:].any()
    assert not is_changed[32 + compute_smoothing_radius(sigma) :].any()
