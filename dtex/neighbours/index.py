"""The interface of a nearest-neighbour index."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtex.array_types import FloatArray, Int16Array, IntArray, NamedArrays
from dtex.neighbours.int16_products import pad_int16
from dtex.neighbours.search import compute_squared_norms


@dataclass(frozen=True)
class SearchRequest:
    """A block of queries, which is sent to every shard.

    Attributes
    ----------
    queries : ndarray of shape (n_queries, n_features)
        Quantised float32 vectors whose norms are at most 1.
    routes : ndarray of shape (n_queries, n_routes)
        The result of `Index.route_queries`.
    excluded_groups : ndarray of shape (n_queries,)
        Each query skips the vectors of this group. −1 excludes none.
    neighbour_count : int
        The number of neighbours to return for each query.
    width : int
        The search width. A larger value raises recall and takes longer; each index defines the unit.
    """

    queries: FloatArray
    routes: IntArray
    excluded_groups: IntArray
    neighbour_count: int
    width: int

    @cached_property
    def squared_norms(self) -> FloatArray:
        """The queries' squared norms, which all the shards in a process share."""
        return compute_squared_norms(self.queries)

    @cached_property
    def int16_queries(self) -> Int16Array:
        """The queries as `pad_int16` converts them, which all the shards in a process share."""
        return pad_int16(self.queries)


class Index(ABC):
    """A searchable shard of a memory bank.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
        Quantised float32 vectors whose norms are at most 1.
    groups : ndarray of shape (n_vectors,)
        The group ID of each vector.
    first_index : int
        The index of the shard's first vector in the memory bank.
    shared_arrays : dict of str to ndarray
        The result of `fit_shared_arrays`, which is the same for every shard.
    shard_arrays : dict of str to ndarray
        The result of `build_shard_arrays` for this shard.

    Raises
    ------
    ValueError
        If `shard_arrays` does not match `vectors` and `shared_arrays`.
    """

    #: The first search width to try, or 0 if the search is exact.
    min_width = 0

    def __init__(
        self,
        vectors: np.ndarray,
        groups: IntArray,
        first_index: int,
        shared_arrays: NamedArrays,
        shard_arrays: NamedArrays,
    ) -> None:
        self.vectors = vectors
        self.groups = groups
        self.first_index = first_index

    @staticmethod
    def fit_shared_arrays(sample: FloatArray, vector_count: int, seed: int) -> NamedArrays:
        """Fit the arrays that all shards share.

        Parameters
        ----------
        sample : ndarray of shape (n_samples, n_features)
            A sample of the memory bank's vectors.
        vector_count : int
            The number of vectors in the memory bank.
        seed : int
            The random seed.

        Returns
        -------
        dict of str to ndarray
            The arrays, under the names that the model stores.
        """
        return {}

    @staticmethod
    def build_shard_arrays(vectors: FloatArray, shared_arrays: NamedArrays, seed: int) -> NamedArrays:
        """Build the arrays that index one shard.

        Parameters
        ----------
        vectors : ndarray of shape (n_vectors, n_features)
            The shard's vectors.
        shared_arrays : dict of str to ndarray
            The result of `fit_shared_arrays`.
        seed : int
            The random seed.

        Returns
        -------
        dict of str to ndarray
            The arrays, under the names that the model stores.
        """
        return {}

    @staticmethod
    def route_queries(queries: FloatArray, shared_arrays: NamedArrays, width: int) -> IntArray:
        """Run the stage of a search that is the same for every shard.

        Parameters
        ----------
        queries : ndarray of shape (n_queries, n_features)
            The query vectors.
        shared_arrays : dict of str to ndarray
            The result of `fit_shared_arrays`.
        width : int
            The search width.

        Returns
        -------
        ndarray of shape (n_queries, n_routes)
            The value of `SearchRequest.routes`. It has no columns if the index has no such stage.
        """
        return np.empty((len(queries), 0), np.int64)

    @abstractmethod
    def search(self, request: SearchRequest) -> IntArray:
        """Find each query's nearest neighbours in this shard.

        Parameters
        ----------
        request : SearchRequest
            The queries and the search parameters.

        Returns
        -------
        ndarray of shape (n_queries, n_neighbours)
            Keys as `dtex.neighbours.search` defines them, nearest first and padded with `MISSING`.
        """

    def measure_bytes(self) -> int:
        """Return the total size of the index's arrays in bytes."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def get_vectors(self, indices: IntArray) -> FloatArray:
        """Return vectors of this shard.

        Parameters
        ----------
        indices : ndarray of shape (n_indices,)
            Indices in the memory bank, which start at `first_index` for this shard.

        Returns
        -------
        ndarray of shape (n_indices, n_features)
            The float32 vectors.
        """
        return self.vectors[indices - self.first_index]


def check_range(indices: np.ndarray, expected_length: int, limit: int) -> None:
    """Validate stored indices when they are loaded, because kernels do not check bounds.

    Parameters
    ----------
    indices : ndarray of shape (expected_length, ...)
        The stored indices.
    expected_length : int
        The required length of the first axis.
    limit : int
        The exclusive upper bound of the indices.

    Raises
    ------
    ValueError
        If the length differs or an index is outside [0, limit).
    """
    if len(indices) != expected_length:
        raise ValueError(f"len(indices) must be {expected_length}; got {len(indices)}.")
    if indices.size and not 0 <= indices.min() <= indices.max() < limit:
        raise ValueError(f"indices must be in [0, {limit}); got values from {indices.min()} to {indices.max()}.")
