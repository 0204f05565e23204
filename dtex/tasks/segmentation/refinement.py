"""The second pass of segmentation: smaller windows label the areas where the votes are uncertain.

A window across a class boundary matches neither class, and nor does a window over a narrow stripe. At half the size,
the band of poor matches is about two strides wide along a boundary, and four or more along a stripe of half a full
window.

Lengths in this module are in strides of the small windows, areas in square strides, and a score is an
in-distribution score.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from dtex.array_types import BoolArray
from dtex.tasks.segmentation.grids import (
    POINTS_PER_STRIDE,
    compute_distances,
    find_boundaries,
    interpolate_to_points,
    pad_to_image,
    remove_narrow_regions,
    sample_centres,
    select_components,
)
from dtex.tasks.segmentation.voting import BLANK, FIRST_CLASS, UNFAMILIAR, Votes, resize_nearest
from dtex.tasks.segmentation.windows import STRIDES_PER_WINDOW

_MIN_LOCAL_SCORE_RATIO = 0.75  # of the surrounding scores, below which a full window is uncertain
_CLOSING_SIZE = 5  # of the grey closing that gives the surrounding scores, in strides of the full windows
_NEIGHBOURHOOD_SIZE = 5  # of the square that is refined around an uncertain window, in strides of the full windows

_MIN_REFERENCE_COUNT = 9  # the small windows needed to estimate a class's median score
_DEFAULT_SCORE_RATIO = 0.9  # of a small window's score to a full window's, for an image with no reference window
_MIN_DIVISOR = 1e-3
_MATCH_RATIO = 0.65  # of the median score; a window with about a quarter of another texture falls below it
_CONFIRMATION_RATIO = 0.95  # of the median score, for a region that the full windows did not detect
_MIN_CONFIRMED_AREA = 8
_MIN_AGREEMENT = 0.6  # the fraction of a class's small windows that must share the full windows' label

_MAX_GROWTH_DISTANCE = 2.0  # from in-distribution small windows into those that only match
_MAX_BOUNDARY_WIDTH = 2.75
_EXCLUDED_OFFSET = 1.0  # a blank area ends at its true edge, and a class region about this far before it
_MIN_GAP_WIDTH = 3.5  # of a gap that overrides in-distribution full windows
_MIN_GAP_AREA = 12
_MAX_BOUNDARY_DISTANCE = 4.5  # within which a boundary puts full windows out of distribution


class ScoreThresholds(NamedTuple):
    """The model's calibration at the training size.

    Attributes
    ----------
    min_score : float
        The score below which a window is out of distribution, or −∞ if the model is not calibrated.
    median_score : float
        The median score of the held-out samples, or −∞ if the model is not calibrated.
    marks_gaps : bool
        Whether a gap between class regions may become unfamiliar. False if the false-positive rate is 0.
    """

    min_score: float
    median_score: float
    marks_gaps: bool


class _PointMatches(NamedTuple):
    """The small windows' predictions, interpolated to a point grid."""

    values: np.ndarray
    is_match: BoolArray  # the score reaches `_MATCH_RATIO` of the class's median
    is_familiar: BoolArray  # the score reaches the class's minimum
    is_confirmed: BoolArray  # the score reaches `_CONFIRMATION_RATIO` of the class's median


def select_small_windows(windows: np.ndarray, votes: Votes, shape: tuple[int, ...]) -> BoolArray:
    """Select the small windows to classify: those near a class boundary, an unfamiliar area or a low score.

    Parameters
    ----------
    windows : ndarray of WINDOW_DTYPE, shape (row_count, column_count)
        The predictions for the full windows.
    votes : Votes
        Their votes.
    shape : tuple of int
        The shape of the grid of small windows.

    Returns
    -------
    ndarray of bool, of `shape`
    """
    scores = windows["score"]
    has_features = windows["has_features"]
    surrounding_scores = ndimage.grey_closing(scores, _CLOSING_SIZE)
    is_uncertain = find_boundaries(np.where(has_features, windows["label"], -1))
    is_uncertain |= has_features & sample_centres(votes.is_unfamiliar, windows.shape)
    is_uncertain |= has_features & (scores < _MIN_LOCAL_SCORE_RATIO * surrounding_scores)
    is_near_uncertain = ndimage.maximum_filter(is_uncertain, _NEIGHBOURHOOD_SIZE)
    return sample_centres(pad_to_image(is_near_uncertain), shape)


