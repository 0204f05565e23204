"""The scale of scores: a good image exceeds a score of `s` with a probability of about ``10 ** -s``.

An image's greatest deviation is a maximum over many regions, so it is modelled by a Gumbel distribution, whose location
grows with the logarithm of the area. A score is the Gumbel reduced variate in decades.
"""

from collections.abc import Sequence
from math import log, log1p, log10, pi, sqrt
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtri, stdtrit

from dtex.array_types import DoubleArray, FloatArray

DEFAULT_FALSE_REJECT_RATE = 0.05
_GUMBEL_STD = pi / sqrt(6)  # at a scale of 1
_TILE_CELLS = 12  # the side of a region whose maximum is nearly independent of its neighbours'
_MAX_EXCESS_COUNT = 8  # of those maxima in each image, which estimate the growth with area
_PRIOR_GROWTH = 0.1
_PRIOR_EXCESS_COUNT = 4
_PRIOR_IMAGE_COUNT = 4  # images' worth of belief that images vary only as their regions do
_MAX_RESIDUAL = 4  # in robust standard deviations, so that one defective training image does not raise the threshold
_STD_PER_MEDIAN_DEVIATION = 1.4826
_MIN_CELL_COUNT = 1024  # a smaller image is mostly border, so its lesser area does not make it safer
_HALF_IMAGE_INFLATION = 1.5  # where no image was held out whole, and so their variation is unknown
_MIN_GROWTH = 0.04
_MIN_ENLARGEMENT_GROWTH = 0.13  # small images' discounted borders make their growth too low to extrapolate
_MAX_GROWTH = 0.25


def convert_rate_to_threshold(false_reject_rate: float) -> float:
    """Return the score that this fraction of good images exceeds, to two decimals."""
    return round(-log10(-log1p(-false_reject_rate)), 2)


def count_opaque_cells(grid: FloatArray) -> int:
    """Return the number of values that are not NaN."""
    return grid.size - int(np.count_nonzero(np.isnan(grid)))


class ScoreScale(NamedTuple):
    """The distribution of a good image's greatest deviation.

    Attributes
    ----------
    location, scale : float
        Of the Gumbel distribution, for an image of `cell_count` cells.
    growth : float
        The increase of `location` when the area grows by a factor of e.
    cell_count : float
        The median area of the held-out images.
    """

    location: float
    scale: float
    growth: float
    cell_count: float

    @classmethod
    def from_deviations(cls, grids: Sequence[FloatArray], *, has_whole_images: bool = True) -> Self:
        """Fit the distribution to the deviations of held-out good images, of which there may be only one."""
        growth = _estimate_growth(grids)
        cell_counts = np.array([count_opaque_cells(grid) for grid in grids])
        cell_count = float(np.median(cell_counts))
        peaks = np.array([np.nanmax(grid) for grid in grids]) - growth * np.log(cell_counts / cell_count)
        median = np.median(peaks)
        robust_std = max(_STD_PER_MEDIAN_DEVIATION * np.median(np.abs(peaks - median)), _GUMBEL_STD * growth)
        peaks = np.clip(peaks, median - _MAX_RESIDUAL * robust_std, median + _MAX_RESIDUAL * robust_std)

        degrees_of_freedom = len(peaks) - 1 + _PRIOR_IMAGE_COUNT
        scatter = len(peaks) * peaks.var() + _PRIOR_IMAGE_COUNT * (_GUMBEL_STD * growth) ** 2
        # As in a prediction interval, the estimates' own uncertainty widens the distribution.
        quantile = 1 - DEFAULT_FALSE_REJECT_RATE
        inflation = sqrt(1 + 1 / len(peaks)) * stdtrit(degrees_of_freedom, quantile) / ndtri(quantile)
        if not has_whole_images:
            inflation *= _HALF_IMAGE_INFLATION
        scale = float(inflation * sqrt(scatter / degrees_of_freedom) / _GUMBEL_STD)
        return cls(float(peaks.mean() - np.euler_gamma * scale), scale, growth, cell_count)

    @property
    def decade(self) -> float:
        """The difference of deviations that raises a score by 1."""
        return self.scale * log(10)

    def convert_deviations(self, deviations: FloatArray) -> FloatArray:
        """Return the score that each cell would give an image of `cell_count` cells."""
        return (deviations - self.location) / self.decade

    def compute_area_correction(self, cell_count: int) -> float:
        """Return what to subtract from the scores of an image of `cell_count` opaque cells."""
        log_ratio = log(max(cell_count, _MIN_CELL_COUNT) / max(self.cell_count, _MIN_CELL_COUNT))
        # A larger image may vary within itself as much as separate images do, but a smaller one varies no less.
        slope = max(self.growth, self.scale, _MIN_ENLARGEMENT_GROWTH) if log_ratio > 0 else self.growth
        return slope * log_ratio / self.decade


def _find_tile_maxima(grid: FloatArray) -> DoubleArray:
    for axis, length in enumerate(grid.shape):
        grid = np.fmax.reduceat(grid, np.arange(0, length, _TILE_CELLS), axis=axis)
    return grid[~np.isnan(grid)].astype(np.float64)


def _estimate_growth(grids: Sequence[FloatArray]) -> float:
    """Return the scale of an exponential tail, from the excesses of each image's highest tiles over the next."""
    estimates = [_PRIOR_GROWTH]
    weights = [_PRIOR_EXCESS_COUNT]
    for grid in grids:
        maxima = np.sort(_find_tile_maxima(grid))[::-1]
        count = min(_MAX_EXCESS_COUNT, len(maxima) // 4)
        if count:
            estimates.append(min(_MAX_GROWTH, maxima[:count].mean() - maxima[count]))
            weights.append(count)
    return max(_MIN_GROWTH, float(np.average(estimates, weights=weights)))
