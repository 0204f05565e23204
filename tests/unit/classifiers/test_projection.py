import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtex.classifiers.projection import apply_projection, fit_projection, invert_projection, is_projection_invertible
from dtex.config.views import MatchSettings

LABELS = np.repeat(np.arange(3), 20)


@pytest.fixture
def features():
    """Three classes of 6-dimensional vectors, with unequal norms and a mean far from the origin."""
    generator = np.random.default_rng(0)
    class_means = 5 + generator.normal(size=(3, 6))
    return np.float32(class_means[LABELS] + generator.normal(size=(len(LABELS), 6)))


def compute_round_trip(settings, features):
    projection = fit_projection(settings, features, LABELS, seed=0)
    return invert_projection(settings, projection, apply_projection(settings, projection, features))


@pytest.mark.parametrize(("method", "scorer"), [("whiten", "lc-crc"), ("whiten", "vote"), ("lmnn", "vote")])
def test_invert_projection_recovers_features_at_full_rank(features, method, scorer):
    settings = MatchSettings(map=method, scorer=scorer)
    assert is_projection_invertible(settings)
    assert_allclose(compute_round_trip(settings, features), features, atol=0.02)  # the quantisation error


def test_invert_projection_recovers_only_principal_components(features):
    mean = features.mean(axis=0)
    principal_axes = np.linalg.svd(features - mean, full_matrices=False).Vh[:2]
    expected = (features - mean) @ principal_axes.T @ principal_axes + mean
    assert_allclose(compute_round_trip(MatchSettings(dimensions=2), features), expected, atol=0.02)


def test_invert_projection_without_projection_returns_normalised_features(features):
    expected = features / np.linalg.norm(features, axis=1, keepdims=True)
    assert_allclose(compute_round_trip(MatchSettings(map="none"), features), expected, atol=1e-3)


def test_lmnn_projection_for_lccrc_is_not_invertible(features):
    settings = MatchSettings(map="lmnn", scorer="lc-crc")
    assert not is_projection_invertible(settings)
    projection = {"mean": np.zeros(6, np.float32), "matrix": np.eye(6, dtype=np.float32) / 100}
    projected = apply_projection(settings, projection, features)
    assert_array_equal(apply_projection(settings, projection, 2 * features), projected)
