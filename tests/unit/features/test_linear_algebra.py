import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dtex.features.linear_algebra import MAX_ORDER, decompose_symmetric, multiply_matrices


@given(st.integers(0, 110), st.integers(1, 40), st.integers(1, 70))
def test_product_matches_numpy_and_rows_are_independent(row_count, inner_count, column_count):
    generator = np.random.default_rng(row_count)
    left = generator.standard_normal((row_count, inner_count), np.float32)
    right = generator.standard_normal((inner_count, column_count), np.float32)
    product = multiply_matrices(left, right)
    np.testing.assert_allclose(product, left.astype(np.float64) @ right, atol=2e-5)
    np.testing.assert_array_equal(product[-1:], multiply_matrices(left[-1:], right))


def test_product_refuses_mismatched_shapes():
    with pytest.raises(ValueError, match="shapes"):
        multiply_matrices(np.ones((2, 3)), np.ones((4, 16)))


@given(st.integers(1, MAX_ORDER), st.integers(0, 60), st.sampled_from([1e-30, 1, 1e30]), st.sampled_from([0, 1, -1]))
def test_decomposition_matches_lapack(order, rank, scale, shift):
    generator = np.random.default_rng([order, rank])
    factor = generator.normal(size=(order, rank)) * (generator.random((order, 1)) < 0.8)
    matrix = (factor @ factor.T + shift * np.eye(order)) * scale
    eigenvalues, axes = decompose_symmetric(matrix)
    axes = axes[:, :order]
    tolerance = 3e-6 * np.linalg.norm(matrix, 2)
    np.testing.assert_allclose(np.sort(eigenvalues), np.linalg.eigvalsh(matrix), rtol=0, atol=tolerance)
    np.testing.assert_allclose(axes.T * eigenvalues @ axes, matrix, rtol=0, atol=tolerance)
    np.testing.assert_allclose(axes @ axes.T, np.eye(order), atol=5e-6)
