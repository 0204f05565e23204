"""A fitted detector for grey or for colour images."""

from collections.abc import Sequence
from math import log, sqrt
from typing import NamedTuple, Self

import numpy as np

from dtex.array_types import FloatArray, NamedArrays
from dtex.classifiers.anomaly.calibration import DEFAULT_FALSE_REJECT_RATE, ScoreScale, convert_rate_to_threshold
from dtex.classifiers.anomaly.distances import (
    BORDER_DEPTH_COUNT,
    Distances,
    Mixtures,
    Standardisation,
    compute_distances,
)
from dtex.classifiers.anomaly.holdout import SURFACE_COMPONENT_COUNT
from dtex.classifiers.anomaly.levels import LEVELS, LevelFeatures, count_features
from dtex.classifiers.anomaly.mixture import Mixture

# The greatest surface distance of a held-out image is multiplied by a margin, which is wider if there are few.
_MIN_SURFACE_MARGIN = 1.5
_EXTRA_SURFACE_MARGIN = 2
_SURFACE_SCORE_PER_DOUBLING = 4


class Detector(NamedTuple):
    """Density models of good images, and the statistics of held-out ones that turn distances into scores."""

    has_colour: bool
    mixtures: Mixtures
    standardisation: Standardisation
    score_scale: ScoreScale
    max_surface_distance: float

    @classmethod
    def from_held_out(
        cls, mixtures: Mixtures, held_out: Sequence[Distances], whole_count: int, *, has_colour: bool
    ) -> Self:
        """Calibrate `mixtures` on the distances of training images, of which `whole_count` were held out whole."""
        standardisation = Standardisation.from_distances(held_out)
        deviations = list(map(standardisation.combine_levels, held_out))
        score_scale = ScoreScale.from_deviations(deviations, has_whole_images=whole_count > 0)
        margin = _MIN_SURFACE_MARGIN + _EXTRA_SURFACE_MARGIN / (1 + 2 * whole_count)
        max_surface_distance = margin * max(distances.compute_surface_distance() for distances in held_out)
        # A component's own members lie about this far from it, so a nearer image is within the tolerated variation.
        max_surface_distance = max(max_surface_distance, sqrt(count_features(has_colour=has_colour)[1]))
        return cls(has_colour, mixtures, standardisation, score_scale, max_surface_distance)

    def compute_scores(self, pixels: FloatArray) -> FloatArray:
        """Score each cell of an image.

        Parameters
        ----------
        pixels : ndarray of float32, shape (height, width) or (height, width, 3)
            Values from 0 to 1, or NaN where transparent.

        Returns
        -------
        ndarray of float32, shape (row_count, column_count, 2)
            Each cell's local score, whose maximum finds a defect, and its surface score, whose mean finds a blank
            image or another surface. Both are NaN where all the cell's pixels are transparent.
        """
        [distances] = compute_distances(LevelFeatures(pixels, has_colour=self.has_colour), [self.mixtures])
        local_scores = self.score_scale.convert_deviations(self.standardisation.combine_levels(distances))
        doublings = (distances.log_surface_distances - log(self.max_surface_distance)) / log(2)
        surface_scores = convert_rate_to_threshold(DEFAULT_FALSE_REJECT_RATE) + _SURFACE_SCORE_PER_DOUBLING * doublings
        return np.dstack([local_scores, np.where(distances.is_opaque, surface_scores, np.nan)])

    def convert_to_arrays(self) -> NamedArrays:
        """Return the arrays to store."""
        arrays = Mixture._make(map(np.stack, zip(*self.mixtures.levels, strict=True)))._asdict()
        arrays |= {f"surface_{name}": array for name, array in self.mixtures.surface._asdict().items()}
        arrays |= self.standardisation._asdict()
        return arrays | {"calibration": np.array([*self.score_scale, self.max_surface_distance])}

    @classmethod
    def from_arrays(cls, arrays: NamedArrays, component_count: int, *, has_colour: bool) -> Self:
        """Invert `convert_to_arrays`. Raise ValueError for other shapes, since the kernel checks no bounds."""
        length, surface_length = count_features(has_colour=has_colour)
        expected_shapes = {
            "factors": (len(LEVELS), component_count, length, length),
            "biases": (len(LEVELS), component_count, length),
            "offsets": (len(LEVELS), component_count),
            "surface_factors": (SURFACE_COMPONENT_COUNT, surface_length, surface_length),
            "surface_biases": (SURFACE_COMPONENT_COUNT, surface_length),
            "surface_offsets": (SURFACE_COMPONENT_COUNT,),
            "medians": (len(LEVELS),),
            "spreads": (len(LEVELS), BORDER_DEPTH_COUNT),
            "calibration": (len(ScoreScale._fields) + 1,),
        }
        shapes = {name: array.shape for name, array in arrays.items()}
        if shapes != expected_shapes:
            raise ValueError(f"the arrays must have the shapes {expected_shapes}; got {shapes}")
        floats = {name: np.array(array, np.float32) for name, array in arrays.items()}
        mixtures = Mixtures(
            list(map(Mixture, floats["factors"], floats["biases"], floats["offsets"], strict=True)),
            Mixture._make(floats[f"surface_{name}"] for name in Mixture._fields),
        )
        standardisation = Standardisation(floats["medians"], floats["spreads"])
        *score_scale, max_surface_distance = arrays["calibration"].tolist()
        return cls(has_colour, mixtures, standardisation, ScoreScale._make(score_scale), max_surface_distance)
