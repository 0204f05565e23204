import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, label

from dtex.tasks.anomaly.metrics import RegionOverlap, count_errors, list_operating_points, recommend_point

SCORE_LISTS = st.lists(st.integers(-5, 9), min_size=1, max_size=12).map(lambda values: np.array(values) / 2)


def compute_reference_aupro(score_maps, masks):
    """Average each region's overlap at thresholds that are evenly spaced in false positive rate."""
    background = np.concatenate([scores[~mask] for scores, mask in zip(score_maps, masks, strict=True)])
    thresholds = np.quantile(background, 1 - 0.3 * (np.arange(1000) + 0.5) / 1000)
    overlaps = []
    for scores, mask in zip(score_maps, masks, strict=True):
        regions, region_count = label(mask, np.ones((3, 3)))
        overlaps += [(scores[regions == index + 1][:, None] > thresholds).mean() for index in range(region_count)]
    return np.mean(overlaps)


@pytest.mark.parametrize("contrast", [0, 1, 30])
def test_aupro_matches_reference(contrast):
    generator = np.random.default_rng(contrast)
    masks = gaussian_filter(generator.normal(size=(3, 60, 70)), (0, 2, 2)) > 0.2
    masks[0] = False
    score_maps = generator.normal(size=masks.shape) + contrast * masks
    overlap = RegionOverlap()
    for scores, mask in zip(score_maps, masks, strict=True):
        overlap.add_image(scores, mask)
    overlap.add_image(np.full((4, 4), np.nan), np.eye(4, dtype=bool))
    assert overlap.compute_aupro() == pytest.approx(compute_reference_aupro(score_maps, masks), abs=0.002)


def test_aupro_is_undefined_without_regions():
    overlap = RegionOverlap()
    overlap.add_image(np.ones((4, 4)), np.zeros((4, 4), bool))
    assert overlap.compute_aupro() is None


@given(SCORE_LISTS, SCORE_LISTS)
def test_operating_points_are_the_pareto_front(good_scores, defective_scores):
    errors = {count_errors(good_scores, defective_scores, threshold)[1:] for threshold in np.arange(-4, 6, 0.25)}
    expected = {
        pair for pair in errors if not any(other != pair and np.less_equal(other, pair).all() for other in errors)
    }
    points = list_operating_points(good_scores, defective_scores)
    assert [point[1:] for point in points] == sorted(expected)
    assert points == [count_errors(good_scores, defective_scores, point.threshold) for point in points]
    weights = [1 / len(defective_scores), 1 / len(good_scores)]
    recommended = recommend_point(good_scores, defective_scores)
    assert np.dot(recommended[1:], weights) == pytest.approx(min(np.dot(pair, weights) for pair in errors))
