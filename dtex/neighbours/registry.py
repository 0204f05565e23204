"""The index types, by their names in settings and models. Each is stored as plain arrays, without pickle."""

from typing import Literal

from dtex.neighbours.brute_force import BruteForceIndex
from dtex.neighbours.index import Index
from dtex.neighbours.ivf import IvfIndex
from dtex.neighbours.nndescent import NNDescentIndex

type IndexName = Literal["exact", "cells", "nndescent"]

INDEXES: frozendict[str, type[Index]] = frozendict(exact=BruteForceIndex, cells=IvfIndex, nndescent=NNDescentIndex)

_MIN_IVF_VECTORS = 20_000
_MIN_IVF_ELEMENTS = 5_000_000


def choose_index(vector_count: int, feature_count: int) -> IndexName:
    """Choose exact search, unless its cost is a significant fraction of the cost of feature extraction.

    Parameters
    ----------
    vector_count : int
        The number of vectors in the memory bank.
    feature_count : int
        The number of components in each vector.

    Returns
    -------
    {"exact", "cells"}
        A key of `INDEXES`.
    """
    if vector_count >= _MIN_IVF_VECTORS and vector_count * feature_count >= _MIN_IVF_ELEMENTS:
        return "cells"
    return "exact"
