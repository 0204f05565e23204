import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import beta

from dtex.classifiers.novelty import (
    compute_log_distances,
    compute_score_percentiles,
    discount_scores,
    estimate_score_percentiles,
    interpolate_threshold,
)


@pytest.mark.parametrize(("held_out_count", "max_rate"), [(5, 0.07), (200, 0.06)])
def test_fifth_percentile_gives_nominal_false_positive_rate(held_out_count, max_rate):
    generator = np.random.default_rng(0)
    thresholds = [compute_score_percentiles(generator.normal(0.5, 0.1, held_out_count))[5] for _ in range(300)]
    new_scores = generator.normal(0.5, 0.1, (1000, 1))
    assert 0.02 < np.mean(new_scores < thresholds) < max_rate


def test_log_distances_equal_distances_before_normalisation():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(20, 6)) * generator.uniform(0.2, 5, (20, 1))
    anchored = np.column_stack([points, np.full(20, 0.5)])
    vectors = np.float32(anchored / np.linalg.norm(anchored, axis=1, keepdims=True))
    neighbour_indices = np.tile([*range(15), -1], (5, 1))
    neighbour_indices[4] = -1
    log_distances = compute_log_distances(vectors[15:], neighbour_indices, vectors[:15])
    expected = np.log(cdist(points[15:19], points[:15]).min(axis=1) / 0.5)
    np.testing.assert_allclose(log_distances, [*expected, np.nan], atol=1e-3)


def test_only_distances_above_the_usual_one_reduce_scores():
    scores = discount_scores(np.full(4, 0.8), np.log([0.5, 1, 4, np.nan]))
    np.testing.assert_allclose(scores, [0.8, 0.8, 0.1, 0.8])


@pytest.mark.parametrize("sample_count", [5, 25, 100, 1000])
@pytest.mark.parametrize("shape", [(3, 6), (6, 3), (1.5, 4)])
def test_estimated_threshold_holds_false_positive_rate(sample_count, shape):
    distribution = beta(*shape)
    samples = distribution.rvs((400, sample_count), random_state=0)
    thresholds = [interpolate_threshold(estimate_score_percentiles(scores), 0.05) for scores in samples]
    assert 0.025 < distribution.cdf(thresholds).mean() < 0.08
