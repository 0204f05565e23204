import numpy as np
import pytest

from dtex.classifiers.eigenvectors import compute_leading_eigenvectors


@pytest.mark.parametrize(("order", "max_count"), [(1, 3), (7, 7), (7, 20), (150, 40)])
def test_eigenvectors_match_numpy(order, max_count):
    samples = np.random.default_rng(order).standard_normal((2 * order, order), np.float32)
    matrix = samples.T @ samples
    expected_values, expected_vectors = np.linalg.eigh(matrix)
    values, vectors = compute_leading_eigenvectors(matrix, max_count)
    np.testing.assert_allclose(values, expected_values[-max_count:], rtol=1e-4)
    np.testing.assert_allclose(np.abs(np.vecdot(vectors.T, expected_vectors.T[-max_count:])), 1, atol=1e-3)
    np.testing.assert_array_equal(matrix, samples.T @ samples)


def test_matrix_with_nan_is_rejected():
    with pytest.raises(np.linalg.LinAlgError, match="finite"):
        compute_leading_eigenvectors(np.full((2, 2), np.nan, np.float32), 1)
