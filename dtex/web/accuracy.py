"""Estimate the accuracy of the predicted labels from a random sample that the user labels without seeing them."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import betaincinv

_TAIL_PROBABILITY = 0.025  # on each side of the interval
_MIN_POPULATION_RATIO = 0.8


class Estimate(NamedTuple):
    """The counts of a random sample, and the 95% interval of the accuracy, from 0 to 1."""

    correct_count: int
    checked_count: int
    skipped_count: int
    lower_bound: float
    upper_bound: float


def is_representative(sampled_from: int, population_size: int) -> bool:
    """Return whether a draw from `sampled_from` images still represents the `population_size` that remain.

    The user does not choose at random which images to label, so those that remain can be easier or harder.
    """
    return min(sampled_from, population_size) >= _MIN_POPULATION_RATIO * max(sampled_from, population_size)


def estimate_accuracy(outcomes: Sequence[bool | None]) -> Estimate | None:
    """Compute the Clopper-Pearson interval.

    Parameters
    ----------
    outcomes : sequence of bool or None
        For each drawn image, whether its prediction was right, or None if the user skipped it. Hard images are the
        ones that get skipped, so a skip counts as wrong for the lower bound, and as right for the upper bound.

    Returns
    -------
    Estimate or None
        None if no image has been labelled.
    """
    correct_count = outcomes.count(True)
    wrong_count = outcomes.count(False)
    skipped_count = outcomes.count(None)
    if not correct_count + wrong_count:
        return None
    lower_bound = _compute_lower_bound(correct_count, len(outcomes))
    upper_bound = 1 - _compute_lower_bound(wrong_count, len(outcomes))
    return Estimate(correct_count, correct_count + wrong_count, skipped_count, lower_bound, upper_bound)


def _compute_lower_bound(success_count: int, trial_count: int) -> float:
    if not success_count:
        return 0.0
    return float(betaincinv(success_count, trial_count - success_count + 1, _TAIL_PROBABILITY))
