import numpy as np
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import normalize

from dtex.features.pooling import (
    build_regions,
    compute_membership,
    pool_max,
    pool_moments,
    pool_sum,
    weight_moment_terms,
)


@given(st.integers(1, 9), st.floats(0, 0.95))
def test_regions_cover_image_with_given_overlap(level, overlap):
    regions = build_regions((level,), (overlap,))
    assert len(regions) == level**2
    assert regions["top"].min() == 0
    np.testing.assert_allclose((regions["left"] + regions["size"]).max(), 1, atol=1e-6)
    np.testing.assert_allclose(np.diff(regions["left"][:level]), regions["size"][0] * (1 - overlap), atol=1e-6)
    assert compute_membership(np.random.default_rng(level).random((200, 2), np.float32), regions).any(axis=0).all()


def test_overlaps_add_regions_above_level_one():
    assert len(build_regions((6, 7, 8), (0, 0.25, 0.5, 0.75))) == 596
    assert len(build_regions((1, 2), (0, 0.5))) == 9


@given(st.integers(0, 1000))
def test_pooling_matches_numpy(seed):
    generator = np.random.default_rng(seed)
    dense = generator.normal(size=(60, 9)).astype(np.float32)
    dense[generator.random((60, 9)) >= 0.3] = 0
    members = generator.random((4, 60)) < 0.5
    codes = scipy.sparse.csr_array(dense)
    np.testing.assert_allclose(
        pool_max(codes, members), normalize([abs(dense[mask]).max(axis=0) for mask in members]), atol=1e-6
    )
    signed = np.stack([np.maximum(dense, 0), np.maximum(-dense, 0)], axis=2).reshape(60, 18)
    np.testing.assert_allclose(pool_sum(codes, members), normalize(np.sqrt(members @ signed)), atol=1e-6)


def test_moment_pooling_matches_matrix_square_root():
    vectors = normalize(np.random.default_rng(0).normal(size=(300, 12)) + 0.3).astype(np.float32)
    members = np.arange(300) < np.array([[300], [100]])
    weights = np.linspace(0.1, 1, 300, dtype=np.float32)
    for actual, mask in zip(pool_moments(weight_moment_terms(vectors, weights), members), members, strict=True):
        extended = np.column_stack([vectors[mask], np.full(mask.sum(), 0.3)])
        root = scipy.linalg.sqrtm(extended.T * weights[mask] @ extended)
        expected = (root * (np.sqrt(2) - (np.sqrt(2) - 1) * np.eye(13)))[np.triu_indices(13)]
        np.testing.assert_allclose(actual, expected / np.linalg.norm(root), atol=2e-3)
