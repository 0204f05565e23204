import numpy as np
import pytest
from scipy.ndimage import zoom

from dtex.classifiers.anomaly.calibration import ScoreScale
from dtex.datasets.samples import Sample
from dtex.images.geometry import Box
from dtex.pipeline.reading import SampleShapes
from dtex.tasks.anomaly.decisions import Defect, decide_status
from dtex.tasks.anomaly.score_maps import ScoreMap

GRID = np.random.default_rng(0).normal(size=(9, 12)).astype(np.float32)


@pytest.mark.parametrize("factor", [2, 4, 7])
def test_pixels_match_scipy_zoom(factor):
    score_map = ScoreMap(GRID, SampleShapes((9 * factor, 12 * factor), (36, 48)))
    expected = zoom(GRID, factor, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(score_map, expected, atol=1e-5)
    np.testing.assert_allclose(score_map[5:999:2, 3:11], expected[5::2, 3:11], atol=1e-5)


def test_nan_covers_exactly_the_transparent_cells():
    grid = np.where(GRID > 1, np.nan, GRID)
    expected = np.kron(np.isnan(grid), np.ones((4, 4)))
    np.testing.assert_array_equal(np.isnan(ScoreMap(grid, SampleShapes((36, 48), (36, 48)))), expected)


def test_reduced_map_keeps_each_peak():
    reduced = ScoreMap(GRID, SampleShapes((36, 48), (36, 48))).resize_scores((3, 4))
    np.testing.assert_array_equal(reduced, GRID.reshape(3, 3, 4, 3).max(axis=(1, 3)))


@pytest.mark.parametrize("max_uncompressed_cells", [0, 1000])
def test_defects_are_the_regions_with_a_peak_above_the_threshold(max_uncompressed_cells, monkeypatch):
    monkeypatch.setattr("dtex.tasks.anomaly.decisions._MAX_UNCOMPRESSED_CELLS", max_uncompressed_cells)
    scores = np.full((10, 10, 2), -3, np.float32)
    scores[1, 1:4, 0] = scores[1:4, 1, 0] = scores[9, 0, 0] = 1.9
    scores[1, 1, 0] = 3
    scores[3, 3, 0] = 3.5  # inside the first region's box
    sample = Sample("a", "a", box=Box(100, 200, 80, 80))
    scale = ScoreScale(location=1, scale=0.1, growth=0.1, cell_count=100)
    detection = decide_status(sample, SampleShapes((80, 80), (40, 40)), [(..., scores)], scale, threshold=2)
    assert detection.defects == [Defect(124, 224, 8, 8, 64, 3.5), Defect(108, 208, 24, 24, 320, 3)]
    assert (detection.score, detection.status) == (3.5, "defective")
