import pytest
from scipy.stats import binomtest

from dtex.web.accuracy import estimate_accuracy, is_representative


@pytest.mark.parametrize(("correct_count", "wrong_count"), [(1, 0), (0, 3), (45, 5), (200, 0), (17, 19)])
def test_interval_matches_scipy(correct_count, wrong_count):
    estimate = estimate_accuracy([True] * correct_count + [False] * wrong_count)
    expected = binomtest(correct_count, correct_count + wrong_count).proportion_ci(0.95, "exact")
    assert (estimate.lower_bound, estimate.upper_bound) == pytest.approx(expected)


def test_interval_covers_every_outcome_of_skipped_images():
    estimate = estimate_accuracy([True] * 40 + [False] * 4 + [None] * 6)
    assert estimate[:3] == (40, 44, 6)
    assert estimate.lower_bound == pytest.approx(binomtest(40, 50).proportion_ci().low)
    assert estimate.upper_bound == pytest.approx(binomtest(46, 50).proportion_ci().high)


@pytest.mark.parametrize("outcomes", [[], [None]])
def test_no_estimate_without_labels(outcomes):
    assert estimate_accuracy(outcomes) is None


def test_sample_expires_when_population_shrinks_or_grows():
    assert [is_representative(100, size) for size in (79, 80, 100, 125, 126)] == [False, True, True, True, False]
