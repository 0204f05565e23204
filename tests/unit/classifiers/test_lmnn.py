import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import parametrize_with_checks

from dtex.classifiers.lmnn import objective
from dtex.classifiers.lmnn.neighbours import NO_TARGET, compute_vote_fractions, find_nearest_points, find_targets
from dtex.classifiers.lmnn.objective import compute_loss_and_gradient
from dtex.classifiers.lmnn.training import fit_lmnn
from dtex.classifiers.lmnn_estimator import LMNN
from dtex.errors import InputError


def compute_reference_loss(matrix, vectors, labels, targets):
    """Evaluate the objective with a loop over every triplet."""
    distances = cdist(vectors @ matrix, vectors @ matrix, "sqeuclidean")
    loss = 0.0
    for vector, vector_targets in enumerate(targets):
        for target in vector_targets[vector_targets != NO_TARGET]:
            loss += distances[vector, target] / 2
            for impostor in np.flatnonzero(labels != labels[vector]):
                loss += max(0, 1 + distances[vector, target] - distances[vector, impostor]) / 2
    return loss


def generate_problem(seed, class_sizes=(1, 2, 3, 14, 25)):
    """Return random arguments for `compute_loss_and_gradient`."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    vectors = generator.normal(size=(len(labels), 4))
    matrix = np.eye(4) + 0.3 * generator.normal(size=(4, 4))
    return matrix, vectors, labels, find_targets(vectors, labels, 3)


def generate_noisy_classes(seed, class_size=40):
    """Return three classes that differ along one axis, with much larger noise along five other axes."""
    labels = np.repeat(np.arange(3), class_size)
    vectors = np.random.default_rng(seed).normal(size=(len(labels), 6)) * [0.1, 3, 3, 3, 3, 3]
    vectors[:, 0] += labels
    return vectors, labels


def test_objective_matches_worked_example():
    vectors = np.array([[0], [1], [1.5], [3.5]])
    labels = np.array([0, 0, 1, 1])
    loss, gradient = compute_loss_and_gradient(np.eye(1), vectors, labels, find_targets(vectors, labels, 1))
    assert loss == pytest.approx(9.625, abs=1e-12)
    assert_allclose(gradient, [[16.25]], atol=1e-12)


@pytest.mark.parametrize("tile_size", [7, 512])
@pytest.mark.parametrize("max_sparse_density", [0, 1], ids=["dense", "sparse"])
def test_objective_matches_reference_and_central_differences(monkeypatch, tile_size, max_sparse_density):
    monkeypatch.setattr(objective, "_TILE_SIZE", tile_size)
    monkeypatch.setattr(objective, "_MAX_SPARSE_DENSITY", max_sparse_density)
    matrix, *problem = generate_problem(seed=tile_size)
    loss, gradient = compute_loss_and_gradient(matrix, *problem)
    assert loss == pytest.approx(compute_reference_loss(matrix, *problem), rel=1e-12)
    expected_gradient = [
        (compute_reference_loss(matrix + step, *problem) - compute_reference_loss(matrix - step, *problem)) / 2e-6
        for step in 1e-6 * np.eye(16).reshape(16, 4, 4)
    ]
    assert_allclose(gradient.ravel(), expected_gradient, atol=1e-4)


def test_float32_objective_matches_float64():
    matrix, vectors, labels, targets = generate_problem(0, class_sizes=[100] * 7)
    expected_loss, expected_gradient = compute_loss_and_gradient(matrix, vectors, labels, targets)
    loss, gradient = compute_loss_and_gradient(matrix, vectors.astype(np.float32), labels, targets)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_allclose(gradient, expected_gradient, atol=1e-4 * np.abs(expected_gradient).max())


@given(seed=st.integers(0, 999), point_count=st.integers(1, 2500), neighbour_count=st.integers(1, 6))
def test_find_nearest_points_matches_stable_sort(seed, point_count, neighbour_count):
    generator = np.random.default_rng(seed)
    queries = generator.integers(0, 9, (270, 3)) + 1e9
    points = generator.integers(0, 9, (point_count, 3)) + 1e9
    expected = np.argsort(cdist(queries, points, "sqeuclidean"), axis=1, kind="stable")[:, :neighbour_count]
    assert_array_equal(find_nearest_points(queries, points, neighbour_count), expected)


def test_find_targets_excludes_self_among_duplicates_and_pads_small_classes():
    targets = find_targets(np.zeros((7, 2)), np.array([0, 0, 0, 0, 1, 1, 2]), 2)
    assert targets.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [5, -1], [4, -1], [-1, -1]]


def test_vote_selects_majority_and_breaks_ties_by_distance():
    fractions = compute_vote_fractions(np.array([[0, 1, 1], [2, 0, 1], [1, 2, 0]]), 3)
    assert fractions.argmax(axis=1).tolist() == [1, 2, 1]
    assert_allclose(fractions[0], [1 / 3, 2 / 3, 0])


@pytest.mark.parametrize("iterations", [None, 15])
def test_fit_finds_informative_axis(iterations):
    training_set = generate_noisy_classes(0)
    test_set = generate_noisy_classes(1)
    assert LMNN(iterations=0).fit(*training_set).score(*test_set) < 0.6
    assert LMNN(iterations=iterations).fit(*training_set).score(*test_set) > 0.95


def test_fit_is_invariant_to_scale_and_translation():
    vectors, labels = generate_noisy_classes(0)
    mean, matrix = fit_lmnn(vectors, labels, iterations=5)
    transformed_mean, transformed_matrix = fit_lmnn(1e6 * vectors + 1e9, labels, iterations=5)
    assert_allclose(transformed_mean, 1e6 * mean + 1e9)
    assert_allclose(1e6 * transformed_matrix, matrix, atol=1e-3)


def test_fit_keeps_precision_with_distant_class():
    vectors, labels = generate_noisy_classes(0)
    vectors[labels == 2, 1] += 1e5
    assert LMNN(iterations=15).fit(vectors, labels).score(vectors, labels) == 1


def test_seed_determines_validation_split():
    vectors, labels = generate_noisy_classes(0)
    _, matrix = fit_lmnn(vectors, labels, seed=1)
    _, same_seed_matrix = fit_lmnn(vectors, labels, seed=1)
    _, other_seed_matrix = fit_lmnn(vectors, labels, seed=2)
    assert_array_equal(matrix, same_seed_matrix)
    assert not np.allclose(matrix, other_seed_matrix)


def test_fit_skips_validation_for_small_classes():
    vectors, labels = generate_noisy_classes(0, class_size=4)
    assert_array_equal(fit_lmnn(vectors, labels)[1], fit_lmnn(vectors, labels, iterations=15)[1])


def test_fit_preserves_distances_of_singleton_classes():
    vectors = np.random.default_rng(0).normal(size=(4, 9))
    labels = np.array([7, -2, 30, 5])
    mean, matrix = fit_lmnn(vectors, labels)
    projected = (vectors - mean) @ matrix
    assert matrix.shape == (9, 4)
    assert_allclose(cdist(projected, projected), cdist(vectors, vectors))
    assert_array_equal(LMNN().fit(vectors, labels).predict(vectors), labels)


def test_fit_returns_finite_matrix_for_identical_vectors():
    _, matrix = fit_lmnn(np.ones((12, 3)), np.arange(12) % 2)
    assert np.isfinite(matrix).all()


@pytest.mark.parametrize(
    ("vectors", "labels", "options", "message"),
    [
        ([[0], [1]], [0, 0], {}, "two classes"),
        ([0, 1], [0, 1], {}, r"vectors must be a non-empty 2-D array; got shape \(2,\)"),
        ([[0], [1]], [0, 1, 1], {}, r"labels must have shape \(2,\).* got \(3,\)"),
        ([[0], [np.nan]], [0, 1], {}, "vectors must be finite.* 1 of 2 values"),
        ([[0], [1]], [0, 1], {"neighbours": 0}, "neighbours must .* got 0"),
        ([[0], [1]], [0, 1], {"iterations": -1}, "iterations must .* got -1"),
    ],
)
def test_fit_rejects_invalid_arguments(vectors, labels, options, message):
    with pytest.raises(InputError, match=message):
        fit_lmnn(vectors, np.array(labels), **options)


def test_training_module_does_not_import_scikit_learn():
    script = "import sys, dtex.classifiers.lmnn.training; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@parametrize_with_checks([LMNN()])
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
