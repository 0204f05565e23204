import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import cosine_similarity

from dtex.classifiers.kernel_ridge import KernelRidge, fit_kernel_ridge, join_embeddings

CLASS_COUNT = 3


def generate_samples(seed, sample_count=30):
    generator = np.random.default_rng(seed)
    labels = np.append(range(CLASS_COUNT), generator.choice(CLASS_COUNT, sample_count - CLASS_COUNT, p=[0.7, 0.2, 0.1]))
    vectors = np.float32(np.eye(8)[labels] + generator.normal(size=(sample_count, 8)))
    return join_embeddings([vectors], [1]), labels, generator.integers(12, size=sample_count)


def compute_reference_scores(embeddings, labels, is_fitted, queries):
    sample_weights = len(labels) / CLASS_COUNT / np.bincount(labels)[labels]
    regressor = kernel_ridge.KernelRidge(alpha=0.01, kernel=lambda left, right: np.exp(0.5 * (left @ right - 1)))
    targets = np.eye(CLASS_COUNT)[labels]
    regressor.fit(np.float64(embeddings[is_fitted]), targets[is_fitted], sample_weights[is_fitted])
    return regressor.predict(np.float64(queries))


@given(st.integers(0, 1000))
def test_scores_match_scikit_learn_with_and_without_excluded_group(seed):
    embeddings, labels, groups = generate_samples(seed)
    classifier = KernelRidge(fit_kernel_ridge(embeddings, labels, groups, CLASS_COUNT))
    queries = generate_samples(seed + 1, 5)[0]
    expected = compute_reference_scores(embeddings, labels, groups >= 0, queries)
    np.testing.assert_allclose(classifier.compute_scores(queries, np.full(5, -1)), expected, atol=1e-3)

    is_held_out = groups == groups[0]
    expected = compute_reference_scores(embeddings, labels, ~is_held_out, embeddings[is_held_out])
    scores = classifier.compute_scores(embeddings[is_held_out], groups[is_held_out])
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_inner_products_of_joined_embeddings_are_weighted_mean_cosines():
    generator = np.random.default_rng(0)
    views = [scale * generator.normal(size=(6, 20)).astype(np.float32) for scale in (0.01, 30)]
    joined = join_embeddings(views, [3, 1])
    expected = 0.75 * cosine_similarity(views[0]) + 0.25 * cosine_similarity(views[1])
    np.testing.assert_allclose(joined @ joined.T, expected, atol=2e-3)


def test_arrays_of_unequal_length_are_refused():
    arrays = fit_kernel_ridge(*generate_samples(0), CLASS_COUNT)
    with pytest.raises(ValueError, match="equal shapes"):
        KernelRidge(arrays | {"groups": arrays["groups"][:-1]})