def refine_votes(
    windows: np.ndarray,
    votes: Votes,
    small_windows: np.ndarray,
    is_scored: BoolArray,
    is_excluded: BoolArray,
    thresholds: ScoreThresholds,
) -> np.ndarray:
    """Combine the full windows' votes with the small windows' predictions.

    Parameters
    ----------
    windows : ndarray of WINDOW_DTYPE, shape (row_count, column_count)
        The predictions for the full windows.
    votes : Votes
        Their votes.
    small_windows : ndarray of WINDOW_DTYPE, shape (small_row_count, small_column_count)
        Predictions at a false-positive rate of 0, so that only blank and underexposed windows are unfamiliar.
    is_scored : ndarray of bool, shape (small_row_count, small_column_count)
        The small windows that have a prediction.
    is_excluded : ndarray of bool, shape (height, width)
        The blank and transparent pixels, whose values the caller sets.
    thresholds : ScoreThresholds

    Returns
    -------
    ndarray of unsigned int, shape (point_row_count, point_column_count)
        A class's value or `UNFAMILIAR`, on a grid of points that spans the image.
    """
    shape = small_windows.shape
    matches = _match_small_windows(windows, votes, small_windows, is_scored, is_excluded, thresholds)
    point_votes = Votes(
        sample_centres(votes.values, shape, POINTS_PER_STRIDE),
        sample_centres(votes.is_unfamiliar, shape, POINTS_PER_STRIDE),
    )
    excluded_points = remove_narrow_regions(sample_centres(is_excluded, shape, POINTS_PER_STRIDE), min_width=1)
    values, is_unfamiliar = _assign_points(matches, point_votes, excluded_points)
    if not thresholds.marks_gaps:
        is_unfamiliar &= point_votes.is_unfamiliar
    values[is_unfamiliar] = UNFAMILIAR
    values = pad_to_image(values, POINTS_PER_STRIDE)
    _restore_outvoted_windows(values, windows)
    return values


def _match_small_windows(
    windows: np.ndarray,
    votes: Votes,
    small_windows: np.ndarray,
    is_scored: BoolArray,
    is_excluded: BoolArray,
    thresholds: ScoreThresholds,
) -> _PointMatches:
    """Compare each small window with the references: those that agree with the full windows' vote for its class.

    The model is calibrated at the training size only, so the references give the scale of the scores at the small size.
    """
    shape = small_windows.shape
    voted_values = sample_centres(votes.values, shape)
    has_class_vote = ~sample_centres(votes.is_unfamiliar, shape) & ~sample_centres(is_excluded, shape)
    has_class_vote &= voted_values >= FIRST_CLASS
    is_familiar = small_windows["is_familiar"]
    values = np.where(is_familiar, FIRST_CLASS + small_windows["label"], UNFAMILIAR).astype(voted_values.dtype)
    scores = np.where(is_familiar, small_windows["score"], 0)
    full_scores = np.maximum(sample_centres(pad_to_image(windows["score"]), shape), _MIN_DIVISOR)
    score_ratios = scores / full_scores
    is_reference = has_class_vote & (values == voted_values)
    score_ratio = min(1, np.median(score_ratios[is_reference])) if is_reference.any() else _DEFAULT_SCORE_RATIO

    # The median and the minimum score at the small size, indexed by value.
    value_count = int(max(values.max(), voted_values.max())) + 1
    full_median_score = thresholds.median_score if np.isfinite(thresholds.median_score) else np.median(full_scores)
    full_min_score = max(thresholds.min_score, 0)
    median_scores = np.full(value_count, score_ratio * full_median_score)
    min_scores = np.full(value_count, score_ratio * full_min_score)
    keeps_vote = has_class_vote & ~is_scored
    for value in np.unique(voted_values[has_class_vote & is_scored]):
        is_in_region = has_class_vote & is_scored & (voted_values == value)
        is_class_reference = is_in_region & is_reference
        reference_count = is_class_reference.sum()
        if reference_count >= _MIN_REFERENCE_COUNT:
            median_scores[value] = np.median(scores[is_class_reference])
            min_scores[value] = min(1, np.median(score_ratios[is_class_reference])) * full_min_score
        # Small windows cannot recognise a texture whose elements are larger than they are.
        if reference_count < _MIN_AGREEMENT * is_in_region.sum():
            keeps_vote |= is_in_region
    median_scores = np.maximum(median_scores, _MIN_DIVISOR)
    values[keeps_vote] = voted_values[keeps_vote]
    scores[keeps_vote] = np.maximum(median_scores, min_scores)[values[keeps_vote]]

    relative_scores = interpolate_to_points(scores / median_scores[values])
    return _PointMatches(
        values=_interpolate_values(values, scores),
        is_match=relative_scores >= _MATCH_RATIO,
        is_familiar=interpolate_to_points(scores - min_scores[values]) >= 0,
        is_confirmed=relative_scores >= _CONFIRMATION_RATIO,
    )


