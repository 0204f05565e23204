"""From an image's distances to the mixtures of its levels to one map of how unusual each cell is."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from dtex.array_types import BoolArray, FloatArray, IntArray
from dtex.classifiers.anomaly.levels import (
    ALIGNMENT,
    CELL_SIZE,
    LEVELS,
    LevelFeatures,
    compute_surround,
    enlarge_planes,
    get_cell_size,
)
from dtex.classifiers.anomaly.mixture import Mixture
from dtex.features.filter_bank.dense import pool_planes

#: The distances from a border, in cells, that have a spread of their own. The last stands for the interior.
BORDER_DEPTH_COUNT = 13
_BORDER_EXPONENT = 1.5  # a border's distances have heavier tails than their spread suggests
_MIN_INTERIOR_FRACTION = 0.3  # of the cells, which widens the interior of small images
_MIN_SPREAD = 0.02  # of a level's median, for images without noise
_MIN_DISTANCE = 1.0  # for the same
_SURROUND_EXPONENT = 0.75  # 1 would hide a defect that is wider than the surround
_SMOOTHING_SIGMA = 1.0  # in cells


class Mixtures(NamedTuple):
    """The density models of good images: one for each level, and one for `LevelFeatures.surface`."""

    levels: list[Mixture]
    surface: Mixture


class Distances(NamedTuple):
    """An image's distances from each level's mixture.

    Attributes
    ----------
    values : ndarray of float32, shape (level_count, row_count, column_count)
        Each cell's distance over a power of the mean distance around it. That discounts a region that is all
        slightly unusual.
    log_surface_distances : ndarray of float32, shape (row_count, column_count)
        The logarithms of the distances from the mixture of surfaces.
    is_opaque : ndarray of bool, shape (row_count, column_count)
    """

    values: FloatArray
    log_surface_distances: FloatArray
    is_opaque: BoolArray

    def compute_surface_distance(self) -> float:
        """Return the geometric mean of the opaque cells' distances from the mixture of surfaces."""
        return float(np.exp(self.log_surface_distances[self.is_opaque].mean()))

    def compute_border_depths(self) -> IntArray:
        """Return the number of cells between each cell and the nearest edge or transparent cell, up to a limit."""
        padded = np.pad(self.is_opaque, 1).view(np.uint8)
        depths = cv2.distanceTransform(padded, cv2.DIST_C, 3)[1:-1, 1:-1] - 1
        return np.clip(depths, 0, BORDER_DEPTH_COUNT - 1).astype(np.int64)


def compute_distances(features: LevelFeatures, mixture_sets: Sequence[Mixtures]) -> list[Distances]:
    """Return an image's distances from each of `mixture_sets`."""
    row_count, column_count = features.is_opaque.shape
    values = np.empty((len(mixture_sets), len(LEVELS), row_count, column_count), np.float32)
    for index, (level, planes) in enumerate(zip(LEVELS, features.iterate_levels(), strict=True)):
        cell_size = get_cell_size(level.octave)
        distances = _measure_planes(planes, [mixtures.levels[index] for mixtures in mixture_sets])
        # A mean of inverse squares, so that a strong defect does not discount itself.
        inverse_surround = compute_surround(np.reciprocal(np.square(distances)), cell_size)
        distances *= enlarge_planes(inverse_surround ** (_SURROUND_EXPONENT / 2), ALIGNMENT // cell_size)
        values[:, index] = enlarge_planes(distances, cell_size // CELL_SIZE)[:, :row_count, :column_count]
    surface_distances = _measure_planes(features.surface, [mixtures.surface for mixtures in mixture_sets])
    logarithms = enlarge_planes(np.log(surface_distances), ALIGNMENT // CELL_SIZE)[:, :row_count, :column_count]
    return [Distances(*arrays, features.is_opaque) for arrays in zip(values, logarithms, strict=True)]


def _measure_planes(planes: FloatArray, mixtures: Sequence[Mixture]) -> FloatArray:
    """Return a plane of distances for each mixture."""
    vectors = planes.reshape(len(planes), -1)
    distances = np.array([mixture.find_nearest(vectors)[0] for mixture in mixtures])
    return np.maximum(distances, _MIN_DISTANCE).reshape(-1, *planes.shape[1:])


class Standardisation(NamedTuple):
    """The typical distances of held-out images.

    Attributes
    ----------
    medians : ndarray of float32, shape (level_count,)
    spreads : ndarray of float32, shape (level_count, BORDER_DEPTH_COUNT)
        The scale of the excess over the median, at each depth. Borders often show a part's edge or its background.
    """

    medians: FloatArray
    spreads: FloatArray

    @classmethod
    def from_distances(cls, images: Sequence[Distances]) -> Self:
        """Measure the distances of held-out good images."""
        values = np.hstack([image.values[:, image.is_opaque] for image in images])
        depths = np.concatenate([image.compute_border_depths()[image.is_opaque] for image in images])
        depths = np.minimum(depths, int(np.quantile(depths, 1 - _MIN_INTERIOR_FRACTION)))
        medians = np.median(values, axis=1)
        counts = np.bincount(depths)
        spreads = []
        for level_values, median in zip(values, medians, strict=True):
            min_variance = (_MIN_SPREAD * median) ** 2
            variances = np.bincount(depths, np.maximum(level_values - median, 0) ** 2) / counts
            border_factors = np.maximum(variances / max(variances[-1], min_variance), 1) ** (_BORDER_EXPONENT / 2)
            variance = max(np.average(variances / border_factors**2, weights=counts), min_variance)
            spreads.append(np.pad(np.sqrt(variance) * border_factors, (0, BORDER_DEPTH_COUNT - len(counts)), "edge"))
        return cls(medians, np.array(spreads, np.float32))

    def combine_levels(self, distances: Distances) -> FloatArray:
        """Return each cell's deviation: the logarithm of one plus a cubic mean of its standardised distances.

        The result has the shape (row_count, column_count), and is NaN where transparent.
        """
        excess = distances.values - self.medians[:, None, None]
        excess /= self.spreads.take(distances.compute_border_depths(), axis=1)
        excess = np.maximum(excess + 1, 0)
        combined = np.cbrt((excess * excess * excess).mean(axis=0, keepdims=True))
        [deviations] = np.log1p(pool_planes(combined, _SMOOTHING_SIGMA))
        return np.where(distances.is_opaque, deviations, np.nan)
