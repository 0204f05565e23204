import numpy as np

from dtex.tasks.segmentation.refinement import ScoreThresholds, refine_votes, select_small_windows
from dtex.tasks.segmentation.voting import FIRST_CLASS, WINDOW_DTYPE, count_votes


def create_uniform_windows(shape):
    windows = np.ones(shape, WINDOW_DTYPE)
    windows["label"] = 0
    windows["score"] = 0.8
    return windows


def test_small_windows_are_selected_only_near_low_score():
    windows = create_uniform_windows((4, 28))
    assert not select_small_windows(windows, count_votes(windows, 2), (10, 58)).any()
    windows["score"][:, 14] = 0.5
    is_selected = select_small_windows(windows, count_votes(windows, 2), (10, 58))
    assert np.flatnonzero(is_selected.all(axis=0)).tolist() == list(range(25, 35))
    assert is_selected.sum() == 100


def test_outvoted_in_distribution_window_keeps_centre_cell():
    windows = create_uniform_windows((7, 7))
    windows[3, 3] = (1, 0.6, True, True)
    votes = count_votes(windows, 2)
    assert FIRST_CLASS + 1 not in votes.values
    small_windows = create_uniform_windows((16, 16))
    is_scored = np.ones((16, 16), bool)
    is_excluded = np.zeros((72, 72), bool)
    thresholds = ScoreThresholds(min_score=0.5, median_score=0.8, marks_gaps=True)
    values = refine_votes(windows, votes, small_windows, is_scored, is_excluded, thresholds)
    expected = np.full((72, 72), FIRST_CLASS)
    expected[32:40, 32:40] = FIRST_CLASS + 1
    assert np.array_equal(values, expected)
