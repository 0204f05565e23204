"""LC-CRC as a scikit-learn classifier.

Pickles of `LCCRC` hold this module's path, so the class must stay here.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dtex.array_types import FloatArray
from dtex.classifiers.lccrc.reconstruction import reconstruct_queries
from dtex.errors import InputError
from dtex.neighbours.search import find_nearest, get_vector_indices

_QUERY_BLOCK_SIZE = 4096


class LCCRC(ClassifierMixin, BaseEstimator):
    """Locality-constrained collaborative representation classifier (Kong and Wang, 2012).

    A query is reconstructed from its nearest training vectors by ridge regression, and assigned to the class whose
    terms leave the smallest residual. Vectors are normalised to unit length, so only their directions matter.

    Parameters
    ----------
    neighbours : int, default=100
        The number of nearest training vectors in each reconstruction, K.
    ridge : float, default=0.001
        The L2 penalty on their coefficients, λ.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    memory_bank_ : ndarray of shape (n_samples, n_features)
        The normalised training vectors.
    labels_ : ndarray of shape (n_samples,)
        The index in `classes_` of each training vector's label.
    n_features_in_ : int
        The number of features seen during `fit`.
    """

    classes_: np.ndarray
    labels_: np.ndarray
    memory_bank_: FloatArray

    def __init__(self, neighbours: int = 100, ridge: float = 0.001) -> None:
        self.neighbours = neighbours
        self.ridge = ridge

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Store the training vectors.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training vectors.
        y : array-like of shape (n_samples,)
            Their class labels.

        Returns
        -------
        LCCRC
            This estimator, fitted.

        Raises
        ------
        InputError
            If `neighbours` is not a positive integer, or `ridge` is not positive.
        """
        if not isinstance(self.neighbours, Integral) or self.neighbours < 1:
            raise InputError(f"neighbours must be an integer of at least 1; got {self.neighbours!r}.")
        if not self.ridge > 0:
            raise InputError(f"ridge must be positive; got {self.ridge!r}.")
        vectors, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_, self.labels_ = np.unique(labels, return_inverse=True)
        self.memory_bank_ = _normalise_vectors(vectors)
        return self

    def residuals(self, X: ArrayLike) -> FloatArray:
        """Compute each class's reconstruction residual.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The query vectors.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The residuals, in the order of `classes_`. A class with no vector among the neighbours has residual 1.
        """
        check_is_fitted(self)
        queries = _normalise_vectors(validate_data(self, X, reset=False))
        neighbour_count = min(self.neighbours, len(self.memory_bank_))
        residual_blocks = []
        for start in range(0, len(queries), _QUERY_BLOCK_SIZE):
            query_block = queries[start : start + _QUERY_BLOCK_SIZE]
            neighbour_indices = get_vector_indices(find_nearest(query_block, self.memory_bank_, neighbour_count))
            reconstruction = reconstruct_queries(
                query_block, neighbour_indices, self.memory_bank_, self.labels_, len(self.classes_), float(self.ridge)
            )
            residual_blocks.append(reconstruction.residuals)
        return np.concatenate(residual_blocks)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predict the class with the smallest residual.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The query vectors.

        Returns
        -------
        ndarray of shape (n_queries,)
            The predicted labels.
        """
        class_indices = self.residuals(X).argmin(axis=1)
        return self.classes_[class_indices]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "pond_" in state:  # the name of `memory_bank_` in pickles of dtex 0.1.0
            state["memory_bank_"] = state.pop("pond_")
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's accuracy check has two features, where any class's vectors can reconstruct any direction.
        tags.classifier_tags.poor_score = True
        return tags


def _normalise_vectors(vectors: np.ndarray) -> FloatArray:
    return np.ascontiguousarray(normalize(vectors), np.float32)
