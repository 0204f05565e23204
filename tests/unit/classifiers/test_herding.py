import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from dtex.classifiers import herding
from dtex.classifiers.graph import build_graph, smooth_values
from dtex.classifiers.herding import select_representatives

NO_INDICES = np.empty(0, np.int64)


def generate_clusters(sizes, seed=0):
    generator = np.random.default_rng(seed)
    labels = np.repeat(range(len(sizes)), sizes)
    vectors = np.eye(16)[labels] + 0.08 * generator.normal(size=(len(labels), 16))
    return normalize(vectors).astype(np.float32), labels


def test_graph_joins_nearest_neighbours_and_rows_sum_to_one():
    vectors, _ = generate_clusters([20, 20])
    directed = NearestNeighbors(n_neighbors=8).fit(vectors).kneighbors_graph().toarray()
    graph = build_graph(vectors).toarray()
    np.testing.assert_array_equal(graph > 0, directed + directed.T > 0)
    np.testing.assert_allclose(graph.sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_selection_equals_plain_greedy_search(seed):
    vectors, _ = generate_clusters([30, 20, 10, 10], seed)
    weights = np.random.default_rng(seed).uniform(0.1, 1, 70).astype(np.float32)
    smoothed = normalize(smooth_values(build_graph(vectors), vectors).astype(float))
    kernel = np.exp(-2 * ((smoothed[:, None] - smoothed[None, :68]) ** 2).sum(axis=2))
    expected = [68, 69]
    for _ in range(5):
        expected.append(max(range(68), key=lambda index: kernel[[*expected, index]].max(axis=0) @ weights[:68]))
    assert select_representatives(vectors, 5, np.arange(68), np.array([68, 69]), weights, seed) == expected[2:]


def test_selection_covers_clusters_of_unequal_size():
    vectors, labels = generate_clusters([200, 50, 10, 10])
    chosen = select_representatives(vectors, 4, np.arange(270), NO_INDICES, np.ones(270, np.float32), 0)
    assert sorted(labels[chosen]) == [0, 1, 2, 3]


@pytest.mark.parametrize("sample_count", [1, 2, 70])
def test_count_beyond_one_subset_returns_each_candidate_once(sample_count, monkeypatch):
    monkeypatch.setattr(herding, "MAX_GRAPH_SAMPLES", 20)
    vectors, _ = generate_clusters([sample_count])
    indices = np.arange(sample_count)
    chosen = select_representatives(vectors, 100, indices, NO_INDICES, np.ones(sample_count, np.float32), 0)
    assert sorted(chosen) == indices.tolist()
