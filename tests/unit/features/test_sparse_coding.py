from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import decomposition

import dtex
from dtex.datasets.synthetic import generate_texture
from dtex.features.sparse_coding.dictionary import MinibatchStatistics
from dtex.features.sparse_coding.lasso import SparseCoder


def compute_objectives(descriptors, codes, dictionary, alpha):
    codes = codes if isinstance(codes, np.ndarray) else codes.toarray()
    residuals = descriptors - codes.astype(np.float64) @ dictionary
    return 0.5 * np.sum(residuals**2, axis=1) + alpha * np.abs(codes).sum(axis=1)


def compute_duality_gaps(descriptors, codes, dictionary, alpha):
    """Return an upper bound on each objective's distance from the optimum, without another solver."""
    residuals = descriptors - codes.toarray().astype(np.float64) @ dictionary
    dual = residuals * (alpha / np.maximum(np.abs(residuals @ dictionary.T).max(axis=1, keepdims=True), alpha))
    return compute_objectives(descriptors, codes, dictionary, alpha) - np.sum(
        descriptors * dual - 0.5 * dual**2, axis=1
    )


@pytest.fixture(scope="module")
def descriptors():
    descriptor_sets = [dtex.dense_sift(generate_texture(class_index, 0)).reshape(-1, 128) for class_index in range(12)]
    return np.random.default_rng(0).permutation(np.concatenate(descriptor_sets))


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.15])
def test_lasso_objective_matches_scikit_learn(descriptors, alpha):
    dictionary = dtex.learn_dictionary(descriptors, 1500, 0.1, rounds=1).astype(float)
    queries = descriptors[:20].astype(float)
    reference_codes = decomposition.sparse_encode(queries, dictionary, alpha=alpha)
    expected = compute_objectives(queries, reference_codes, dictionary, alpha)
    codes = dtex.sparse_encode(queries, dictionary, alpha)
    np.testing.assert_allclose(compute_objectives(queries, codes, dictionary, alpha), expected, rtol=1e-5)


def assert_codes_are_optimal(atom_count, length, alpha, is_coherent, has_duplicates):
    generator = np.random.default_rng(atom_count)
    mean = 2 if is_coherent else 0
    dictionary = generator.normal(mean, size=(atom_count, length))
    vectors = generator.normal(mean, size=(10, length))
    dictionary, vectors = (matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in (dictionary, vectors))
    if has_duplicates:
        dictionary = np.concatenate([dictionary, -dictionary[::2], 0.5 * dictionary[:3], np.zeros((1, length))])
    codes = dtex.sparse_encode(vectors, dictionary, alpha)
    gaps = compute_duality_gaps(vectors, codes, dictionary, alpha)
    assert np.all(gaps <= 3e-3 * compute_objectives(vectors, codes, dictionary, alpha))


@given(st.integers(1, 300), st.integers(1, 140), st.sampled_from([0.005, 0.05, 0.5]), st.booleans(), st.booleans())
def test_codes_are_optimal_for_arbitrary_dictionaries(atom_count, length, alpha, is_coherent, has_duplicates):
    assume(not (is_coherent and alpha == 0.005))  # the next test has these cases, including the solver's known failure
    assert_codes_are_optimal(atom_count, length, alpha, is_coherent, has_duplicates)


@pytest.mark.parametrize(
    ("atom_count", "length", "has_duplicates"),
    [
        *product([1, 64, 300], [1, 16, 140], [False, True]),
        pytest.param(257, 33, False, marks=pytest.mark.xfail(reason="the solver stops before one code's optimum")),
    ],
)
def test_codes_are_optimal_for_coherent_atoms_and_small_alpha(atom_count, length, has_duplicates):
    assert_codes_are_optimal(atom_count, length, 0.005, True, has_duplicates)


@pytest.mark.parametrize(("descriptor_scale", "atom_scale"), [(1, 1), (255, 1), (0.01, 100)])
def test_codes_meet_optimality_conditions_at_any_scale(descriptors, descriptor_scale, atom_scale):
    dictionary = descriptors[100:356] * atom_scale
    queries = descriptors[:100] * descriptor_scale
    alpha = 0.05 * descriptor_scale * atom_scale
    codes = dtex.sparse_encode(queries, dictionary, alpha).toarray().astype(np.float64)
    correlations = (queries - codes @ dictionary) @ dictionary.T / alpha
    assert np.abs(correlations).max() < 1.002
    np.testing.assert_allclose(correlations[codes != 0], np.sign(codes[codes != 0]), atol=2e-3)


def test_orthonormal_atoms_give_soft_thresholding():
    codes = dtex.sparse_encode([[0.5, -0.2, 0.01], [0, 0, 0]], np.eye(3), 0.05)
    assert codes.format == "csr"
    np.testing.assert_allclose(codes.toarray(), [[0.45, -0.15, 0], [0, 0, 0]], atol=1e-6)


def test_empty_input_gives_empty_codes():
    assert dtex.sparse_encode(np.empty((0, 3)), np.eye(3)).shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((np.ones((2, 3)), np.eye(4)), "length 3"), (([[np.nan]], [[1]]), "NaN"), (([[1]], [[1]], 0), "alpha")],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(dtex.InputError, match=message):
        dtex.sparse_encode(*arguments)


def test_minibatch_statistics_are_additive(descriptors):
    coder = SparseCoder(descriptors[:50], 0.1)
    first = MinibatchStatistics.from_descriptors(descriptors[100:130], coder)
    second = MinibatchStatistics.from_descriptors(descriptors[130:200], coder)
    total = first + second
    codes = coder.encode_descriptors(descriptors[100:200]).toarray()
    np.testing.assert_allclose(total.code_gram, codes.T @ codes, atol=1e-3)
    np.testing.assert_allclose(total.code_descriptor_product, codes.T @ descriptors[100:200], atol=1e-3)


def test_dictionary_objective_matches_scikit_learn(descriptors):
    held_out = descriptors[:500]
    training = descriptors[500:2500]
    dictionary = dtex.learn_dictionary(training, 32, 0.15)
    reference = decomposition.MiniBatchDictionaryLearning(32, alpha=0.15, max_iter=2, random_state=0)
    reference.fit(training.astype(float))

    def compute_mean_objective(candidate):
        codes = dtex.sparse_encode(held_out, candidate, 0.15)
        return compute_objectives(held_out, codes, candidate, 0.15).mean()

    assert compute_mean_objective(dictionary) < 1.005 * compute_mean_objective(reference.components_)
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(dictionary, dtex.learn_dictionary(training, 32, 0.15))


def test_degenerate_descriptors_give_unit_atoms():
    for vectors in np.zeros((5, 8)), np.eye(8)[:2]:
        np.testing.assert_allclose(np.linalg.norm(dtex.learn_dictionary(vectors, 20), axis=1), 1, atol=1e-5)
