"""LMNN as a scikit-learn classifier and transformer.

Pickles of `LMNN` hold this module's path and the names of its attributes, private ones included, so both must stay.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dtex.array_types import DoubleArray
from dtex.classifiers.lmnn.neighbours import compute_vote_fractions, find_nearest_points
from dtex.classifiers.lmnn.training import fit_lmnn


class LMNN(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Large-margin nearest-neighbour classifier (Weinberger and Saul, JMLR 10, 2009).

    It learns a linear projection, and classifies by a majority vote of the nearest projected training vectors.

    Parameters
    ----------
    neighbours : int, default=3
        The number of target neighbours in training, and of neighbours in the vote. A tie goes to the nearest.
    iterations : int or None, default=None
        The maximum number of L-BFGS iterations. None stops early on a validation set of a fifth of each class,
        within 50 iterations, or runs 15 iterations if a class has fewer than five samples.
    seed : int, default=0
        The random seed of the validation split.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    mean_ : ndarray of shape (n_features,)
        The mean of the training vectors.
    matrix_ : ndarray of shape (n_features, n_components)
        The projection is `(X - mean_) @ matrix_`. `n_components` is `min(n_samples, n_features)`.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    def __init__(self, neighbours: int = 3, *, iterations: int | None = None, seed: int = 0) -> None:
        self.neighbours = neighbours
        self.iterations = iterations
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the projection, and store all the projected training vectors for the vote.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training vectors.
        y : array-like of shape (n_samples,)
            Their class labels.

        Returns
        -------
        LMNN
            This estimator, fitted.

        Raises
        ------
        InputError
            If `y` has only one class, or `neighbours` or `iterations` is out of range.
        """
        vectors, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_, self._labels = np.unique(labels, return_inverse=True)
        self.mean_, self.matrix_ = fit_lmnn(
            vectors, self._labels, neighbours=self.neighbours, iterations=self.iterations, seed=self.seed
        )
        self._voters = (vectors - self.mean_) @ self.matrix_
        self._n_features_out = self.matrix_.shape[1]
        return self

    def transform(self, X: ArrayLike) -> DoubleArray:
        """Apply the learned projection.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The vectors to project.

        Returns
        -------
        ndarray of shape (n_queries, n_components)
            The projected vectors.
        """
        return self._project_vectors(X)

    def predict_proba(self, X: ArrayLike) -> DoubleArray:
        """Compute each class's fraction of the votes.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The query vectors.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The fractions, in the order of `classes_`.
        """
        neighbour_indices = find_nearest_points(self._project_vectors(X), self._voters, self.neighbours)
        return compute_vote_fractions(self._labels[neighbour_indices], len(self.classes_))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the class with the largest fraction of the votes.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The query vectors.

        Returns
        -------
        ndarray of shape (n_queries,)
            The predicted labels.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _project_vectors(self, X: ArrayLike) -> DoubleArray:
        # Separate from `transform`, which `set_output` may wrap to return a DataFrame.
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=np.float64, reset=False)
        return (vectors - self.mean_) @ self.matrix_
