from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from dtex.neighbours import ivf
from dtex.neighbours.index import SearchRequest, check_range
from dtex.neighbours.quantisation import quantise_vectors
from dtex.neighbours.registry import INDEXES
from dtex.neighbours.search import find_nearest, get_vector_indices, merge_neighbours


def generate_vectors(vector_count, feature_count, seed):
    """Return quantised unit vectors from 30 clusters, whose centres do not depend on `seed`."""
    centres = np.random.default_rng(0).normal(size=(30, feature_count))
    generator = np.random.default_rng(seed)
    assignments = generator.integers(30, size=vector_count)
    vectors = centres[assignments] + 0.6 * generator.normal(size=(vector_count, feature_count))
    return quantise_vectors(normalize(vectors).astype(np.float32))


def generate_duplicated_vectors(vector_count, feature_count, seed):
    """Return vectors whose second half repeats the first, so that distances tie exactly."""
    vectors = generate_vectors(vector_count, feature_count, seed)
    vectors[vector_count // 2 :] = vectors[: vector_count - vector_count // 2]
    return vectors


@given(
    vector_count=st.integers(1, 3000),
    feature_count=st.integers(1, 40),
    neighbour_count=st.integers(1, 70),
    split_fractions=st.lists(st.floats(0, 1), max_size=6),
)
def test_sharded_search_matches_stable_sort(vector_count, feature_count, neighbour_count, split_fractions):
    vectors = generate_duplicated_vectors(vector_count, feature_count, seed=1)
    queries = generate_vectors(9, feature_count, seed=2)
    groups = np.arange(vector_count) % 5
    excluded_groups = np.arange(9) - 1
    distances = np.where(groups == excluded_groups[:, None], np.inf, cdist(queries, vectors, "sqeuclidean"))
    distances = np.pad(distances, [(0, 0), (0, neighbour_count)], constant_values=np.inf)
    expected = np.argsort(distances, axis=1, kind="stable")[:, :neighbour_count]
    expected[np.isinf(np.take_along_axis(distances, expected, axis=1))] = -1

    shard_offsets = sorted([0, vector_count, *(int(fraction * vector_count) for fraction in split_fractions)])
    shard_keys = [
        find_nearest(
            queries,
            vectors[start:stop],
            neighbour_count,
            first_index=start,
            groups=groups[start:stop],
            excluded_groups=excluded_groups,
        )
        for start, stop in pairwise(shard_offsets)
    ]
    keys = merge_neighbours(shard_keys)
    np.testing.assert_array_equal(get_vector_indices(keys), expected)
    np.testing.assert_array_equal(merge_neighbours(shard_keys[::-1]), keys)


@pytest.mark.parametrize(
    ("index_name", "width", "min_recall"), [("exact", 0, 1), ("cells", 12, 0.98), ("nndescent", 20, 0.98)]
)
def test_index_meets_recall_and_excludes_groups(index_name, width, min_recall):
    vectors = generate_vectors(3000, 24, seed=1)
    queries = generate_vectors(100, 24, seed=2)
    groups = np.arange(3000) % 7
    excluded_groups = np.arange(100) % 7
    first_index = 500
    index_type = INDEXES[index_name]
    shared_arrays = index_type.fit_shared_arrays(vectors, len(vectors), seed=0)
    shard_arrays = index_type.build_shard_arrays(vectors, shared_arrays, seed=0)
    index = index_type(vectors, groups, first_index, shared_arrays, shard_arrays)

    routes = index_type.route_queries(queries, shared_arrays, width)
    keys = index.search(SearchRequest(queries, routes, excluded_groups, 20, width))
    exact_keys = find_nearest(
        queries, vectors, 20, first_index=first_index, groups=groups, excluded_groups=excluded_groups
    )
    recalls = [np.isin(actual, expected).mean() for actual, expected in zip(keys, exact_keys, strict=True)]
    assert np.mean(recalls) >= min_recall
    assert not np.any(groups[get_vector_indices(keys) - first_index] == excluded_groups[:, None])
    np.testing.assert_array_equal(index.get_vectors(first_index + np.array([0, 277])), vectors[[0, 277]])


@given(
    vector_count=st.integers(1, 600),
    feature_count=st.integers(1, 70),
    neighbour_count=st.integers(1, 70),
    width=st.integers(1, 6),
    max_candidates=st.integers(1, 2000),
)
def test_ivf_search_is_exact_within_scanned_lists(vector_count, feature_count, neighbour_count, width, max_candidates):
    vectors = generate_duplicated_vectors(vector_count, feature_count, seed=1)
    queries = generate_vectors(9, feature_count, seed=2)
    queries[0] = vectors[0]  # the minimum distance
    queries[1] = -vectors[0]  # the maximum distance
    groups = np.arange(vector_count) % 5
    excluded_groups = np.arange(9) - 1
    first_index = 2**31
    shared_arrays = ivf.IvfIndex.fit_shared_arrays(vectors, vector_count, seed=0)
    shard_arrays = ivf.IvfIndex.build_shard_arrays(vectors, shared_arrays, seed=0)
    index = ivf.IvfIndex(vectors, groups, first_index, shared_arrays, shard_arrays)

    routes = index.route_queries(queries, shared_arrays, width)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(ivf, "_MAX_BATCH_CANDIDATES", max_candidates)
        keys = index.search(SearchRequest(queries, routes, excluded_groups, neighbour_count, width))
    for query, query_keys in enumerate(keys):
        is_skipped = ~np.isin(shard_arrays["cells"], routes[query]) | (groups == excluded_groups[query])
        [expected] = find_nearest(
            queries[[query]],
            vectors,
            neighbour_count,
            first_index=first_index,
            groups=is_skipped.astype(int),
            excluded_groups=np.ones(1, int),
        )
        np.testing.assert_array_equal(query_keys, expected)


def test_nndescent_index_rejects_out_of_range_edge():
    vectors = generate_vectors(10, 4, seed=0)
    with pytest.raises(ValueError, match=r"indices must be in \[0, 10\); got values from 10 to 10"):
        INDEXES["nndescent"](vectors, np.zeros(10, int), 0, {}, {"graph": np.full((10, 3), 10)})


def test_check_range_rejects_wrong_length():
    with pytest.raises(ValueError, match=r"len\(indices\) must be 4; got 3"):
        check_range(np.arange(3), expected_length=4, limit=10)
