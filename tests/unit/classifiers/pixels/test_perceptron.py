import cv2
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import make_circles
from sklearn.neural_network import MLPClassifier

from dtex.classifiers.pixels.perceptron import Perceptron
from dtex.classifiers.pixels.training import add_class_priors, fit_perceptron
from dtex.features.filter_bank.context import FeatureKind


@pytest.mark.parametrize("seed", range(6))
def test_dense_probabilities_match_a_plain_network_on_upsampled_features(seed):
    generator = np.random.default_rng(seed)
    level_count = generator.integers(2, 5)
    height, width = 8 * generator.integers(1, 6, 2)
    levels = [
        generator.standard_normal((generator.integers(1, 6), height >> level, width >> level), np.float32)
        for level in range(level_count)
    ]
    shapes = [(7, sum(map(len, levels))), (7,), (3, 7), (3,)]
    perceptron = Perceptron(*(generator.standard_normal(shape, np.float32) for shape in shapes))

    columns = []
    for level, planes in enumerate(levels):
        for plane in planes:
            for _ in range(level):
                plane = cv2.resize(plane, None, fx=2, fy=2)
            columns.append(plane.ravel())
    hidden = np.maximum(perceptron.hidden_weights @ columns + perceptron.hidden_biases[:, None], 0)
    expected = softmax(perceptron.output_weights @ hidden + perceptron.output_biases[:, None], axis=0)
    np.testing.assert_allclose(perceptron.compute_probabilities(levels).reshape(3, -1), expected, atol=1e-4)


def fit_contrasts(vectors, labels, is_used=(True, True)):
    kinds = [np.full(vectors.shape[1], FeatureKind.CONTRAST)]
    return fit_perceptron(vectors.astype(np.float32), labels, kinds, np.array(is_used), step_count=300, seed=0)


def test_fit_is_as_accurate_as_scikit_learn_on_a_nonlinear_problem():
    vectors, labels = make_circles(1200, noise=0.2, factor=0.4, random_state=0)
    reference = MLPClassifier(16, solver="lbfgs", tol=1e-2, random_state=0).fit(vectors[:600], labels[:600])
    shifted = vectors * [100, 0.1] + [50, -3]
    predictions = fit_contrasts(shifted[:600], labels[:600]).compute_logits(shifted[600:]).argmax(axis=1)
    assert np.mean(predictions == labels[600:]) >= reference.score(vectors[600:], labels[600:]) - 0.02


def test_unused_feature_has_no_weight():
    vectors, labels = make_circles(100, random_state=0)
    weights = fit_contrasts(vectors, labels, is_used=(False, True)).hidden_weights
    assert not weights[:, 0].any()
    assert weights[:, 1].all()


@pytest.mark.parametrize(("rare_count", "is_biased"), [(1000, False), (500, False), (30, True), (0, True)])
def test_priors_bias_only_against_a_rare_class_and_never_remove_it(rare_count, is_biased):
    generator = np.random.default_rng(0)
    labels = np.repeat([0, 1], 1000)
    vectors = generator.normal(0, 0.3, (2000, 2)) + 2 * labels[:, None]
    perceptron = fit_contrasts(vectors, labels)
    biased = add_class_priors(perceptron, vectors[: 1000 + rare_count])
    assert biased.output_biases[0] == perceptron.output_biases[0]
    assert (biased.output_biases[1] < perceptron.output_biases[1]) == is_biased
    assert biased.compute_logits(vectors[1000:]).argmax(axis=1).mean() > 0.95
