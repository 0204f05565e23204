"""Training of a large-margin nearest-neighbour projection (Weinberger and Saul, JMLR 10, 2009).

The optimiser stops early, because a converged projection overfits.
"""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.optimize import minimize

from dtex.array_types import BoolArray, DoubleArray, IntArray, RealArray
from dtex.classifiers.lmnn.neighbours import NO_TARGET, compute_vote_fractions, find_nearest_points, find_targets
from dtex.classifiers.lmnn.objective import compute_loss_and_gradient, compute_target_distances
from dtex.errors import InputError

_ITERATIONS_WITHOUT_VALIDATION = 15
_MAX_ITERATIONS_WITH_VALIDATION = 50
_VALIDATION_INTERVAL = 5  # in iterations
_VALIDATION_DIVISOR = 5  # the validation set has one in this many vectors of each class
# Above this squared norm, the rounding error of float32 inner products is about a thousandth of the margin or more.
_MAX_FLOAT32_SQUARED_NORM = 1e4


def fit_lmnn(
    vectors: ArrayLike, labels: IntArray, *, neighbours: int = 3, iterations: int | None = None, seed: int = 0
) -> tuple[DoubleArray, DoubleArray]:
    """Learn a linear projection under which each vector's target neighbours are nearer than other classes, by a margin.

    Parameters
    ----------
    vectors : array-like of shape (n_vectors, n_features)
        The training vectors.
    labels : ndarray of shape (n_vectors,)
        Integer labels of at least two classes.
    neighbours : int, default=3
        The number of target neighbours of each vector, and of neighbours in the validation vote.
    iterations : int or None, default=None
        The maximum number of L-BFGS iterations on all the vectors. None holds out a fifth of each class, runs up to
        50 iterations on the remainder and keeps the projection with the best validation accuracy, or runs 15
        iterations if a class has fewer than five vectors.
    seed : int, default=0
        The random seed of the validation split.

    Returns
    -------
    mean : ndarray of shape (n_features,)
        The mean of `vectors`.
    matrix : ndarray of shape (n_features, min(n_vectors, n_features))
        The projection is `(x - mean) @ matrix`.

    Raises
    ------
    InputError
        If the shapes do not match, `vectors` is not finite, `labels` has only one class, or `neighbours` or
        `iterations` is out of range.
    """
    points = np.asarray(vectors, dtype=np.float64)
    _validate_arguments(points, labels, neighbours, iterations)
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if iterations is None and class_sizes.min() < _VALIDATION_DIVISOR:
        iterations = _ITERATIONS_WITHOUT_VALIDATION
    is_held_out = _draw_validation_mask(labels, seed) if iterations is None else np.zeros(len(labels), bool)
    # Targets are found before centring, whose rounding would break ties between equal distances.
    targets = find_targets(points[~is_held_out], labels[~is_held_out], neighbours)

    mean = points.mean(axis=0)
    points = points - mean
    basis = None
    if points.shape[1] > len(points):
        # The gradient stays in the span of the vectors, so optimising in a basis of the span loses nothing.
        basis = np.linalg.svd(points, full_matrices=False).Vh.T
        points = points @ basis
    scale = _compute_margin_scale(points[~is_held_out], targets)
    points *= scale

    if iterations is None:
        matrix = _minimise_with_early_stopping(points, labels, targets, is_held_out)
    else:
        matrix = _minimise_loss(points, labels, targets, iterations)
    if basis is not None:
        matrix = basis @ matrix
    return mean, scale * matrix


def _validate_arguments(vectors: DoubleArray, labels: IntArray, neighbours: int, iterations: int | None) -> None:
    if vectors.ndim != 2 or vectors.size == 0:
        raise InputError(f"vectors must be a non-empty 2-D array; got shape {vectors.shape}.")
    if np.shape(labels) != vectors.shape[:1]:
        raise InputError(f"labels must have shape {vectors.shape[:1]}, one for each vector; got {np.shape(labels)}.")
    non_finite_count = np.count_nonzero(~np.isfinite(vectors))
    if non_finite_count:
        raise InputError(f"vectors must be finite; got NaN or infinity in {non_finite_count} of {vectors.size} values.")
    if len(np.unique(labels)) < 2:
        raise InputError("LMNN needs labels of at least two classes; got only one class.")
    if not isinstance(neighbours, Integral) or neighbours < 1:
        raise InputError(f"neighbours must be an integer of at least 1; got {neighbours!r}.")
    if iterations is not None and (not isinstance(iterations, Integral) or iterations < 0):
        raise InputError(f"iterations must be None or an integer of at least 0; got {iterations!r}.")


