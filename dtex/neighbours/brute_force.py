"""Exact search, which compares each query with every vector."""

from functools import cached_property
from typing import override

from dtex.array_types import FloatArray, IntArray
from dtex.neighbours.index import Index, SearchRequest
from dtex.neighbours.search import compute_squared_norms, find_nearest


class BruteForceIndex(Index):
    """An exact index. It stores no arrays of its own and ignores the search width."""

    @override
    def search(self, request: SearchRequest) -> IntArray:
        return find_nearest(
            request.queries,
            self.vectors,
            request.neighbour_count,
            first_index=self.first_index,
            groups=self.groups,
            excluded_groups=request.excluded_groups,
            vector_norms=self._squared_norms,
        )

    @cached_property
    def _squared_norms(self) -> FloatArray:
        return compute_squared_norms(self.vectors)
