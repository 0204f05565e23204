import numpy as np
import pytest
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import parametrize_with_checks
from support.references.lccrc import compute_residuals

from dtex.classifiers.lccrc.reconstruction import reconstruct_queries
from dtex.classifiers.lccrc_estimator import LCCRC
from dtex.errors import InputError


@pytest.mark.parametrize(
    ("training_count", "feature_count", "neighbour_count"),
    [(3000, 50, 1), (3000, 50, 40), (3000, 200, 63), (3000, 200, 64), (500, 400, 300), (200, 20, 130)],
)
def test_residuals_match_reference(training_count, feature_count, neighbour_count):
    generator = np.random.default_rng(training_count)
    labels = generator.integers(7, size=training_count + 70)
    class_means = generator.normal(size=(7, feature_count))
    vectors = normalize(class_means[labels] + generator.normal(size=(len(labels), feature_count)) + 1)
    training_vectors, queries = np.split(vectors, [training_count])
    training_labels = labels[:training_count]

    model = LCCRC(neighbour_count).fit(training_vectors, training_labels)
    expected = compute_residuals(queries, training_vectors, training_labels, neighbour_count, ridge=0.001)
    np.testing.assert_allclose(model.residuals(queries), expected, atol=2e-3)
    np.testing.assert_array_equal(model.predict(queries), expected.argmin(axis=1))


def test_reconstruct_queries_handles_padding_and_class_without_neighbours():
    queries = np.float32([[0.6, 0.8, 0]])
    neighbour_indices = np.array([[1, 0, -1]])
    vectors = np.eye(3, dtype=np.float32)
    reconstruction = reconstruct_queries(queries, neighbour_indices, vectors, np.arange(3), class_count=4, ridge=1e-5)
    np.testing.assert_allclose(reconstruction.coefficients, [[0.8, 0.6, 0]], atol=1e-4)
    np.testing.assert_allclose(reconstruction.residuals, [[0.8, 0.6, 1, 1]], atol=1e-4)


@pytest.mark.parametrize(("name", "value"), [("neighbours", 0), ("neighbours", 2.5), ("ridge", 0), ("ridge", np.nan)])
def test_fit_rejects_invalid_parameter(name, value):
    with pytest.raises(InputError, match=f"{name} must .* got {value}"):
        LCCRC(**{name: value}).fit(np.eye(2), [0, 1])


@parametrize_with_checks([LCCRC()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