def _draw_validation_mask(labels: IntArray, seed: int) -> BoolArray:
    """Return the mask of a stratified random validation set."""
    generator = np.random.default_rng(seed)
    is_held_out = np.zeros(len(labels), bool)
    for label in range(labels.max() + 1):
        class_indices = np.flatnonzero(labels == label)
        held_out_count = round(len(class_indices) / _VALIDATION_DIVISOR)
        is_held_out[generator.choice(class_indices, held_out_count, replace=False)] = True
    return is_held_out


def _compute_margin_scale(vectors: DoubleArray, targets: IntArray) -> float:
    """Return the factor that makes the mean squared distance to a target neighbour equal the margin, 1."""
    distances = compute_target_distances(vectors, targets)[targets.T != NO_TARGET]
    return float(distances.mean() ** -0.5) if distances.any() else 1.0


def _minimise_loss(
    vectors: DoubleArray,
    labels: IntArray,
    targets: IntArray,
    max_iterations: int,
    should_stop: Callable[[DoubleArray], bool] = lambda matrix: False,
) -> DoubleArray:
    """Run L-BFGS from the identity matrix. `should_stop` is called with the matrix after each iteration."""
    identity = np.eye(vectors.shape[1])
    if max_iterations == 0:
        return identity
    use_float32 = np.einsum("ij,ij->i", vectors, vectors).max() < _MAX_FLOAT32_SQUARED_NORM
    working_vectors: RealArray = np.ascontiguousarray(vectors.astype(np.float32) if use_float32 else vectors)

    def evaluate_objective(parameters: DoubleArray) -> tuple[float, DoubleArray]:
        loss, gradient = compute_loss_and_gradient(parameters.reshape(identity.shape), working_vectors, labels, targets)
        return loss, gradient.ravel()

    def check_stopping_criterion(parameters: DoubleArray) -> None:
        if should_stop(parameters.reshape(identity.shape)):
            raise StopIteration

    result = minimize(
        evaluate_objective,
        identity.ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=check_stopping_criterion,
        options={"maxiter": max_iterations, "maxcor": 5},
    )
    return result.x.reshape(identity.shape)


def _minimise_with_early_stopping(
    vectors: DoubleArray, labels: IntArray, targets: IntArray, is_held_out: BoolArray
) -> DoubleArray:
    """Return the earliest matrix with the best validation accuracy. The optimiser stops if that accuracy reaches 1."""
    training_vectors = vectors[~is_held_out]
    training_labels = labels[~is_held_out]
    class_count = int(labels.max()) + 1
    iteration = 0
    best_accuracy = -1.0
    best_matrix = None

    def compute_validation_accuracy(matrix: DoubleArray) -> float:
        neighbours = find_nearest_points(vectors[is_held_out] @ matrix, training_vectors @ matrix, targets.shape[1])
        predicted_labels = compute_vote_fractions(training_labels[neighbours], class_count).argmax(axis=1)
        return np.mean(predicted_labels == labels[is_held_out])

    def should_stop(matrix: DoubleArray) -> bool:
        nonlocal iteration, best_accuracy, best_matrix
        iteration += 1
        if iteration % _VALIDATION_INTERVAL == 0:
            accuracy = compute_validation_accuracy(matrix)
            if accuracy > best_accuracy:
                best_accuracy = accuracy
                best_matrix = matrix.copy()
        return best_accuracy == 1

    last_matrix = _minimise_loss(
        training_vectors, training_labels, targets, _MAX_ITERATIONS_WITH_VALIDATION, should_stop
    )
    return last_matrix if best_matrix is None else best_matrix
