import numpy as np
import pytest

from dtex.classifiers.fusion import compute_probabilities, fit_temperature, fit_weights, fuse_scores


def generate_scores(image_count, noise_levels, seed=0):
    """Return the scores and labels of five classes. A view whose noise level is 0.5 or more has no signal."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(5, size=image_count)
    view_scores = []
    for noise_level in noise_levels:
        signal = 0.4 if noise_level < 0.5 else 0
        view_scores.append(signal * np.eye(5)[labels] + noise_level * generator.normal(size=(image_count, 5)))
    return np.stack(view_scores, axis=1).astype(np.float32), labels


def assert_calibrated(probabilities, labels, tolerance):
    accuracy = np.mean(probabilities.argmax(axis=1) == labels)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=tolerance)


def test_fit_weights_drops_uninformative_view_and_calibrates_confidence():
    noise_levels = [0.15, 0.3, 1]
    scores, labels = generate_scores(1000, noise_levels)
    weights = fit_weights(scores, labels, np.ones(3))
    temperature = fit_temperature(fuse_scores(scores, weights), labels, class_size=200)
    assert weights[2] == 0
    assert weights[0] / weights[1] == pytest.approx(4, rel=0.3)  # the inverse ratio of their variances
    scores, labels = generate_scores(5000, noise_levels, seed=1)
    assert_calibrated(compute_probabilities(fuse_scores(scores, weights), temperature), labels, tolerance=0.02)


def test_fit_temperature_calibrates_confidence_with_many_classes():
    generator = np.random.default_rng(0)
    labels = generator.integers(250, size=4000)
    scores = np.float32(0.12 * np.eye(250)[labels] + 0.04 * generator.normal(size=(4000, 250)))
    temperature = fit_temperature(scores[:3000], labels[:3000], class_size=1000)
    assert_calibrated(compute_probabilities(scores[3000:], temperature), labels[3000:], tolerance=0.05)


def test_fit_weights_stays_near_prior_with_few_images():
    weights = fit_weights(*generate_scores(3, [0.1, 0.1]), np.array([3.0, 1.0]))
    np.testing.assert_allclose(weights / weights.sum(), [0.75, 0.25], atol=0.1)


def test_fuse_scores_renormalises_weights_without_abstaining_view():
    scores = np.float32([[[0.5, 0.1], [np.nan, np.nan]], [[0.5, 0.1], [0.1, 0.5]]])
    np.testing.assert_allclose(fuse_scores(scores, np.array([0.25, 0.75])), [[0.5, 0.1], [0.2, 0.4]], atol=1e-6)