def _interpolate_values(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, for each point, the value of the class whose windows have the highest interpolated score."""
    point_shape = [window_count * POINTS_PER_STRIDE for window_count in values.shape]
    max_scores = np.zeros(point_shape, np.float32)
    point_values = np.full(point_shape, UNFAMILIAR, values.dtype)
    for value in np.unique(values[values >= FIRST_CLASS]):
        class_scores = interpolate_to_points(np.where(values == value, scores, 0))
        point_values[class_scores > max_scores] = value
        np.maximum(max_scores, class_scores, out=max_scores)
    return point_values


def _find_class_region(matches: _PointMatches, votes: Votes, value: int) -> BoolArray:
    """Return the points that match the class `value`, near a component that is voted for or confirmed."""
    is_match = matches.is_match & (matches.values == value)
    is_voted = (votes.values == value) & ~votes.is_unfamiliar
    weights = np.where(is_voted, np.float32(np.inf), matches.is_confirmed)
    seeds = select_components(is_match & (matches.is_familiar | is_voted), weights, _MIN_CONFIRMED_AREA)
    return is_match & (compute_distances(seeds) <= _MAX_GROWTH_DISTANCE)


def _assign_points(matches: _PointMatches, votes: Votes, is_excluded: BoolArray) -> Votes:
    """Give each point the value of the nearest class region. A gap wider than a boundary is unfamiliar."""
    values = votes.values.copy()
    nearest_distances = np.full(values.shape, np.inf, np.float32)
    second_distances = nearest_distances.copy()
    for value in np.unique(matches.values[matches.values >= FIRST_CLASS]):
        distances = compute_distances(_find_class_region(matches, votes, value) & ~is_excluded)
        values[distances < nearest_distances] = value
        np.minimum(second_distances, np.maximum(nearest_distances, distances), out=second_distances)
        np.minimum(nearest_distances, distances, out=nearest_distances)
    np.minimum(second_distances, compute_distances(is_excluded) + _EXCLUDED_OFFSET, out=second_distances)

    is_gap = (nearest_distances > 0) & ~is_excluded
    is_unfamiliar = is_gap & (nearest_distances + second_distances > _MAX_BOUNDARY_WIDTH)
    is_unfamiliar &= votes.is_unfamiliar | remove_narrow_regions(is_gap, _MIN_GAP_WIDTH)
    is_unfamiliar = select_components(is_unfamiliar, is_unfamiliar, _MIN_GAP_AREA)

    # Full windows detect smaller differences, so an area that they flag stays flagged unless a boundary is near.
    flagged_values = np.where(is_unfamiliar, UNFAMILIAR, values)
    boundaries = find_boundaries(np.where(is_excluded, BLANK, flagged_values))
    is_unfamiliar |= votes.is_unfamiliar & (compute_distances(boundaries) > _MAX_BOUNDARY_DISTANCE)
    return Votes(values, is_unfamiliar)


def _restore_outvoted_windows(values: np.ndarray, windows: np.ndarray) -> None:
    """Label, in place, the centre cell of each in-distribution full window whose class is absent from its area."""
    cell_values = resize_nearest(values, pad_to_image(windows).shape)
    for label in np.unique(windows["label"][windows["is_familiar"]]):
        is_near_class = ndimage.maximum_filter(cell_values == FIRST_CLASS + label, STRIDES_PER_WINDOW)
        covers_class = sample_centres(is_near_class, windows.shape)
        is_outvoted = pad_to_image(windows["is_familiar"] & (windows["label"] == label) & ~covers_class)
        values[resize_nearest(is_outvoted, values.shape) & (values != UNFAMILIAR)] = FIRST_CLASS + label
