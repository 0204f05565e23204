"""How well scores separate defects from good surface: by image, and by pixel with each region weighted equally."""

from typing import NamedTuple

import cv2
import numpy as np
lazy from sklearn.metrics import roc_auc_score

from dtex.array_types import BoolArray, DoubleArray, RealArray

#: The false positive rate up to which the per-region overlap is averaged.
MAX_FALSE_POSITIVE_RATE = 0.3
_BINS_PER_UNIT = 1024  # of the inverse hyperbolic sine of a score
_BIN_COUNT = 12 * _BINS_PER_UNIT  # which covers scores from -200 to 200


class OperatingPoint(NamedTuple):
    """The errors of calling an image defective if its score exceeds `threshold`."""

    threshold: float
    miss_count: int
    false_reject_count: int


def compute_auroc(good_scores: DoubleArray, defective_scores: DoubleArray) -> float:
    """Return the probability that a defective image has a higher score than a good one."""
    is_defective = np.repeat([False, True], [len(good_scores), len(defective_scores)])
    return float(roc_auc_score(is_defective, np.concatenate([good_scores, defective_scores])))


def count_errors(good_scores: DoubleArray, defective_scores: DoubleArray, threshold: float) -> OperatingPoint:
    """Return the errors at one threshold."""
    return OperatingPoint(threshold, int(np.sum(defective_scores <= threshold)), int(np.sum(good_scores > threshold)))


def list_operating_points(good_scores: DoubleArray, defective_scores: DoubleArray) -> list[OperatingPoint]:
    """Return the points that no other beats in both errors, by rising threshold. Each lies midway between scores."""
    scores = np.unique(np.concatenate([good_scores, defective_scores]))
    thresholds = np.concatenate([[scores[0] - 1], (scores[:-1] + scores[1:]) / 2, [scores[-1] + 1]]).round(5)
    miss_counts = np.searchsorted(np.sort(defective_scores), thresholds, side="right")
    false_reject_counts = len(good_scores) - np.searchsorted(np.sort(good_scores), thresholds, side="right")
    is_efficient = (np.diff(miss_counts, append=np.inf) > 0) & (np.diff(false_reject_counts, prepend=np.inf) < 0)
    columns = (column[is_efficient].tolist() for column in (thresholds, miss_counts, false_reject_counts))
    return list(map(OperatingPoint, *columns, strict=True))


def recommend_point(good_scores: DoubleArray, defective_scores: DoubleArray) -> OperatingPoint:
    """Return the point with the least sum of the two error rates. A tie goes to the one with fewer misses."""
    return min(
        list_operating_points(good_scores, defective_scores),
        key=lambda point: point.miss_count * len(good_scores) + point.false_reject_count * len(defective_scores),
    )


class RegionOverlap:
    """Accumulates the per-region overlap curve in histograms, so that it needs one score map at a time."""

    def __init__(self) -> None:
        self._background_counts = np.zeros(_BIN_COUNT)
        self._region_weights = np.zeros(_BIN_COUNT)

    def add_image(self, scores: RealArray, is_defect: BoolArray) -> None:
        """Add a score map and its mask, of one shape. Regions are 8-connected, and a NaN score is left out."""
        _, labels = cv2.connectedComponents(is_defect.astype(np.uint8))
        is_scored = ~np.isnan(scores)
        regions = labels[is_scored].astype(np.int64)
        positions = np.arcsinh(scores[is_scored]) * _BINS_PER_UNIT + _BIN_COUNT // 2
        bins = np.clip(positions, 0, _BIN_COUNT - 1).astype(np.int64)
        self._background_counts += np.bincount(bins[regions == 0], minlength=_BIN_COUNT)
        defect_regions = regions[regions > 0]
        weights = 1 / np.bincount(defect_regions)[defect_regions]
        self._region_weights += np.bincount(bins[regions > 0], weights, _BIN_COUNT)

    def compute_aupro(self) -> float | None:
        """Return the mean overlap up to `MAX_FALSE_POSITIVE_RATE`, or None without regions or background."""
        if not (self._region_weights.any() and self._background_counts.any()):
            return None
        rates, overlaps = (
            np.cumulative_sum(histogram[::-1], include_initial=True) / histogram.sum()
            for histogram in (self._background_counts, self._region_weights)
        )
        is_below = rates < MAX_FALSE_POSITIVE_RATE
        x = np.append(rates[is_below], MAX_FALSE_POSITIVE_RATE)
        y = np.append(overlaps[is_below], np.interp(MAX_FALSE_POSITIVE_RATE, rates, overlaps))
        return float(np.trapezoid(y, x) / MAX_FALSE_POSITIVE_RATE)
