"""Feature vectors, with the sample, scale and region that each was pooled from."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from dtex.array_types import BoolArray, FloatArray, IntArray

# The columns of the metadata. A region is a square in fractions of the image's height and width.
SAMPLE, SCALE, LEVEL, TOP, LEFT, SIZE = range(6)
METADATA_COLUMN_COUNT = 6


class Features(NamedTuple):
    """The feature vectors of some samples in one view.

    Attributes
    ----------
    vectors : ndarray of float32, shape (vector_count, dimensions)
    metadata : ndarray of float32, shape (vector_count, 6)
        Each vector's sample index, scale, pooling level, and region top, left and size.
    """

    vectors: FloatArray
    metadata: FloatArray

    @property
    def sample_indices(self) -> IntArray:
        """The sample that each vector belongs to."""
        return self.metadata[:, SAMPLE].astype(np.int64)

    def select_vectors(self, selection: BoolArray | IntArray) -> Self:
        """Return the vectors that a mask or an array of indices selects."""
        return type(self)(self.vectors[selection], self.metadata[selection])

    def reindex_samples(self, new_indices: IntArray) -> Self:
        """Give sample i the index ``new_indices[i]``, and drop it if that is negative."""
        metadata = self.metadata.copy()
        metadata[:, SAMPLE] = new_indices[self.sample_indices]
        return type(self)(self.vectors, metadata).select_vectors(metadata[:, SAMPLE] >= 0)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate `parts`, without changing their sample indices."""
        parts = [part for part in parts if len(part.vectors)]
        if not parts:
            return cls(np.empty((0, 0), np.float32), np.empty((0, METADATA_COLUMN_COUNT), np.float32))
        return cls(np.concatenate([part.vectors for part in parts]), np.concatenate([part.metadata for part in parts]))
